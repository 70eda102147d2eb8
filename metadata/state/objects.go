package state

import (
	"cmp"
	"fmt"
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
	// Level counts the merges that a pack's records have been through.
	Level uint8
	// WastedMs is when it first held records that no reader gets from it, or zero.
	WastedMs int64
	// Path is set for a segment, and never changes.
	Path *SegmentPath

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

	unmergedExtents int
}

func newObjectState() objectState {
	return objectState{Objects: map[ObjectID]*Object{}, Garbage: map[ObjectID]*Object{}}
}

func (s *State) codeObjects(c *codec) {
	tableBy(c, &s.Objects, ObjectID.Compare, codeObjectID, pointed(codeObject))
	tableBy(c, &s.Garbage, ObjectID.Compare, codeObjectID, pointed(codeObject))
}

// indexObjects rebuilds the reference counts after a restore.
func (s *State) indexObjects() error {
	for _, t := range s.Topics {
		for _, p := range t.Partitions {
			for _, e := range p.Extents {
				if e.Kind().Stored() && (e.Object.Kind > Spool || s.Objects[e.Object] == nil) {
					return fmt.Errorf("%w: a checkpoint has an extent in unknown object %v", ErrDamaged, e.Object)
				}
				s.retain(e)
			}
		}
	}
	return nil
}

// UnmergedExtents counts the markers, the gaps and the extents in intake objects, which merging has yet to fold.
func (s *State) UnmergedExtents() int { return s.unmergedExtents }

// admit lets a new object into the state, unless the collector may have taken it for an orphan.
// The caller retains its extents and then calls settle.
func (s *State) admit(id ObjectID, size int64) bool {
	if !s.unfinished(id) || s.Objects[id] != nil || s.Garbage[id] != nil {
		return false
	}
	s.Objects[id] = s.newObject(size)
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
		o.WastedMs = max(s.nowMs, 1)
	}
}

// settle turns an object into garbage if no extent lies in it.
func (s *State) settle(id ObjectID) {
	if o := s.Objects[id]; o != nil && o.Extents == 0 && s.RestingSpool(id) == nil {
		o.Place = s.Count
		s.Garbage[id] = o
		delete(s.Objects, id)
	}
}

// retain counts an extent that joins a partition, and release one that leaves it.
func (s *State) retain(e Extent) { s.countExtent(e, 1) }

func (s *State) release(e Extent) {
	s.countExtent(e, -1)
	s.waste(e.Object)
	s.settle(e.Object)
}

func (s *State) countExtent(e Extent, by int) {
	if e.Kind().Unmerged() {
		s.unmergedExtents += by
	}
	if e.Kind().Stored() {
		o := s.Objects[e.Object]
		o.Extents += by
		o.LiveBytes += int64(by) * e.Length
	}
}
