package fetch

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// The parts of a sealed segment in the stored cache. In the inflated cache a part is a block's number.
const (
	partIndex = -1 - iota
	partAborted
)

// blockBytes is about the size of a block of a sealed segment, for planning.
const blockBytes = 8 * segment.FrameBytes

// source lets a segment's reader share the agent's bound on GETs.
type source struct{ *Reader }

func (s source) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	return s.get(ctx, name, offset, length)
}

func (r *Reader) openSealed(ctx context.Context, l log, e state.Extent) (*segment.Reader, error) {
	value, _, err := r.stored.get(ctx, key{e.Object, partIndex}, func(ctx context.Context) (any, int64, error) {
		// The state has the name, since recovery may have renamed the topic after the segment was written.
		var name string
		r.Journal.View(func(s *state.State) {
			if o := cmp.Or(s.Objects[e.Object], s.Garbage[e.Object]); o != nil {
				name = compaction.ObjectName(e.Object, o)
			}
		})
		if name == "" {
			return nil, 0, fmt.Errorf("the segment at offset %d of partition %d: %w", e.Base, l.partition, objectstore.ErrNotFound)
		}
		opened, err := segment.Open(ctx, source{r}, name)
		if err != nil {
			return nil, 0, err
		}
		return opened, opened.Footprint(), nil
	})
	if err != nil {
		return nil, err
	}
	return value.(*segment.Reader), nil
}

func (r *Reader) block(ctx context.Context, e state.Extent, sealed *segment.Reader, block int) ([]byte, error) {
	return r.cached(ctx, r.inflated, key{e.Object, int64(block)}, func(ctx context.Context) (any, int64, error) {
		run, err := sealed.ReadBlock(ctx, block)
		return run, int64(cap(run)), err
	})
}

// hasBlock reports whether the block with an offset is cached.
func (r *Reader) hasBlock(e state.Extent, offset int64) bool {
	sealed, _ := r.stored.peek(key{e.Object, partIndex})
	if sealed == nil {
		return false
	}
	_, known := r.inflated.peek(key{e.Object, int64(sealed.(*segment.Reader).BlockFor(offset))})
	return known
}

func (r *Reader) sealedBatches(ctx context.Context, l log, e state.Extent, from int64) iter.Seq2[segment.Placed, error] {
	return func(yield func(segment.Placed, error) bool) {
		sealed, err := r.openSealed(ctx, l, e)
		if err != nil {
			yield(segment.Placed{}, err)
			return
		}
		for block := sealed.BlockFor(from); block < sealed.Blocks(); block++ {
			run, err := r.block(ctx, e, sealed, block)
			if err != nil {
				yield(segment.Placed{}, err)
				return
			}
			for batch, err := range record.Split(run) {
				if err != nil {
					yield(segment.Placed{}, err)
					return
				}
				if batch.EndOffset() > from && !yield(segment.Placed{Base: batch.BaseOffset(), Batch: batch}, nil) {
					return
				}
			}
		}
	}
}

// sealedAborted returns the aborted transactions that overlap a segment. The result is shared.
func (r *Reader) sealedAborted(ctx context.Context, l log, e state.Extent) ([]segment.AbortedTxn, error) {
	sealed, err := r.openSealed(ctx, l, e)
	if err != nil {
		return nil, err
	}
	value, _, err := r.stored.get(ctx, key{e.Object, partAborted}, func(ctx context.Context) (any, int64, error) {
		const bytesEach = 24
		aborted, err := sealed.AbortedTxns(ctx, e.Base, e.End)
		return aborted, int64(cap(aborted)) * bytesEach, err
	})
	if err != nil {
		return nil, err
	}
	return value.([]segment.AbortedTxn), nil
}
