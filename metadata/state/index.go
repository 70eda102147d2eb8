package state

import (
	"cmp"
	"slices"
)

// Years of segments must not weigh on the state. So consecutive ones are wrapped into an index page, an object in the
// bucket that lists them, and one extent stands for them all. Full pages are wrapped into pages in turn.

// PageEntries is the most that an index page lists. It keeps a page, and so an Unwrap, under 100 KiB.
const PageEntries = 256

// PageCount is what an index page holds.
type PageCount struct {
	// Entries is zero in garbage whose entries live on. Otherwise they are deleted with it.
	Entries int32
	// Segments counts those below it, at any depth.
	Segments int64
}

// PageEntry is a segment or a lower page, with all that the state held of it.
type PageEntry struct {
	Extent Extent
	Object Object
}

// Segments counts those that the entry stands for.
func (e *PageEntry) Segments() int64 { return e.Object.segments() }

func (o *Object) segments() int64 {
	if o.Page != nil {
		return o.Page.Segments
	}
	return 1
}

// Extend adds the next entry to the extent of an index page.
func (e *Extent) Extend(next Extent) {
	e.End, e.Length, e.Bytes, e.MaxTimestamp = next.End, e.Length+next.Length, e.Bytes+next.Bytes, max(e.MaxTimestamp, next.MaxTimestamp)
}

// EntryOf copies a sealed extent out of the state.
func (s *State) EntryOf(e Extent) PageEntry { return PageEntry{e, *s.Objects[e.Object]} }

// Page returns the extent that stands for the index page which may list an object. It reports false if none can.
func (s *State) Page(path *SegmentPath) (id PartitionID, page Extent, found bool) {
	if path == nil {
		return id, page, false
	}
	t := cmp.Or(s.topicsByID[path.TopicID], s.deletedByID[path.TopicID])
	if p := t.Partition(path.Partition); p != nil {
		if rest := p.ExtentsFrom(path.Base); len(rest) > 0 && rest[0].Kind() == InIndex && rest[0].Base <= path.Base {
			return PartitionID{t.Number, path.Partition}, rest[0], true
		}
	}
	return id, page, false
}

// Wrap replaces consecutive segments, or pages of one level, with a new page that lists them.
type Wrap struct {
	Partition PartitionID
	Page      ObjectID
	Size      int64
	// Base is the first offset of Members, which are the objects of those extents.
	Base    int64
	Members []ObjectID
	// Extends is set if the first member is a page whose entries the new one has taken over.
	Extends bool
}

func (*Wrap) kind() commandKind { return kindWrap }

func (w *Wrap) code(c *codec) {
	codePartitionID(c, &w.Partition)
	codeObjectID(c, &w.Page)
	num(c, &w.Size)
	num(c, &w.Base)
	list(c, &w.Members, codeObjectID)
	flag(c, &w.Extends)
}

func (w *Wrap) apply(s *State) Result {
	p := s.change(w.Partition)
	switch {
	case p == nil:
		return refuse(UnknownPartition)
	case w.Page.Kind != Index || len(w.Members) == 0 || w.Extends && w.Members[0].Kind != Index:
		return refuse(InvalidRequest)
	}
	first := p.indexOf(w.Base)
	members := p.Extents[first:min(first+len(w.Members), len(p.Extents))]
	// A damaged object stays where a repair can replace it.
	current := slices.EqualFunc(members, w.Members, func(e Extent, id ObjectID) bool {
		return e.Object == id && e.Kind().Sealed() && !hasKey(s.Damaged, id)
	})
	if !current {
		return refuse(Outdated)
	}
	if !s.admit(w.Page, w.Size) {
		return refuse(ObjectNotAdmitted)
	}
	t, o := s.Topics[w.Partition.Topic], s.Objects[w.Page]
	page := Extent{Base: members[0].Base, Object: w.Page, MaxTimestamp: members[0].MaxTimestamp}
	o.NewestMs, o.Page, o.Path = 0, new(PageCount), &SegmentPath{TopicID: t.ID, Partition: w.Partition.Index, Base: page.Base}
	for i, e := range members {
		member := s.Objects[e.Object]
		page.Extend(e)
		o.Page.Segments += member.segments()
		if s.inherit(o, e); i == 0 && w.Extends {
			o.Page.Entries, o.Level = member.Page.Entries, member.Level
			s.discardPage(p, e)
			continue
		}
		o.Page.Entries, o.Level = o.Page.Entries+1, max(o.Level, member.Level+1)
		s.countExtent(p, e, -1)
		s.removeObject(e.Object)
	}
	s.retain(p, page)
	p.splice(first, first+len(members), page)
	return Result{}
}

// discardPage makes garbage of a page whose entries live on.
func (s *State) discardPage(p *Partition, page Extent) {
	s.countExtent(p, page, -1)
	s.changeObject(page.Object).Page = new(PageCount)
	s.settle(page.Object)
}

// Unwrap replaces an index page with its entries, so that they can be rewritten or dropped.
type Unwrap struct {
	Partition PartitionID
	Page      ObjectID
	Entries   []PageEntry
}

func (*Unwrap) kind() commandKind { return kindUnwrap }

func (u *Unwrap) code(c *codec) {
	codePartitionID(c, &u.Partition)
	codeObjectID(c, &u.Page)
	codePageEntries(c, &u.Entries)
}

func (u *Unwrap) apply(s *State) Result {
	p := s.change(u.Partition)
	switch {
	case p == nil:
		return refuse(UnknownPartition)
	case s.Objects[u.Page] == nil || u.Page.Kind != Index:
		return refuse(Outdated)
	}
	at := p.indexOf(s.Objects[u.Page].Path.Base)
	if at == len(p.Extents) || p.Extents[at].Object != u.Page || !Tiles(u.Entries, p.Extents[at]) || !s.areNew(u.Entries) {
		return refuse(InvalidRequest)
	}
	s.discardPage(p, p.Extents[at])
	extents := make([]Extent, len(u.Entries))
	for i, entry := range u.Entries {
		o := new(entry.Object)
		o.Extents, o.LiveBytes, extents[i] = 0, 0, entry.Extent
		s.addObject(entry.Extent.Object, o)
		s.retain(p, entry.Extent)
	}
	p.splice(at, at+1, extents...)
	s.dropBelowFloor(p)
	return Result{}
}

// Tiles reports whether entries cover a page's offsets exactly.
func Tiles(entries []PageEntry, page Extent) bool {
	next := page.Base
	for i := range entries {
		e, o := entries[i].Extent, &entries[i].Object
		if e.Base != next || e.End <= e.Base || !e.Kind().Sealed() || o.Path == nil || (o.Page != nil) != (e.Kind() == InIndex) {
			return false
		}
		next = e.End
	}
	return next == page.End
}

func (s *State) areNew(entries []PageEntry) bool {
	seen := map[ObjectID]bool{}
	for i := range entries {
		id := entries[i].Extent.Object
		if seen[id] || s.Objects[id] != nil || s.Garbage[id] != nil {
			return false
		}
		seen[id] = true
	}
	return true
}

// Open unwraps a page in a private copy of the state, outside the journal.
func (s *State) Open(u *Unwrap) Refusal { return u.apply(s).Refusal }
