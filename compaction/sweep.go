package compaction

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// suspects are objects that the state does not list. If page is not zero, that index page may.
type suspects struct {
	page    state.ObjectID
	path    *state.SegmentPath
	orphans map[state.ObjectID]state.Orphan
}

// condemnOrphans lists the bucket, and hands what no command brought in to the state as garbage.
func (w *Worker) condemnOrphans(ctx context.Context, now moment) error {
	var foreign []error
	for _, kind := range segment.Kinds {
		for after, more := "", true; more; {
			listed, truncated, err := w.bucket.ListPage(ctx, kind.Prefix(), after)
			if err != nil {
				return err
			}
			for _, found := range w.suspectsAmong(listed, now) {
				others, err := w.condemn(ctx, found)
				if foreign = append(foreign, others...); err != nil {
					return err
				}
			}
			if more = truncated && len(listed) > 0; more {
				after = listed[len(listed)-1].Name
			}
		}
	}
	if w.stats.foreign.Store(int64(len(foreign))); len(foreign) > 0 {
		w.log.Error("an agent on a copy of etcd has written to this bucket, and its objects are kept: stop it, and save their records with `millrace segment dump`",
			"objects", len(foreign), "first", foreign[0])
	}
	return nil
}

func (w *Worker) suspectsAmong(listed []objectstore.Object, now moment) map[state.ObjectID]*suspects {
	var old []state.Orphan
	for _, object := range listed {
		if l, _, ours := segment.ParseName(object.Name); ours && now.Now.Sub(object.Modified) >= w.config.OrphanAge {
			old = append(old, state.Orphan{ID: extent.ObjectID(l.ID), Path: extent.PathOf(l)})
		}
	}
	byPage := map[state.ObjectID]*suspects{}
	w.journal.View(func(s *state.State) {
		for _, orphan := range old {
			if !s.IsOrphan(orphan.ID) {
				continue
			}
			_, page, mayBeListed := s.Page(orphan.Path)
			if byPage[page.Object] == nil {
				byPage[page.Object] = &suspects{page: page.Object, orphans: map[state.ObjectID]state.Orphan{}}
			}
			if byPage[page.Object].orphans[orphan.ID] = orphan; mayBeListed {
				byPage[page.Object].path = s.Objects[page.Object].Path
			}
		}
	})
	return byPage
}

// acquit drops the suspects that lie below their page, or all if any part of it that could list one cannot be read.
func (w *Worker) acquit(ctx context.Context, found *suspects) error {
	mayList := func(e state.Extent) bool {
		for _, orphan := range found.orphans {
			if e.Base <= orphan.Path.Base && orphan.Path.Base < e.End {
				return true
			}
		}
		return false
	}
	listed := func(e *state.PageEntry) error { delete(found.orphans, e.Extent.Object); return nil }
	err := extent.Below{Visit: listed, Enters: mayList}.Walk(ctx, w.bucket, found.page, found.path)
	if extent.Unreadable(err) {
		clear(found.orphans)
		_ = w.judge(ctx, err) // which makes it known
		return nil
	}
	return err
}

// condemn returns the errors of those that another journal wrote.
func (w *Worker) condemn(ctx context.Context, found *suspects) (foreign []error, err error) {
	var orphans state.CondemnOrphans
	var command state.Command = &orphans
	if found.path != nil {
		if err := w.acquit(ctx, found); err != nil {
			return nil, err
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(found.orphans), state.ObjectID.Compare) {
		switch err := backup.CheckOwn(ctx, w.journal, w.bucket, id); {
		case err == nil:
			orphans.Orphans = append(orphans.Orphans, found.orphans[id])
		case errors.Is(err, backup.ErrForeign):
			foreign = append(foreign, err)
		case !extent.Unreadable(err): // one that is cannot be shown to be the cluster's own, and stays
			return foreign, err
		}
	}
	if len(orphans.Orphans) == 0 {
		return foreign, nil
	}
	if found.path != nil {
		command = &state.CondemnUnlisted{Page: found.page, CondemnOrphans: orphans}
	}
	return foreign, w.commit(ctx, command)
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
