package state

import (
	"cmp"

	"github.com/millrace/millrace/internal/format"
)

// ObjectKind says how an object is laid out, and under which prefix it lies.
type ObjectKind uint8

// The kinds of object.
const (
	Intake ObjectKind = 1 + iota
	Pack
	Segment
	// Spool is laid out as an intake object, and holds quick flushes.
	Spool
	// Index is a page that lists segments. It exists from format 2.
	Index
)

// Fresh reports whether objects of this kind hold batches as producers sent them, before any merge.
func (k ObjectKind) Fresh() bool { return k == Intake || k == Spool }

// ObjectID names an object. A session counts all its objects from 1, so an id is never reused.
type ObjectID struct {
	Kind        ObjectKind
	Incarnation uint32
	// Session is a Session's Number. A spool belongs to none, and has the place of its first flush.
	Session uint64
	Counter uint64
}

func codeObjectID(c *codec, id *ObjectID) {
	num(c, &id.Kind)
	num(c, &id.Incarnation)
	num(c, &id.Session)
	num(c, &id.Counter)
}

// Compare orders ids by session, then counter.
func (id ObjectID) Compare(other ObjectID) int {
	return cmp.Or(cmp.Compare(id.Incarnation, other.Incarnation), cmp.Compare(id.Session, other.Session),
		cmp.Compare(id.Counter, other.Counter), cmp.Compare(id.Kind, other.Kind))
}

// Object is something in the bucket that the state refers to, or did.
type Object struct {
	Size int64
	// Place is where it entered the state; for garbage, where it lost its last extent.
	Place uint64
	// CreatedMs is the wall clock of the entry that brought it in.
	CreatedMs int64
	// Origin is the place at which its oldest records arrived, and OldestMs and NewestMs are the wall
	// clock when the first and the last of them did. All three are handed down from object to object.
	Origin             uint64
	OldestMs, NewestMs int64
	// Level counts the merges that a pack's records have been through. An index page of segments has 1, and one of those 2.
	Level uint8
	// WastedMs is when it first held records that no reader gets from it, or zero.
	WastedMs int64
	// Path is set for a segment, and without its Topic for an index page. It never changes.
	Path *SegmentPath
	// MovedBytes adds up the Length of the extents that merges and seals have taken over. It counts from format 2.
	MovedBytes int64
	// Page is set for an index page. It is replaced, never changed.
	Page *PageCount

	// Extents counts those that lie in it, and LiveBytes adds up their Length, which in an intake object
	// they may share. Both are derived.
	Extents   int
	LiveBytes int64
}

func codeObject(c *codec, o *Object) {
	num(c, &o.Size)
	num(c, &o.Place)
	num(c, &o.CreatedMs)
	num(c, &o.Origin)
	delta(c, &o.OldestMs, o.CreatedMs)
	delta(c, &o.NewestMs, o.CreatedMs)
	num(c, &o.Level)
	num(c, &o.WastedMs)
	optional(c, &o.Path, codeSegmentPath)
	if !c.first {
		num(c, &o.MovedBytes)
		optional(c, &o.Page, func(c *codec, p *PageCount) {
			num(c, &p.Entries)
			num(c, &p.Segments)
		})
	}
}

// SegmentPath is the rest of a segment's name, which has to outlive its topic and its extent.
type SegmentPath struct {
	Topic     string
	TopicID   TopicID
	Partition int32
	Base      int64
}

func codeSegmentPath(c *codec, h *SegmentPath) {
	text(c, &h.Topic)
	fixed(c, h.TopicID[:])
	num(c, &h.Partition)
	num(c, &h.Base)
}

// CleanPoint is how far key compaction has come in a partition.
type CleanPoint struct {
	// Offset is the first one whose key may still have an older record before it.
	Offset int64
	// AgainMs is when the first tombstone or marker below Offset may go, or zero if there is none.
	AgainMs int64
}

func codeCleanPoint(c *codec, p *CleanPoint) {
	num(c, &p.Offset)
	num(c, &p.AgainMs)
}

type objectState struct {
	// Objects holds those that an extent lies in.
	Objects map[ObjectID]*Object
	// Garbage holds those that wait to be deleted.
	Garbage map[ObjectID]*Object

	keptObjects, keptGarbage keeper[ObjectID]
	// Derived: the Size of all of both, and what lies below their index pages.
	storedBytes, wrappedSegments int64
}

func newObjectState() objectState {
	return objectState{Objects: map[ObjectID]*Object{}, Garbage: map[ObjectID]*Object{}}
}

func (s *State) codeObjects(c *codec) {
	largeTable(c, &s.Objects, &s.keptObjects, ObjectID.Compare, codeObjectID, pointed(codeObject))
	largeTable(c, &s.Garbage, &s.keptGarbage, ObjectID.Compare, codeObjectID, pointed(codeObject))
}

// StoredBytes is what the cluster's records take in the bucket, garbage included.
func (s *State) StoredBytes() int64 { return s.storedBytes }

// ObjectCount counts the objects that hold records or list them.
func (s *State) ObjectCount() int64 { return int64(len(s.Objects)) + s.wrappedSegments }

// changeObject returns an object that the caller is about to change, or nil.
func (s *State) changeObject(id ObjectID) *Object {
	s.keptObjects.willChange(id)
	return s.Objects[id]
}

func (s *State) addObject(id ObjectID, o *Object) {
	s.keptObjects.willChange(id)
	s.Objects[id], s.storedBytes = o, s.storedBytes+o.Size
}

func (s *State) removeObject(id ObjectID) {
	s.storedBytes -= s.changeObject(id).Size
	delete(s.Objects, id)
}

func (s *State) resize(id ObjectID, size int64) *Object {
	o := s.changeObject(id)
	o.Size, s.storedBytes = size, s.storedBytes+size-o.Size
	return o
}

func (s *State) addGarbage(id ObjectID, o *Object) {
	s.keptGarbage.willChange(id)
	o.Place, s.Garbage[id], s.storedBytes = s.Count, o, s.storedBytes+o.Size
}

// admit lets a new object into the state, unless the collector may have taken it for an orphan.
// The caller retains its extents and then calls settle.
func (s *State) admit(id ObjectID, size int64) bool {
	if !s.unfinished(id) || s.Objects[id] != nil || s.Garbage[id] != nil {
		return false
	}
	s.addObject(id, s.newObject(size))
	return true
}

func (s *State) newObject(size int64) *Object {
	return &Object{Size: size, Place: s.Count, CreatedMs: s.nowMs, Origin: s.Count, OldestMs: s.nowMs, NewestMs: s.nowMs}
}

// unfinished reports whether the entry's writer is still at work on an object.
func (s *State) unfinished(id ObjectID) bool {
	return id.Incarnation == s.Incarnation && id.Session == s.writer.Number && id.Counter >= s.writer.Floor
}

// waste notes that an object holds records which are gone, or are now read from elsewhere.
func (s *State) waste(id ObjectID) {
	if o := s.Objects[id]; o != nil && o.WastedMs == 0 {
		s.changeObject(id).WastedMs = max(s.nowMs, 1)
	}
}

// settle turns an object into garbage if no extent lies in it.
func (s *State) settle(id ObjectID) {
	if o := s.Objects[id]; o != nil && o.Extents == 0 && s.RestingSpool(id) == nil {
		s.removeObject(id)
		s.addGarbage(id, o)
	}
}

// retain counts an extent that joins a partition.
func (s *State) retain(p *Partition, e Extent) { s.countExtent(p, e, 1) }

// drop counts one that leaves it with its records.
func (s *State) drop(p *Partition, e Extent) {
	s.countExtent(p, e, -1)
	s.waste(e.Object)
	s.settle(e.Object)
}

// release counts one whose records now lie in another.
func (s *State) release(p *Partition, e Extent) {
	if e.Kind().Stored() && s.Format >= format.V2 {
		s.changeObject(e.Object).MovedBytes += e.Length
	}
	s.drop(p, e)
}
