package fetch

import (
	"context"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/metadata/state"
)

// Found is a record's offset and timestamp. Both are -1 if there is no such record.
type Found struct {
	Offset, Timestamp int64
}

var notFound = Found{Offset: -1, Timestamp: record.NoTimestamp}

// FirstAtOrAfter finds a partition's first record whose timestamp is at least ms.
func (r *Reader) FirstAtOrAfter(ctx context.Context, id state.PartitionID, ms int64) (Found, error) {
	if id == state.OffsetsPartition {
		return r.seekView(ms, false), nil
	}
	return r.seek(ctx, func(ctx context.Context, t *turn) (Found, error) {
		// Only an extent that the log start has cut, or that key compaction thinned, can disappoint.
		for from := int64(0); ; {
			e, start, ok, err := r.pick(ctx, id, from, func(extents []state.Extent) int {
				for i := range extents {
					if extents[i].MaxTimestamp >= ms {
						return i
					}
				}
				return -1
			})
			if !ok {
				return notFound, err
			}
			if found, err := r.searchExtent(ctx, t, e, ms, start); err != nil || found != notFound {
				return found, err
			}
			from = e.End
		}
	})
}

// Latest finds the first of a partition's records that have its greatest timestamp.
func (r *Reader) Latest(ctx context.Context, id state.PartitionID) (Found, error) {
	if id == state.OffsetsPartition {
		return r.seekView(math.MaxInt64, true), nil
	}
	return r.seek(ctx, func(ctx context.Context, t *turn) (Found, error) {
		best := notFound
		for from := int64(0); ; {
			e, start, ok, err := r.pick(ctx, id, from, greatest)
			if !ok || e.MaxTimestamp <= best.Timestamp {
				return best, err
			}
			if found, err := r.searchExtent(ctx, t, e, e.MaxTimestamp, start); err != nil || found != notFound {
				return found, err
			}
			// Its greatest lies below the log start, so look at what is left of it, and then at the rest.
			for placed, err := range e.Batches(ctx, source{r}, start) {
				if err == nil && placed.Batch.MaxTimestamp() > best.Timestamp {
					shift := placed.Base - placed.Batch.BaseOffset()
					err = placed.Batch.Walk(func(rec record.Record) bool {
						if rec.Offset+shift >= start && rec.Timestamp > best.Timestamp {
							best = Found{Offset: rec.Offset + shift, Timestamp: rec.Timestamp}
						}
						return true
					})
				}
				if err != nil {
					return notFound, err
				}
			}
			from = e.End
		}
	})
}

func greatest(extents []state.Extent) int {
	at, most := -1, int64(math.MinInt64)
	for i := range extents {
		if extents[i].MaxTimestamp > most && extents[i].Kind() != state.Gap {
			at, most = i, extents[i].MaxTimestamp
		}
	}
	return at
}

func (r *Reader) seek(ctx context.Context, search func(context.Context, *turn) (Found, error)) (found Found, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var t turn
	defer t.end()
	err = r.retryMoved(ctx, func() (err error) {
		found, err = search(ctx, &t)
		return err
	})
	if err != nil {
		r.report(err)
	}
	return found, err
}

// pick chooses among a partition's extents from an offset on, and returns where to begin in the chosen one.
func (r *Reader) pick(ctx context.Context, id state.PartitionID, from int64, choose func([]state.Extent) int) (e extent.Ref, start int64, ok bool, err error) {
	var refs []extent.Ref
	r.Journal.View(func(s *state.State) {
		p := s.Partition(id)
		if p == nil {
			return
		}
		start = max(from, p.Start)
		extents := p.ExtentsFrom(start)
		if at := choose(extents); at >= 0 {
			if e, ok = extent.LogOf(s, id).Ref(s, extents[at]), true; isPage(e) {
				refs = e.Log.Refs(s, extents)
			}
		}
	})
	// What made a page the choice may lie before start, so its entries compete with all the rest again.
	for ok && isPage(e) {
		listed, err := r.listed(ctx, e, start)
		if err != nil {
			return e, start, false, err
		}
		at := slices.IndexFunc(refs, func(other extent.Ref) bool { return other.Object == e.Object })
		refs = slices.Replace(refs, at, at+1, listed...)
		extents := make([]state.Extent, len(refs))
		for i := range refs {
			extents[i] = refs[i].Extent
		}
		if at = choose(extents); at < 0 {
			return e, start, false, nil
		}
		e = refs[at]
	}
	return e, start, ok, nil
}

func (r *Reader) searchExtent(ctx context.Context, t *turn, e extent.Ref, ms, from int64) (Found, error) {
	if err := r.awaitTurn(ctx, t, e); err != nil {
		return notFound, err
	}
	if e.Kind() == state.InSegment {
		sealed, err := source{r}.Segment(ctx, e)
		if err != nil {
			return notFound, err
		}
		offset, timestamp, ok, err := sealed.FirstAtOrAfter(ctx, ms, from)
		if !ok {
			return notFound, err
		}
		return Found{Offset: offset, Timestamp: timestamp}, err
	}
	for placed, err := range e.Batches(ctx, source{r}, from) {
		if err != nil {
			return notFound, err
		}
		shift := placed.Base - placed.Batch.BaseOffset() // a stored batch has whatever offset its producer gave it
		offset, timestamp, ok, err := placed.Batch.FirstAtOrAfter(ms, from-shift)
		if err != nil {
			return notFound, err
		}
		if ok {
			return Found{Offset: offset + shift, Timestamp: timestamp}, nil
		}
	}
	return notFound, nil
}
