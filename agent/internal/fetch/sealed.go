package fetch

import (
	"context"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// The parts of a sealed segment in the stored cache. In the inflated cache a part is a block's number.
const (
	partIndex = -1 - iota
	partAborted
)

// blockBytes is about the size of a block of a sealed segment, for planning.
const blockBytes = 8 * segment.FrameBytes

// Segment returns an open segment.
func (r source) Segment(ctx context.Context, e extent.Ref) (*segment.Reader, error) {
	value, _, err := r.stored.get(ctx, key{e.Object, partIndex}, func(ctx context.Context) (any, int64, error) {
		opened, err := e.Open(ctx, r)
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

// Block returns the batches of one block of a segment.
func (r source) Block(ctx context.Context, e extent.Ref, sealed *segment.Reader, block int) ([]byte, error) {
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

// sealedAborted returns the aborted transactions that overlap a segment. The result is shared.
func (r *Reader) sealedAborted(ctx context.Context, e extent.Ref) ([]segment.AbortedTxn, error) {
	sealed, err := source{r}.Segment(ctx, e)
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
