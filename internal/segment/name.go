package segment

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// Kind tells the sorts of object apart.
type Kind uint8

// The kinds. A spool holds quick flushes, and is laid out as an intake object.
const (
	Intake Kind = iota + 1
	Pack
	Sealed
	Spool
	// Index is a page that lists sealed segments. The package metadata/state has its layout.
	Index
)

// Kinds lists them all.
var Kinds = []Kind{Intake, Spool, Pack, Sealed, Index}

// Prefix returns the part of the bucket that holds objects of this kind.
func (k Kind) Prefix() string {
	switch k {
	case Intake:
		return "intake/"
	case Spool:
		return "spools/"
	case Pack:
		return "packs/"
	case Index:
		return "indexes/"
	}
	return "topics/"
}

// ID identifies an object for ever: no two writes share incarnation, session and counter.
type ID struct {
	Kind        Kind
	Incarnation uint32
	Session     uint64
	Counter     uint64
}

// Name returns the name of an intake object or a pack. A sealed segment's files are named by its Location.
func (id ID) Name() string { return id.Kind.Prefix() + id.unique() }

// unique sorts as the numbers do.
func (id ID) unique() string {
	return fmt.Sprintf("%08x-%016x-%016x", id.Incarnation, id.Session, id.Counter)
}

// File is one of a sealed segment's files, by its suffix.
type File string

// The files of a sealed segment. TxnIndexFile exists only where aborted transactions overlap the segment.
const (
	LogFile       File = ".log.zst"
	IndexFile     File = ".index"
	TimeIndexFile File = ".timeindex"
	TxnIndexFile  File = ".txnindex"
)

// Files lists every file that a sealed segment may have.
var Files = []File{LogFile, IndexFile, TimeIndexFile, TxnIndexFile}

// MaxTopicInName is the most of a topic's name that fits beside its id in the 255 bytes that MinIO and file
// systems allow a folder's name. From format 2 on, the rest is left out of Location.Topic.
const MaxTopicInName = 255 - 1 - 32

// TopicInName cuts a topic's name to that.
func TopicInName(topic string) string { return topic[:min(len(topic), MaxTopicInName)] }

// Location is all that goes into the names of an object. Beyond ID, only sealed segments and index pages use it.
type Location struct {
	ID        ID
	Topic     string
	TopicID   [16]byte
	Partition int32
	Base      int64 // the first offset when it was written, whatever retention has cut since
}

// Name returns the name of one of a sealed segment's files.
func (l Location) Name(file File) string {
	return fmt.Sprintf("%s-%s/%020d%s", l.Stem(), l.ID.unique(), l.Base, file)
}

// PageName returns the name of an index page.
func (l Location) PageName() string { return l.Stem() + "-" + l.ID.unique() }

// Folder returns the part of the bucket that holds the partition's objects of this kind.
func (l Location) Folder() string {
	if l.ID.Kind == Index {
		return fmt.Sprintf("%s%x/%d/", Index.Prefix(), l.TopicID, l.Partition)
	}
	return fmt.Sprintf("%s%s-%x/%d/", Sealed.Prefix(), l.Topic, l.TopicID, l.Partition)
}

// Stem is how the names of those objects begin that have this Base.
func (l Location) Stem() string { return fmt.Sprintf("%s%020d", l.Folder(), l.Base) }

// ParseName is the inverse of ID.Name, Location.Name and Location.PageName. It accepts only a name that one of them
// makes exactly, since garbage collection must leave all others alone. file is empty unless the kind is Sealed.
func ParseName(name string) (l Location, file File, ok bool) {
	for _, kind := range []Kind{Intake, Spool, Pack} {
		if unique, found := strings.CutPrefix(name, kind.Prefix()); found {
			l.ID = parseUnique(kind, unique)
			return l, "", l.ID.Name() == name
		}
	}
	const idDigits, baseDigits = 32, 20
	parts := strings.Split(name, "/")
	if len(parts) < 4 || len(parts[1]) < idDigits || len(parts[3]) <= baseDigits {
		return l, "", false
	}
	// A part that does not parse leaves a value that does not print as it, which the comparison catches.
	idStart := len(parts[1]) - idDigits
	_, _ = hex.Decode(l.TopicID[:], []byte(parts[1][idStart:]))
	partition, _ := strconv.ParseUint(parts[2], 10, 31)
	base, _ := strconv.ParseUint(parts[3][:baseDigits], 10, 63)
	l.Partition, l.Base = int32(partition), int64(base)
	if l.ID = parseUnique(Index, parts[3][baseDigits+1:]); idStart < 2 {
		return l, "", l.PageName() == name
	}
	l.ID.Kind, l.Topic = Sealed, parts[1][:idStart-1]
	for _, file := range Files {
		if l.Name(file) == name {
			return l, file, true
		}
	}
	return l, "", false
}

func parseUnique(kind Kind, text string) ID {
	parts := strings.Split(text, "-")
	if len(parts) != 3 {
		return ID{Kind: kind}
	}
	incarnation, _ := strconv.ParseUint(parts[0], 16, 32)
	session, _ := strconv.ParseUint(parts[1], 16, 64)
	counter, _ := strconv.ParseUint(parts[2], 16, 64)
	return ID{kind, uint32(incarnation), session, counter}
}
