package compaction

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// headSegments stay in the state at a partition's start, where retention and DeleteRecords work on them.
	headSegments = 2
	// segmentsPerWrap are worth the PUT of an index page.
	segmentsPerWrap = 4
	// indexChoresAtOnce hides the store's latency. They take next to no memory.
	indexChoresAtOnce = 4
)

// Index moves the segments that nothing is about to change out of the state, into index pages, and brings back those that something is.
func (w *Worker) Index(ctx context.Context) error {
	chores, _ := w.gather(&w.indexAgenda, &w.indexFailures, func(v view) (chore, bool) {
		id := v.id
		return chore{id: id, topic: v.topic.Name, do: func(ctx context.Context) error { return w.indexPartition(ctx, id) }}, w.nextIndexStep(v) != nil
	})
	return w.doChores(ctx, &w.indexFailures, indexChoresAtOnce, chores)
}

func (w *Worker) indexPartition(ctx context.Context, id state.PartitionID) error {
	for {
		var step func(context.Context) error
		if w.look(id, func(v view) { step = w.nextIndexStep(v) }); step == nil {
			return nil
		}
		if err := step(ctx); err != nil {
			return err
		}
	}
}

// nextIndexStep returns nil if the partition's index is as it should be.
func (w *Worker) nextIndexStep(v view) func(context.Context) error {
	sealed, _ := v.split()
	if v.s.Format < format.V2 || len(sealed) == 0 || len(sealed) <= headSegments && !slices.ContainsFunc(sealed, extent.IsPage) {
		return nil
	}
	// A pass lowers the dirty ratio as it goes, and would be refused at the first segment that was wrapped.
	if id := w.passing.Load(); id != nil && *id == v.id {
		v.lookAgainSoon()
		return nil
	}
	kept := v.retainedFrom()
	if sealed = sealed[min(len(sealed), len(v.Extents)-len(v.ExtentsFrom(kept))):]; len(sealed) == 0 {
		return nil
	}
	page, cleaning := slices.IndexFunc(sealed, extent.IsPage), w.cleaningDue(v)
	switch {
	case page == 0 || page > 0 && cleaning:
		ref := v.refs(sealed[page : page+1])[0]
		return func(ctx context.Context) error { return w.unwrap(ctx, ref, state.ObjectID{}) }
	case cleaning || len(w.untidy(v, sealed)) > 0:
		return nil
	}
	members, extends := v.wrappable(sealed, w.config.PageEntries)
	if len(members) == 0 {
		return nil
	}
	wrap := &state.Wrap{Partition: v.id, Base: members[0].Base, Extends: extends}
	entries := make([]state.PageEntry, len(members))
	for i, e := range members {
		wrap.Members, entries[i] = append(wrap.Members, e.Object), v.s.EntryOf(e)
	}
	first := v.refs(members[:1])[0]
	return func(ctx context.Context) error { return w.wrap(ctx, wrap, first, entries) }
}

// wrappable returns the first run of segments, or of full pages of one level, that is due to be wrapped.
// If the page before it has room, that comes first, and extends is set.
func (v view) wrappable(sealed []state.Extent, pageEntries int) (members []state.Extent, extends bool) {
	roomIn := func(e state.Extent) int {
		if !extent.IsPage(e) {
			return 0
		}
		return max(pageEntries-int(v.s.Objects[e.Object].Page.Entries), 0)
	}
	settled := v.settled(sealed)
	for i := headSegments; i < settled; i++ {
		level, room, least := v.level(sealed[i]), pageEntries, 2
		before := sealed[i-1]
		if extends = v.level(before) == level+1 && roomIn(before) > 0 && v.mayWrap(before, sealed[i]); extends {
			room, least = roomIn(before), 1
		}
		if level == 0 {
			least = min(segmentsPerWrap, room)
		}
		n := 0
		for n < room && i+n < settled && v.level(sealed[i+n]) == level && roomIn(sealed[i+n]) == 0 && v.mayWrap(sealed[i+n], sealed[i]) {
			n++
		}
		switch {
		case n >= least && extends:
			return sealed[i-1 : i+n], true
		case n >= least:
			return sealed[i : i+n], false
		}
	}
	return nil, false
}

// mayWrap reports whether an extent may share a page with another. Key compaction takes a page for dirty or clean as a whole,
// and for as young as its last record.
func (v view) mayWrap(e, with state.Extent) bool {
	if _, damaged := v.s.Damaged[e.Object]; damaged || !v.config.Compact {
		return !damaged
	}
	dirty := e.End > v.Clean.Offset
	return dirty == (with.End > v.Clean.Offset) && (!dirty || v.config.MinCompactionLagMs == 0)
}

// wrap writes a page of entries. first is the first of them, whose own entries it takes over if the command says so.
func (w *Worker) wrap(ctx context.Context, wrap *state.Wrap, first extent.Ref, entries []state.PageEntry) error {
	if wrap.Extends {
		earlier, err := first.Entries(ctx, w.bucket)
		if err != nil {
			return err
		}
		entries = append(earlier, entries[1:]...)
	}
	id, finish, err := w.journal.NewObject(ctx, state.Index)
	if err != nil {
		return err
	}
	defer finish()
	page, path := state.EncodePage(id, entries), &state.SegmentPath{TopicID: first.Log.TopicID, Partition: wrap.Partition.Index, Base: wrap.Base}
	if err := w.bucket.Put(ctx, extent.FileNames(id, path)[0], page); err != nil {
		return err
	}
	w.stats.writtenBytes.Add(int64(len(page)))
	wrap.Page, wrap.Size = id, int64(len(page))
	return w.commit(ctx, wrap)
}

// unwrap brings the entries of an index page back into the state. If one is the damaged object, it stays there.
func (w *Worker) unwrap(ctx context.Context, page extent.Ref, damaged state.ObjectID) error {
	entries, err := page.Entries(ctx, w.bucket)
	if err != nil {
		return err
	}
	commands := []state.Command{&state.Unwrap{Partition: page.Log.ID, Page: page.Object, Entries: entries}}
	if slices.ContainsFunc(entries, func(e state.PageEntry) bool { return e.Extent.Object == damaged }) {
		commands = append(commands, &state.NoteDamage{Object: damaged})
	}
	return w.commit(ctx, commands...)
}
