package state

import (
	"math"
	"slices"
)

// Replace says that ranges of offsets now lie in a new pack or segment. Each range succeeds or fails
// by itself, in the answer. A pack too large for one command takes several, with the same Object.
type Replace struct {
	answers[[]Refusal]
	Object ObjectID
	Size   int64
	// Continues is set on all but the first of a pack's commands. Such a one never brings the object in,
	// since the collector may have deleted and forgotten it after the first.
	Continues bool
	// Level is a pack's.
	Level uint8
	// Seen is the place at which the writer looked up the extents that it copied.
	Seen   uint64
	Ranges []Replacement
}

// Replacement is one extent in the new object.
type Replacement struct {
	Partition PartitionID
	// Extent needs no Object, and can have neither Skip nor Marker.
	Extent Extent
	// Floor is the partition's at Seen.
	Floor int64
	// Cuts lets a segment win against a merge that has meanwhile joined its last extents to later ones.
	Cuts []Cut
}

// Cut says how much a segment holds from Offset, where one of the extents that it was made of began, to its end.
type Cut struct {
	Offset  int64
	Batches int32
	Bytes   int64
}

func (*Replace) kind() commandKind { return kindReplace }

func (r *Replace) code(c *codec) {
	codeObjectID(c, &r.Object)
	num(c, &r.Size)
	flag(c, &r.Continues)
	num(c, &r.Level)
	num(c, &r.Seen)
	var position, timestamp int64
	list(c, &r.Ranges, func(c *codec, x *Replacement) {
		e := &x.Extent
		codePartitionID(c, &x.Partition)
		num(c, &x.Floor)
		delta(c, &e.Base, x.Floor)
		delta(c, &e.End, e.Base)
		delta(c, &e.Position, position)
		num(c, &e.Length)
		num(c, &e.Bytes)
		delta(c, &e.MaxTimestamp, timestamp)
		position, timestamp = e.Position+e.Length, e.MaxTimestamp
		list(c, &x.Cuts, func(c *codec, cut *Cut) {
			delta(c, &cut.Offset, e.End)
			num(c, &cut.Batches)
			num(c, &cut.Bytes)
		})
	})
}

func (r *Replace) apply(s *State) Result {
	switch kind := r.Object.Kind; {
	case kind != Pack && kind != Segment, kind == Segment && (len(r.Ranges) != 1 || s.Partition(r.Ranges[0].Partition) == nil):
		return refuse(InvalidRequest)
	case r.Continues && kind == Pack && s.Objects[r.Object] != nil && s.unfinished(r.Object):
	case !r.Continues && s.admit(r.Object, r.Size):
		s.Objects[r.Object].NewestMs = 0 // until it inherits one
	default:
		return refuse(ObjectNotAdmitted)
	}
	o := s.changeObject(r.Object)
	o.Level = r.Level
	if r.Object.Kind == Segment {
		x := r.Ranges[0]
		t := s.Topics[x.Partition.Topic]
		o.Path = &SegmentPath{Topic: t.Name, TopicID: t.ID, Partition: x.Partition.Index, Base: x.Extent.Base}
	}
	parts := make([]Refusal, len(r.Ranges))
	for i := range r.Ranges {
		if parts[i] = r.replace(s, o, &r.Ranges[i]); parts[i] != "" {
			s.waste(r.Object)
		}
	}
	s.settle(r.Object)
	return r.answer(parts)
}

func (r *Replace) replace(s *State, o *Object, x *Replacement) Refusal {
	p := s.changeHeld(x.Partition)
	if p == nil {
		return UnknownPartition
	}
	e := x.Extent
	e.Object, e.Skip, e.Marker = r.Object, 0, nil
	if e.Base >= e.End || e.End <= p.Floor() || e.End > p.End {
		return Outdated
	}
	first, last := p.indexOf(max(e.Base, p.Floor())), p.indexOf(e.End-1)
	if p.Extents[first].Base != e.Base && e.Base > p.Floor() || !r.supersedes(s, p, first, last, e.End) {
		return Outdated
	}
	with := []Extent{e}
	if overhang := p.Extents[last]; overhang.End != e.End {
		at := slices.IndexFunc(x.Cuts, func(cut Cut) bool { return cut.Offset == overhang.Base })
		if r.Object.Kind != Segment || overhang.Kind().Sealed() || at < 0 {
			return Outdated
		}
		overhang.Base, overhang.Skip, overhang.Bytes = e.End, overhang.Skip+x.Cuts[at].Batches, overhang.Bytes-x.Cuts[at].Bytes
		with = append(with, overhang)
	}

	// Retain before release, or the overhang's object would turn into garbage on the way.
	for _, kept := range with {
		s.retain(p, kept)
	}
	for _, old := range p.Extents[first : last+1] {
		s.inherit(o, old)
		s.release(p, old)
	}
	p.splice(first, last+1, with...)
	if r.Object.Kind == Segment {
		p.Aborted = slices.Delete(p.Aborted, 0, p.abortedBelow(e.End))
	}
	if p.Floor() > max(x.Floor, e.Base) {
		s.waste(r.Object)
	}
	return ""
}

// indexOf returns the index in Extents of the one that holds an offset from Floor up to End.
func (p *Partition) indexOf(offset int64) int { return len(p.Extents) - len(p.ExtentsFrom(offset)) }

// supersedes reports whether the new object may replace the extents from first to last.
func (r *Replace) supersedes(s *State, p *Partition, first, last int, end int64) bool {
	sealing := r.Object.Kind == Segment
	// Segments come first in a partition, and hold only transactions that have ended.
	if sealing && (end > p.Stable() || first > 0 && !p.Extents[first-1].Kind().Sealed()) {
		return false
	}
	for _, old := range p.Extents[first : last+1] {
		if !old.Kind().Stored() {
			continue
		}
		// A newer segment may lack records that key compaction removed, which an older copy would bring
		// back. A newer pack holds the same records, so a seal may overrule it.
		newer := s.Objects[old.Object].Place > r.Seen
		if sealed := old.Kind() == InSegment; old.Kind() == InIndex || sealed && !sealing || newer && (sealed || !sealing) {
			return false
		}
	}
	return true
}

// inherit hands the age of an extent's records down to the object that takes them over.
func (s *State) inherit(heir *Object, e Extent) {
	from := Object{Origin: math.MaxUint64, OldestMs: e.MaxTimestamp, NewestMs: e.MaxTimestamp}
	if e.Kind().Stored() {
		from = *s.Objects[e.Object]
	}
	heir.Origin = min(heir.Origin, from.Origin)
	heir.OldestMs, heir.NewestMs = min(heir.OldestMs, from.OldestMs), max(heir.NewestMs, from.NewestMs)
}
