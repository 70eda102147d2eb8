package state

import (
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace/millrace/internal/format"

	"errors"
	"fmt"
)

// ErrGap means that an entry does not follow its writer's last one: some were missed or repeated.
var ErrGap = errors.New("gap in the journal")

// Header says who wrote an entry, and when.
type Header struct {
	// Format is the cluster's as the writer knew it, or the one that the entry raises it to.
	Format format.Version
	// Writer is the session's etcd lease.
	Writer uint64
	// Counter numbers the writer's entries from 1. The first one opens its session.
	Counter uint64
	// Floor is the writer's lowest unfinished object counter. It takes effect after the commands.
	Floor uint64
	// TimeMs is the time of day that the writer goes by. It is stamped on markers and objects.
	TimeMs int64
	// View exists from format 2.
	View View
}

// View is what a writer knew of the journal when it wrote an entry.
type View struct {
	// Digest is its state's at Place.
	Place  uint64
	Digest Digest
	// InBucket is a place up to which the bucket holds the journal.
	InBucket uint64
}

// codeHeader leaves out the format, which says how the rest is read.
func codeHeader(c *codec, h *Header) {
	fixed64(c, &h.Writer)
	num(c, &h.Counter)
	num(c, &h.Floor)
	num(c, &h.TimeMs)
	if h.Format >= format.V2 {
		num(c, &h.View.Place)
		codeDigest(c, &h.View.Digest)
		num(c, &h.View.InBucket)
	}
}

// Entry is one decoded journal entry.
type Entry struct {
	Header
	Commands []Command
	// sum is a hash of its bytes, for the digest.
	sum uint64
}

// EncodeCommand gives a command's bytes, for EncodeEntry.
func EncodeCommand(command Command) []byte {
	var c codec
	kind := command.kind()
	num(&c, &kind)
	command.code(&c)
	return c.buf
}

// EncodeEntry joins encoded commands into an entry.
func EncodeEntry(h Header, encoded ...[]byte) []byte {
	var c codec
	h.Format = max(h.Format, format.V1)
	num(&c, &h.Format)
	codeHeader(&c, &h)
	c.length(len(encoded))
	for _, command := range encoded {
		c.buf = append(c.buf, command...)
	}
	return c.buf
}

// DecodeEntry reads an entry whole, so that a damaged one is refused before any of it is applied.
func DecodeEntry(raw []byte) (Entry, error) {
	c := &codec{buf: raw, reading: true}
	e := Entry{sum: xxhash.Sum64(raw)}
	if err := readFormat(c, &e.Format); err != nil {
		return Entry{}, err
	}
	codeHeader(c, &e.Header)
	for range c.length(0) {
		var kind commandKind
		num(c, &kind)
		known, ok := commands[kind]
		if !ok {
			return Entry{}, fmt.Errorf("%w: an entry holds a command of unknown kind %d", ErrDamaged, kind)
		}
		command := known.blank()
		if command.code(c); FormatOf(command) > e.Format {
			return Entry{}, fmt.Errorf("%w: an entry of format %d holds %s", ErrDamaged, e.Format, NameOf(command))
		}
		e.Commands = append(e.Commands, command)
	}
	if c.damaged || len(c.buf) > 0 {
		return Entry{}, fmt.Errorf("%w: an entry of %d bytes does not parse", ErrDamaged, len(raw))
	}
	return e, nil
}

func readFormat(c *codec, v *format.Version) error {
	if num(c, v); *v == 0 {
		return fmt.Errorf("%w: no format version", ErrDamaged)
	}
	return v.CheckReadable()
}

// EntryFormat returns the format of an entry that has been decoded before.
func EntryFormat(raw []byte) (v format.Version) {
	num(&codec{buf: raw, reading: true}, &v)
	return v
}

// raises reports whether the entry takes the cluster to the format that it is written in.
func (e Entry) raises() bool {
	return slices.ContainsFunc(e.Commands, func(command Command) bool {
		raise, ok := command.(*RaiseFormat)
		return ok && raise.To == e.Format
	})
}

// Apply applies the next entry and returns a result for each command. With an error nothing has changed.
// The state keeps parts of the entry, so an entry is applied to one state only.
func (s *State) Apply(e Entry) ([]Result, error) {
	if e.Format > s.Format && !e.raises() {
		return nil, fmt.Errorf("%w: an entry has format %d in a cluster of format %d", ErrDamaged, e.Format, s.Format)
	}
	session := s.Sessions[e.Writer]
	var last uint64
	if session != nil {
		last = session.Counter
	}
	if e.Counter != last+1 {
		return nil, fmt.Errorf("%w: entry %d of writer %x follows its entry %d", ErrGap, e.Counter, e.Writer, last)
	}
	s.Count++
	if session == nil {
		session = &Session{Number: s.Count}
		s.Sessions[e.Writer] = session
	}
	session.Counter = e.Counter

	s.writer, s.writerID, s.nowMs, s.grown = session, e.Writer, e.TimeMs, s.grown[:0]
	s.showThrough(e.View.InBucket)
	results := make([]Result, len(e.Commands))
	for i, command := range e.Commands {
		if results[i] = command.apply(s); len(s.dying) > 0 {
			s.bury()
		}
	}
	s.writer, s.writerID, s.nowMs = nil, 0, 0
	session.Floor = max(session.Floor, e.Floor)
	if s.Format >= format.V2 {
		s.digest(e, results)
		s.chronicle(e)
	}
	return results, nil
}
