package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// An index page holds nothing that the objects below it do not say themselves, so a listing rebuilds it. The bucket
// may also hold copies that lost a race. The sums that the state keeps for the page tell those apart.

// maxChainsTried bounds the search among such copies.
const maxChainsTried = 1 << 20

// openOrRebuildPages opens the index pages of one topic, or of all, in a private state. It returns those that had to be rebuilt.
func openOrRebuildPages(ctx context.Context, bucket objectstore.Bucket, s *state.State, topic string) (found []*Damage, err error) {
	for id := range extent.Indexed(s) {
		for topic == "" || s.Topics[id.Topic].Name == topic {
			unread, err := extent.OpenPages(ctx, bucket, s, id)
			if err != nil {
				return nil, err
			}
			if len(unread) == 0 {
				break
			}
			page := unread[0]
			d := &Damage{Object: page.Name(), Error: page.Err.Error(), place: s.Objects[page.Object].Place}
			if errors.Is(page.Err, format.ErrNewer) {
				return nil, page.Err
			}
			entries, err := rebuild(ctx, bucket, s, page.Ref)
			if err != nil {
				return nil, err
			}
			if refusal := s.Open(&state.Unwrap{Partition: id, Page: page.Object, Entries: entries}); refusal != "" {
				return nil, fmt.Errorf("rebuilding %s: %s", d.Object, refusal)
			}
			d.mend = func(ctx context.Context, w *compaction.Worker) error { return w.MendPage(ctx, page.Ref, entries) }
			found = append(found, d)
		}
	}
	return found, nil
}

// rebuild returns a page's entries. Where the bucket lacks one, that names an object which does not exist, and so is found damaged in its turn.
func rebuild(ctx context.Context, bucket objectstore.Bucket, s *state.State, page extent.Ref) (entries []state.PageEntry, err error) {
	sound, unread, err := listBelow(ctx, bucket, s, page)
	if err != nil {
		return nil, err
	}
	tries := maxChainsTried
	if entries = chain(sound, page.Extent, &tries); entries != nil {
		return entries, nil
	}
	next := page.Base
	fill := func(end int64) {
		if next < end {
			missing := entryBelow(s, page, segment.Location{Topic: segment.TopicInName(page.Log.Topic), Base: next})
			if i := slices.IndexFunc(unread, func(e state.PageEntry) bool { return e.Extent.Base == next }); i >= 0 {
				missing = unread[i]
			}
			missing.Extent.End, missing.Extent.MaxTimestamp = end, page.MaxTimestamp
			entries = append(entries, missing)
		}
	}
	for _, e := range sound {
		if e.Extent.Base < next {
			return nil, fmt.Errorf("%s is damaged, as is something below it, and several objects claim its offset %d: restore it from a copy", page.Name(), e.Extent.Base)
		}
		fill(e.Extent.Base)
		entries, next = append(entries, e), e.Extent.End
	}
	fill(page.End)
	return entries, nil
}

// chain returns entries, of those in the order of their offsets, that cover an extent and add up to it.
func chain(entries []state.PageEntry, rest state.Extent, tries *int) []state.PageEntry {
	for i := 0; i < len(entries) && entries[i].Extent.Base <= rest.Base && *tries > 0; i++ {
		e, after := entries[i].Extent, rest
		after.Base, after.Length, after.Bytes = e.End, rest.Length-e.Length, rest.Bytes-e.Bytes
		switch *tries--; {
		case e.Base != rest.Base:
		case after.Base == after.End && after.Length == 0 && after.Bytes == 0:
			return entries[i : i+1 : i+1]
		case after.Base < after.End:
			if others := chain(entries[i+1:], after, tries); others != nil {
				return append([]state.PageEntry{entries[i]}, others...)
			}
		}
	}
	return nil
}

// entryBelow begins the entry of an object. It takes the page's times, by which nothing expires early.
// An object without an id gets one of incarnation 0, which no agent gives out.
func entryBelow(s *state.State, page extent.Ref, l segment.Location) state.PageEntry {
	o := *s.Objects[page.Object]
	id := cmp.Or(extent.ObjectID(l.ID), state.ObjectID{Kind: kindBelow(&o), Session: uint64(page.Log.ID.Topic)<<32 | uint64(page.Log.ID.Index), Counter: uint64(l.Base)})
	o.Path = &state.SegmentPath{Topic: l.Topic, TopicID: page.Log.TopicID, Partition: page.Log.ID.Index, Base: l.Base}
	if o.Level, o.Size, o.WastedMs, o.Page = o.Level-1, 0, 0, nil; id.Kind == state.Index {
		o.Path.Topic, o.Page = "", &state.PageCount{Entries: state.PageEntries}
	}
	return state.PageEntry{Extent: state.Extent{Base: l.Base, Object: id}, Object: o}
}

func kindBelow(page *state.Object) state.ObjectKind {
	if page.Level > 1 {
		return state.Index
	}
	return state.Segment
}

// listBelow finds the objects that may be a page's entries, in the order of their offsets. Of those that it cannot read, it knows only where they begin.
func listBelow(ctx context.Context, bucket objectstore.Bucket, s *state.State, page extent.Ref) (sound, unread []state.PageEntry, err error) {
	for _, folder := range foldersBelow(s, page) {
		for object, err := range objectstore.List(ctx, bucket, folder.Folder(), folder.Stem()) {
			if err != nil {
				return nil, nil, err
			}
			l, file, ours := segment.ParseName(object.Name)
			id := extent.ObjectID(l.ID)
			if ours && l.Base >= page.End {
				break
			}
			if !ours || file != "" && file != segment.LogFile || s.Objects[id] != nil || s.Garbage[id] != nil {
				continue
			}
			e := entryBelow(s, page, l)
			e.Object.Size = object.Size
			switch fits, err := describe(ctx, bucket, &e); {
			case isLoss(err):
				unread = append(unread, e)
			case err != nil:
				return nil, nil, err
			case fits && e.Extent.End <= page.End:
				sound = append(sound, e)
			}
		}
	}
	slices.SortStableFunc(sound, func(a, b state.PageEntry) int { return cmp.Compare(a.Extent.Base, b.Extent.Base) })
	return sound, unread, nil
}

// foldersBelow returns where to list from. A topic's segments may lie under a shortened name, or one that it had before a recovery.
func foldersBelow(s *state.State, page extent.Ref) (folders []segment.Location) {
	names := []string{segment.TopicInName(page.Log.Topic)}
	for _, e := range s.Partition(page.Log.ID).Extents {
		if e.Kind() == state.InSegment {
			names = append(names, s.Objects[e.Object].Path.Topic)
		}
	}
	slices.Sort(names)
	kind := kindBelow(s.Objects[page.Object])
	if names = slices.Compact(names); kind == state.Index {
		names = []string{""}
	}
	for _, name := range names {
		folders = append(folders, extent.Location(state.ObjectID{Kind: kind}, state.SegmentPath{Topic: name, TopicID: page.Log.TopicID, Partition: page.Log.ID.Index, Base: page.Base}))
	}
	return folders
}

// describe fills in what an object says of itself. It reports false for a page of another level.
func describe(ctx context.Context, bucket objectstore.Bucket, e *state.PageEntry) (bool, error) {
	x := &e.Extent
	if x.Kind() == state.InSegment {
		sealed, err := segment.OpenLog(ctx, bucket, extent.FileNames(x.Object, e.Object.Path)[0])
		if err == nil {
			x.End, x.Length, x.Bytes, x.MaxTimestamp = sealed.End, e.Object.Size, sealed.Bytes, sealed.MaxTimestamp
		}
		return true, err
	}
	entries, err := extent.ReadPage(ctx, bucket, x.Object, e.Object.Path)
	if err != nil {
		return false, err
	}
	x.MaxTimestamp, e.Object.Page = entries[0].Extent.MaxTimestamp, &state.PageCount{Entries: int32(len(entries))}
	for i := range entries {
		x.Extend(entries[i].Extent)
		e.Object.Page.Segments += entries[i].Segments()
	}
	return entries[0].Object.Level+1 == e.Object.Level, nil
}
