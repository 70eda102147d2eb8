package fetch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/parallel"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// workersPerFetch is how many partitions of one fetch are read at once.
const workersPerFetch = 8

// carryOut reads what a plan says.
func (r *Reader) carryOut(ctx context.Context, p *plan, readCommitted bool) {
	for k, topic := range p.pages {
		r.tasks.Go(func() { _, _ = r.page(forTopic(ctx, topic), k) }) // whoever needs the page meets its error
	}
	if len(p.resting) > 1 {
		_, _ = r.Journal.Luggage(ctx, slices.Collect(maps.Keys(p.resting))) // in few requests, and likewise
	}
	parallel.Each(len(p.tasks), workersPerFetch, func(_, i int) {
		t := p.tasks[i]
		ctx := forTopic(ctx, t.want.Partition.Topic)
		if err := r.openPage(ctx, t); err != nil && len(t.extents) == 0 { // otherwise the next fetch meets it
			t.want.Err = err
			return
		}
		end := r.fill(ctx, t)
		if readCommitted && len(t.want.Records) > 0 {
			r.listAborted(ctx, t, end)
		}
		if len(t.want.Records) > 0 && end < t.limit {
			r.readAhead(r.onBehalfOf(ctx), t, end, r.inflated.limit/4/int64(len(p.tasks)))
		}
	})
}

// fill copies a task's batches into its answer, and returns the offset after them. The first task
// returns a batch even if that is over its allowance, or a consumer could never get past it.
func (r *Reader) fill(ctx context.Context, t *task) (end int64) {
	w := t.want
	end = w.Offset
	for _, e := range t.extents {
		for placed, err := range e.Batches(ctx, taskSource{source{r}, t}, end) {
			if err != nil {
				if len(w.Records) == 0 && !errors.Is(err, errPostponed) { // otherwise the next fetch meets it
					w.Err = err
				}
				return end
			}
			over := int64(len(w.Records)+len(placed.Batch)) > t.allowance
			if placed.Base >= t.limit {
				break
			}
			if placed.Batch.Count() == 0 { // kafka-go cannot read two in a row
				continue
			}
			if over && (t.turn == nil || len(w.Records) > 0) {
				return end
			}
			if over && len(placed.Batch) > usualBatchBytes && t.turn.widen(ctx, r, int64(len(placed.Batch))) != nil {
				return end
			}
			if w.Records == nil {
				t.buffer = budget.Buffer(max(int(t.allowance), len(placed.Batch)))
				w.Records = t.buffer
			}
			w.Records = append(w.Records, placed.Batch...)
			copied := record.Batch(w.Records[len(w.Records)-len(placed.Batch):])
			copied.SetBaseOffset(placed.Base)
			copied.SetLeaderEpoch(state.EpochAt(t.log.Epochs, placed.Base))
			end, w.Count = placed.End(), w.Count+int64(copied.Count())
		}
	}
	// No record lies here, as after key compaction. One empty batch carries the consumer across.
	if len(w.Records) == 0 && t.planned > end {
		empty := record.Empty(end, min(t.planned, end+record.MaxSpan))
		empty.SetLeaderEpoch(state.EpochAt(t.log.Epochs, end))
		w.Records, end = empty, empty.EndOffset()
	}
	return end
}

// listAborted finds the aborted transactions among a task's records. Without them it returns no records.
func (r *Reader) listAborted(ctx context.Context, t *task, end int64) {
	w := t.want
	add := func(a segment.AbortedTxn) {
		if a.Last >= w.Offset && a.First < end {
			w.Aborted = append(w.Aborted, a)
		}
	}
	for _, a := range t.aborted {
		add(a)
	}
	for _, e := range t.extents {
		if e.Kind() != state.InSegment || e.Base >= end {
			continue
		}
		aborted, err := r.sealedAborted(ctx, e)
		if err != nil {
			w.Records, w.Aborted, w.Err = nil, nil, err
			return
		}
		for _, a := range aborted {
			add(a)
		}
	}
	slices.SortFunc(w.Aborted, func(a, b segment.AbortedTxn) int { return cmp.Compare(a.First, b.First) })
	w.Aborted = slices.Compact(w.Aborted)
}

// readAhead loads, in the background, up to share bytes of what a consumer that is behind asks for next.
func (r *Reader) readAhead(ctx context.Context, t *task, from, share int64) {
	for _, e := range slices.Concat(t.extents, t.ahead) {
		switch {
		case e.End <= from:
		case e.Kind() == state.InSegment:
			blocks := min(share/blockBytes, 3)
			if blocks > 0 {
				r.inBackground(func() { r.loadBlocks(ctx, e, from, int(blocks)) })
			}
			share -= min(available(e.Extent, from), blocks*blockBytes)
		case !extent.InChunk(e.Extent) || isOutsize(e.Bytes) || e.Resting.Length > 0:
		case e.Bytes >= minInflatedBytes && e.Bytes <= share:
			if share -= e.Bytes; !r.isInflated(e.Extent, from) {
				r.inBackground(func() { _, _ = source{r}.Run(ctx, e) })
			}
		default:
			for k := range pagesOf(e.Extent) {
				if _, known := r.stored.peek(k); !known && !r.isInflated(e.Extent, from) && r.stored.limit >= int64(cap(r.ahead))*packPageBytes {
					r.inBackground(func() { _, _ = r.page(ctx, k) })
				}
			}
		}
	}
}

func (r *Reader) loadBlocks(ctx context.Context, e extent.Ref, from int64, blocks int) {
	sealed, err := source{r}.Segment(ctx, e)
	if err != nil {
		return
	}
	first := sealed.BlockFor(from)
	var loads sync.WaitGroup
	for block := first; block < min(first+blocks, sealed.Blocks()); block++ {
		if _, known := r.inflated.peek(key{e.Object, int64(block)}); !known && !isOutsize(sealed.BlockBytes(block)) {
			loads.Go(func() { _, _ = source{r}.Block(ctx, e, sealed, block) })
		}
	}
	loads.Wait()
}

// inBackground runs load unless enough are running. Its errors are met again by whoever needs the data.
func (r *Reader) inBackground(load func()) {
	select {
	case r.ahead <- struct{}{}:
		r.tasks.Go(func() {
			defer func() { <-r.ahead }()
			load()
		})
	default:
	}
}
