package compaction

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// segmentFanIn is how many small segments it takes to be worth joining them.
	segmentFanIn = 8
	// retentionShare keeps a joined segment to this part of what retention keeps, since it expires whole.
	retentionShare = 4
)

// RewriteSegments makes segments out of segments in this agent's partitions: it compacts keys, joins
// small segments, and drops the deleted start of a first one. One goroutine does all three, or they
// would refuse each other's work.
func (w *Worker) RewriteSegments(ctx context.Context) error {
	var dirty int64
	damaged := w.damagedObjects()
	chores, _ := w.gather(&w.rewriteAgenda, &w.rewriteFailures, func(v view) (chore, bool) {
		id := v.id
		switch sealed, _ := v.split(); {
		case len(sealed) == 0:
		case w.cleaningDue(v):
			dirty++
			do := func(ctx context.Context) error { return w.clean(ctx, id) }
			// A pass might read gigabytes before it met the damage again.
			if i := slices.IndexFunc(sealed, func(e state.Extent) bool { return damaged[e.Object] }); i >= 0 {
				err := fmt.Errorf("%s cannot be read: %s", v.refs(sealed[i : i+1])[0].Name(), damageRemedy)
				do = func(context.Context) error { return err }
			}
			return chore{id, v.topic.Name, false, 0, &w.stats.cleanBacklog, do}, true
		case len(w.untidy(v, sealed)) > 0:
			return chore{id, v.topic.Name, true, 0, nil, func(ctx context.Context) error { return w.tidy(ctx, id) }}, true
		}
		return chore{}, false
	})
	w.stats.cleanBacklog.Store(dirty)
	return w.doChores(ctx, &w.rewriteFailures, 1, chores)
}

func (w *Worker) tidy(ctx context.Context, id state.PartitionID) error {
	var refs []extent.Ref
	w.look(id, func(v view) {
		if sealed, _ := v.split(); len(sealed) > 0 {
			refs = v.refs(w.untidy(v, sealed))
		}
	})
	if len(refs) == 0 {
		return nil
	}
	return w.rewrite(ctx, refs, nil)
}

// untidy returns consecutive segments that are due to be rewritten as they are.
func (w *Worker) untidy(v view, sealed []state.Extent) []state.Extent {
	first := sealed[0]
	wastedMs, isMostlyDead := v.s.Objects[first.Object].WastedMs, (first.End-v.Floor())*mostlyDead <= first.End-first.Base
	if wastedMs != 0 && !extent.IsPage(first) && v.waited(v.now.ms-wastedMs, w.wasteWaitMs(isMostlyDead)) {
		return sealed[:1]
	}
	for i := range len(sealed) - segmentFanIn + 1 {
		// A first one that outweighs the rest waits, so each byte is rewritten only when its segment doubles.
		if group, bytes := v.joinable(sealed[i:]); len(group) >= segmentFanIn && group[0].End > v.Start && 2*group[0].Bytes <= bytes {
			return group
		}
	}
	return nil
}

func (v view) joinLimits() (maxBytes, maxSpanMs int64) {
	maxBytes, maxSpanMs = segmentBytes(v.config), int64(math.MaxInt64)
	if v.config.Delete && v.config.RetentionBytes >= 0 {
		maxBytes = min(maxBytes, v.config.RetentionBytes/retentionShare)
	}
	if v.config.Delete && v.config.RetentionMs >= 0 {
		maxSpanMs = v.config.RetentionMs / retentionShare
	}
	if v.config.Compact && v.config.MinCompactionLagMs > 0 { // young records would shield the old ones
		maxSpanMs = min(maxSpanMs, v.config.MinCompactionLagMs)
	}
	return maxBytes, maxSpanMs
}

// settled counts the leading segments and pages that can never be joined with one that is still to come.
func (v view) settled(sealed []state.Extent) int {
	maxBytes, maxSpanMs := v.joinLimits()
	last := len(sealed) - 1
	_, newestMs := v.arrival(sealed[last])
	n, bytes := last, sealed[last].Bytes
	for ; n > 0 && !extent.IsPage(sealed[n-1]); n-- {
		oldestMs, _ := v.arrival(sealed[n-1])
		if bytes += sealed[n-1].Bytes; bytes > maxBytes || newestMs-oldestMs > maxSpanMs {
			break
		}
	}
	return n
}

// joinable returns as many of the leading segments as may become one, and at least the first.
func (v view) joinable(sealed []state.Extent) (group []state.Extent, bytes int64) {
	maxBytes, maxSpanMs := v.joinLimits()
	oldestMs, _ := v.arrival(sealed[0])
	n, bytes := 1, sealed[0].Bytes
	for ; n < min(len(sealed), maxSealExtents) && !extent.IsPage(sealed[0]) && !extent.IsPage(sealed[n]); n++ {
		next := sealed[n]
		if _, newestMs := v.arrival(next); bytes+next.Bytes > maxBytes || newestMs-oldestMs > maxSpanMs || next.Base == v.Start || next.End-sealed[0].Base > segment.MaxSegmentSpan {
			break
		}
		bytes += next.Bytes
	}
	return sealed[:n], bytes
}

// rewrite replaces consecutive segments with one, which holds what c keeps, or everything if c is nil.
func (w *Worker) rewrite(ctx context.Context, refs []extent.Ref, c *cleaner) error {
	s, err := w.beginSegment(ctx, refs)
	if err != nil {
		return err
	}
	defer s.release()
	err = extent.Scan(ctx, w.bucket, refs, func(source *extent.Contents) error {
		if c == nil {
			// A cleaner drops aborted records, and their entries must go with them: one that outlived
			// its marker would hide the producer's later records.
			s.aborted = append(s.aborted, source.Aborted...)
			return source.Each(ctx, 0, s.append)
		}
		aborted := indexAborted(source.Aborted)
		return source.Each(ctx, 0, func(b segment.Numbered) error {
			kept, err := c.filter(b.Batch, aborted)
			if kept == nil {
				return err
			}
			return s.append(segment.Numbered{Base: kept.BaseOffset(), Batch: kept})
		})
	})
	if err != nil {
		return err
	}
	return s.commit(&w.stats.rewrites)
}
