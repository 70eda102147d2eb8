package compaction

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/metadata/state"
)

// errEnough ends a walk over batches early.
var errEnough = errors.New("enough")

// cleanable returns the segments that key compaction may change, and how many bytes of them are new to it.
func (v view) cleanable() (sealed []state.Extent, dirtyBytes, allBytes, oldestDirtyMs int64) {
	sealed, _ = v.split()
	oldestDirtyMs = v.now.ms
	for i, e := range sealed {
		if v.awaitsTable(e) {
			return sealed[:i], dirtyBytes, allBytes, oldestDirtyMs
		}
		if e.End > v.Clean.Offset {
			if lag := v.config.MinCompactionLagMs; lag > 0 && (!v.waited(v.now.ms-e.MaxTimestamp, lag) || !v.vouches(e, lag)) {
				return sealed[:i], dirtyBytes, allBytes, oldestDirtyMs
			}
			arrivedMs, _ := v.arrival(e)
			dirtyBytes, oldestDirtyMs = dirtyBytes+e.Bytes, min(oldestDirtyMs, arrivedMs)
		}
		allBytes += e.Bytes
	}
	return sealed, dirtyBytes, allBytes, oldestDirtyMs
}

func (w *Worker) cleaningDue(v view) bool {
	if !v.config.Compact {
		return false
	}
	if v.now.Trust == wallclock.Doubted {
		v.lookAgainSoon()
		return false
	}
	sealed, dirty, all, oldestDirtyMs := v.cleanable()
	return len(sealed) > 0 && (float64(dirty) > v.config.MinCleanableDirtyRatio*float64(all) ||
		sealed[len(sealed)-1].End > v.Clean.Offset && v.waited(v.now.ms-oldestDirtyMs, v.config.MaxCompactionLagMs) ||
		v.Clean.AgainMs != 0 && v.waited(v.now.ms, v.Clean.AgainMs))
}

// pass is the plan for one pass of key compaction over a partition.
type pass struct {
	groups            [][]extent.Ref // consecutive segments that may become one
	dirtyFrom, end    int64
	deleteRetentionMs int64
	// nowMs is the time of the plan, and lapseBelow the offset below which tombstones may go by it.
	nowMs, lapseBelow int64
}

func (w *Worker) planPass(id state.PartitionID) (p pass) {
	w.look(id, func(v view) {
		now := v.now
		sealed, _, _, _ := v.cleanable()
		if !v.config.Compact || now.Trust == wallclock.Doubted || len(sealed) == 0 || slices.ContainsFunc(sealed, extent.IsPage) {
			return // Index is about to unwrap any page
		}
		p = pass{
			dirtyFrom: max(v.Clean.Offset, v.Floor()), end: sealed[len(sealed)-1].End,
			deleteRetentionMs: v.config.DeleteRetentionMs, nowMs: now.ms, lapseBelow: now.trustedHorizons(v, sealed),
		}
		for len(sealed) > 0 {
			group, _ := v.joinable(sealed)
			p.groups, sealed = append(p.groups, v.refs(group)), sealed[len(group):]
		}
	})
	return p
}

// clean compacts a partition's keys, in one pass over what is cleanable now.
func (w *Worker) clean(ctx context.Context, id state.PartitionID) error {
	w.passing.Store(&id)
	defer w.passing.Store(nil)
	p := w.planPass(id)
	if len(p.groups) == 0 {
		return nil
	}
	point, err := w.makePass(ctx, p)
	if err == nil {
		err = w.commit(ctx, &state.MarkClean{Partition: id, Point: point})
	}
	if err == nil {
		w.stats.cleanings.Add(1)
	}
	return err
}

// makePass goes from the oldest segment on and stops at the first failure. So a tombstone gets its
// delete horizon only once every older record of its key is gone, and its going brings none back.
func (w *Worker) makePass(ctx context.Context, p pass) (state.CleanPoint, error) {
	keys := w.newKeyIndex()
	defer keys.close(ctx)
	survivors, err := keys.fill(ctx, p)
	if err != nil {
		return state.CleanPoint{}, err
	}
	c := newCleaner(p, keys, survivors)
	for _, group := range p.groups {
		trial := c.fork()
		changes, err := w.changes(ctx, group, trial)
		if err == nil && changes {
			err = w.rewrite(ctx, group, c)
		} else {
			c = trial
		}
		if err != nil {
			return state.CleanPoint{}, err
		}
	}
	point := state.CleanPoint{Offset: max(p.end, p.dirtyFrom)}
	if c.firstHorizonMs != 0 {
		// Each pass leaves horizons of its own, so without a rest between them passes would breed passes.
		point.AgainMs = max(c.firstHorizonMs, c.nowMs+max((c.horizonMs-c.nowMs)/2, w.config.MinSegmentAge.Milliseconds()))
	}
	return point, nil
}

// changes reports whether c would change any of the segments. It reads only up to the first change.
func (w *Worker) changes(ctx context.Context, group []extent.Ref, c *cleaner) (bool, error) {
	var pace pacer
	err := extent.Scan(ctx, w.bucket, group, func(source *extent.Contents) error {
		if len(source.Aborted) > 0 {
			return errEnough
		}
		return source.Each(ctx, 0, func(b segment.Numbered) error {
			kept, err := c.filter(b.Batch, nil)
			if err != nil {
				return err
			}
			if kept == nil || &kept[0] != &b.Batch[0] {
				return errEnough
			}
			return pace.handled(ctx, len(kept))
		})
	})
	if errors.Is(err, errEnough) {
		return true, nil
	}
	return false, err
}
