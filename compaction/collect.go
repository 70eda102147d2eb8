package compaction

import (
	"context"
	"errors"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/metadata/state"
)

// garbagePerCommand is how many objects are deleted before the state forgets them.
const garbagePerCommand = 4096

// Collect deletes garbage, and now and then searches the bucket for more. Slot 0's holder does both.
func (w *Worker) Collect(ctx context.Context) error {
	if !w.journal.Holds(0) {
		return nil
	}
	if err := errors.Join(w.reapTopics(ctx), w.Backup.Audit(ctx)); err != nil {
		return err
	}
	if err := w.deleteGarbage(ctx, min(w.Backup.Through(), w.journal.PlaceAgo(w.config.GarbageGrace))); err != nil || w.within(w.swept, w.config.OrphanAge) {
		return err
	}
	now := w.moment()
	if now.Trust == wallclock.Doubted || now.Trust == wallclock.Alone && now.Steady < w.config.OrphanAge {
		return nil // objects' times prove nothing
	}
	w.swept = now.Now
	return errors.Join(w.condemnOrphans(ctx, now), w.abortUploads(ctx))
}

// deleteGarbage is the only step that deletes records. The backup must hold the journal through that place,
// so that no state which recovery could load refers to them.
func (w *Worker) deleteGarbage(ctx context.Context, through uint64) error {
	for {
		var due, listing []state.Orphan
		w.journal.Walk(func(s *state.State, pause func()) {
			for id, o := range s.Garbage {
				if o.Place <= through {
					if due = append(due, state.Orphan{ID: id, Path: o.Path}); o.Page != nil && o.Page.Entries > 0 {
						listing = append(listing, due[len(due)-1])
					}
				}
				if pause(); len(due) == garbagePerCommand {
					return
				}
			}
		})
		if len(due) == 0 {
			return nil
		}
		for _, page := range listing {
			if err := w.deleteBelow(ctx, page); err != nil {
				return err
			}
		}
		var forget state.ForgetGarbage
		var names []string
		for _, o := range due {
			forget.Objects, names = append(forget.Objects, o.ID), append(names, extent.FileNames(o.ID, o.Path)...)
		}
		if err := w.bucket.Delete(ctx, names...); err != nil {
			return err
		}
		w.stats.deleted.Add(int64(len(forget.Objects)))
		if err := w.commit(ctx, &forget); err != nil {
			return err
		}
	}
}

// deleteBelow deletes what an index page that was dropped lists. What a damaged one lists is left to the search for orphans.
func (w *Worker) deleteBelow(ctx context.Context, page state.Orphan) error {
	var names []string
	flush := func() error {
		err := w.bucket.Delete(ctx, names...)
		names = names[:0]
		return err
	}
	below := extent.Below{Lenient: true, Visit: func(e *state.PageEntry) (err error) {
		if extent.IsPage(e.Extent) { // it goes after its entries
			err = flush()
		}
		names = append(names, extent.FileNames(e.Extent.Object, e.Object.Path)...)
		w.stats.deleted.Add(1)
		return err
	}}
	if err := below.Walk(ctx, w.bucket, page.ID, page.Path); err != nil {
		return err
	}
	return flush()
}

// reapTopics lets go of deleted topics whose grace is over, and of what is left of large ones.
func (w *Worker) reapTopics(ctx context.Context) error {
	if err := w.commit(ctx, w.forgetTopics()...); err != nil {
		return err
	}
	for {
		var reaping bool
		if w.journal.View(func(s *state.State) { reaping = s.Reaping() }); !reaping {
			return nil
		}
		if err := w.commit(ctx, &state.ReapTopics{}); err != nil {
			return err
		}
	}
}
