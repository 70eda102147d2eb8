package extent

import (
	"context"
	"fmt"
	"iter"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// Source gets the bytes of extents, verified and inflated. What it returns may be shared, and is never changed.
type Source interface {
	// Run returns the batches of the extent's partition in the extent's chunk.
	Run(context.Context, Ref) ([]byte, error)
	// Segment returns what Ref.Open does.
	Segment(context.Context, Ref) (*segment.Reader, error)
	// Block returns what the segment's ReadBlock does.
	Block(ctx context.Context, r Ref, sealed *segment.Reader, block int) ([]byte, error)
}

// Open opens the segment that the extent lies in.
func (r Ref) Open(ctx context.Context, bucket segment.Source) (*segment.Reader, error) {
	return segment.Open(ctx, bucket, r.Name())
}

// Batches yields the extent's batches that hold offset from or later ones. They are shared: copy, then patch.
// An error is an ObjectError, and comes last.
func (r Ref) Batches(ctx context.Context, src Source, from int64) iter.Seq2[segment.Numbered, error] {
	return func(yield func(segment.Numbered, error) bool) {
		wanted := func(b segment.Numbered) bool { return b.End() <= from || yield(b, nil) }
		var err error
		switch r.Kind() {
		case state.LoneMarker:
			m := r.Marker
			wanted(segment.Numbered{Base: r.Base, Batch: record.Marker(r.Base, m.Producer.ID, m.Producer.Epoch, m.Commit, r.MaxTimestamp)})
		case state.Gap:
			wanted(segment.Numbered{Base: r.Base, Batch: record.Empty(r.Base, r.End)})
		case state.InIntake, state.InSpool, state.InPack:
			err = r.chunkBatches(ctx, src, wanted)
		case state.InSegment:
			err = r.segmentBatches(ctx, src, from, wanted)
		case state.InIndex:
			err = errUnopened
		}
		if err != nil {
			yield(segment.Numbered{}, ObjectError{r.Object, err})
		}
	}
}

func (r Ref) chunkBatches(ctx context.Context, src Source, yield func(segment.Numbered) bool) error {
	run, err := src.Run(ctx, r)
	if err != nil {
		return err
	}
	for batch, err := range segment.Number(run, int(r.Skip), r.Base, r.End) {
		if err != nil {
			return r.Fault(err)
		}
		if !yield(batch) {
			break
		}
	}
	return nil
}

func (r Ref) segmentBatches(ctx context.Context, src Source, from int64, yield func(segment.Numbered) bool) error {
	sealed, err := src.Segment(ctx, r)
	if err != nil {
		return err
	}
	for block := sealed.BlockFor(from); block < sealed.Blocks(); block++ {
		run, err := src.Block(ctx, r, sealed, block)
		if err != nil {
			return err
		}
		for batch, err := range record.Split(run) {
			if err != nil {
				return r.Fault(fmt.Errorf("%w: %w", segment.ErrDamaged, err))
			}
			if !yield(segment.Numbered{Base: batch.BaseOffset(), Batch: batch}) {
				return nil
			}
		}
	}
	return nil
}
