package fetch

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// workersPerFetch is how many partitions of one fetch are read at once.
const workersPerFetch = 8

// run carries a plan out.
func (r *Reader) run(ctx context.Context, p *plan, readCommitted bool) {
	for k := range p.pages {
		r.tasks.Go(func() { _, _ = r.page(ctx, k) }) // whoever needs the page meets its error
	}
	var next atomic.Int64
	work := func() {
		for i := next.Add(1) - 1; i < int64(len(p.tasks)); i = next.Add(1) - 1 {
			t := p.tasks[i]
			end := r.fill(ctx, t, i == 0)
			if readCommitted && len(t.want.Records) > 0 {
				r.listAborted(ctx, t, end)
			}
			if len(t.want.Records) > 0 && end < t.limit {
				r.readAhead(t, end, r.inflated.limit/4/int64(len(p.tasks)))
			}
		}
	}
	var workers sync.WaitGroup
	for range min(len(p.tasks), workersPerFetch) - 1 {
		workers.Go(work)
	}
	work()
	workers.Wait()
}

// fill copies a task's batches into its answer, and returns the offset after them. The first task
// returns a batch even if that is over its allowance, or a consumer could never get past it.
func (r *Reader) fill(ctx context.Context, t *task, first bool) (end int64) {
	w := t.want
	end = w.Offset
	for _, e := range t.extents {
		for placed, err := range r.batches(ctx, t.log, e, end) {
			if err != nil {
				if len(w.Records) == 0 { // otherwise the next fetch meets it
					w.Err = err
				}
				return end
			}
			over := int64(len(w.Records)+len(placed.Batch)) > t.allowance
			if placed.Base >= t.limit {
				break
			}
			if over && (!first || len(w.Records) > 0) {
				return end
			}
			if w.Records == nil {
				w.Records = budget.Buffer(max(int(t.allowance), len(placed.Batch)))
			}
			w.Records = append(w.Records, placed.Batch...)
			copied := record.Batch(w.Records[len(w.Records)-len(placed.Batch):])
			copied.SetBaseOffset(placed.Base)
			copied.SetLeaderEpoch(state.EpochAt(t.log.epochs, placed.Base))
			end = placed.End()
		}
	}
	// Key compaction left nothing here. One empty batch carries the consumer across.
	if len(w.Records) == 0 && t.planned > end {
		empty := record.Empty(end, min(t.planned, end+record.MaxSpan))
		empty.SetLeaderEpoch(state.EpochAt(t.log.epochs, end))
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
		add(segment.AbortedTxn{ProducerID: a.ProducerID, First: a.First, Last: a.Last})
	}
	for _, e := range t.extents {
		if e.Object.Kind != state.Segment || e.Base >= end {
			continue
		}
		aborted, err := r.sealedAborted(ctx, t.log, e)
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
func (r *Reader) readAhead(t *task, from, share int64) {
	for _, e := range slices.Concat(t.extents, t.ahead) {
		switch {
		case e.End <= from || e.Marker != nil:
		case e.Object.Kind == state.Segment:
			blocks := min(share/blockBytes, 3)
			if blocks > 0 {
				r.inBackground(func() { r.loadBlocks(t.log, e, from, int(blocks)) })
			}
			share -= min(available(e, from), blocks*blockBytes)
		case e.Bytes >= minInflatedBytes && e.Bytes <= share:
			if share -= e.Bytes; !r.isInflated(e, from) {
				r.inBackground(func() { _, _ = r.chunk(r.ctx, t.log, e) })
			}
		default:
			for k := range pagesOf(e) {
				if _, known := r.stored.peek(k); !known && !r.isInflated(e, from) && r.stored.limit >= int64(cap(r.ahead))*packPageBytes {
					r.inBackground(func() { _, _ = r.page(r.ctx, k) })
				}
			}
		}
	}
}

func (r *Reader) loadBlocks(l log, e state.Extent, from int64, blocks int) {
	sealed, err := r.openSealed(r.ctx, l, e)
	if err != nil {
		return
	}
	first := sealed.BlockFor(from)
	var loads sync.WaitGroup
	for block := first; block < min(first+blocks, sealed.Blocks()); block++ {
		if _, known := r.inflated.peek(key{e.Object, int64(block)}); !known {
			loads.Go(func() { _, _ = r.block(r.ctx, e, sealed, block) })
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
