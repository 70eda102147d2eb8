package compaction

import (
	"context"
	"errors"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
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
	if err := w.Backup.Audit(ctx); err != nil {
		return err
	}
	if err := w.deleteGarbage(ctx); err != nil || w.within(w.swept, w.config.OrphanAge) {
		return err
	}
	now := w.moment()
	if now.Trust == wallclock.Doubted || now.Trust == wallclock.Alone && now.Steady < w.config.OrphanAge {
		return nil // objects' times prove nothing
	}
	w.swept = now.Now
	return errors.Join(w.condemnOrphans(ctx, now), w.abortUploads(ctx))
}

// deleteGarbage is the only step that deletes records. It waits for the backup to hold the entry that
// made an object garbage, so that no state which recovery could load refers to it.
func (w *Worker) deleteGarbage(ctx context.Context) error {
	through := min(w.Backup.Through(), w.journal.PlaceAgo(w.config.GarbageGrace))
	for {
		var forget state.ForgetGarbage
		var names []string
		w.journal.View(func(s *state.State) {
			for id, o := range s.Garbage {
				if o.Place <= through && len(forget.Objects) < garbagePerCommand {
					forget.Objects, names = append(forget.Objects, id), append(names, extent.FileNames(id, o.Path)...)
				}
			}
		})
		if len(names) == 0 {
			return nil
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

// condemnOrphans lists the bucket, and hands what no command brought in to the state as garbage.
func (w *Worker) condemnOrphans(ctx context.Context, now moment) error {
	var foreign []error
	for _, kind := range segment.Kinds {
		for after, more := "", true; more; {
			page, truncated, err := w.bucket.ListPage(ctx, kind.Prefix(), after)
			if err != nil {
				return err
			}
			var found []state.Orphan
			w.journal.View(func(s *state.State) {
				for _, object := range page {
					after = object.Name
					l, _, ours := segment.ParseName(object.Name)
					if ours && now.Now.Sub(object.Modified) >= w.config.OrphanAge && s.IsOrphan(extent.ObjectID(l.ID)) {
						found = append(found, orphanAt(l))
					}
				}
			})
			var condemn state.CondemnOrphans
			for _, orphan := range found {
				switch err := backup.CheckOwn(ctx, w.journal, w.bucket, orphan.ID); {
				case err == nil:
					condemn.Orphans = append(condemn.Orphans, orphan)
				case errors.Is(err, backup.ErrForeign):
					foreign = append(foreign, err)
				case !extent.Unreadable(err): // one that is cannot be shown to be the cluster's own, and stays
					return err
				}
			}
			if len(condemn.Orphans) > 0 {
				if err := w.commit(ctx, &condemn); err != nil {
					return err
				}
			}
			more = truncated && len(page) > 0
		}
	}
	if w.stats.foreign.Store(int64(len(foreign))); len(foreign) > 0 {
		w.log.Error("an agent on a copy of etcd has written to this bucket, and its objects are kept: stop it, and save their records with `millrace segment dump`",
			"objects", len(foreign), "first", foreign[0])
	}
	return nil
}

func orphanAt(l segment.Location) state.Orphan {
	orphan := state.Orphan{ID: extent.ObjectID(l.ID)}
	if l.ID.Kind == segment.Sealed {
		orphan.Path = &state.SegmentPath{Topic: l.Topic, TopicID: l.TopicID, Partition: l.Partition, Base: l.Base}
	}
	return orphan
}

// abortUploads frees the parts of uploads whose writers have finished or gone.
func (w *Worker) abortUploads(ctx context.Context) error {
	uploads, err := w.bucket.Uploads(ctx)
	if err != nil {
		return err
	}
	for _, upload := range uploads {
		l, _, abandoned := segment.ParseName(upload.Name)
		w.journal.View(func(s *state.State) {
			id := extent.ObjectID(l.ID)
			abandoned = abandoned && (s.IsOrphan(id) || s.Objects[id] != nil || s.Garbage[id] != nil)
		})
		if abandoned {
			if err := w.bucket.AbortUpload(ctx, upload); err != nil {
				return err
			}
		}
	}
	return nil
}
