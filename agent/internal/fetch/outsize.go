package fetch

import (
	"context"
	"errors"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// outsizeMemory bounds the batches, in all reads, that are larger than their fetches had been charged for.
// One that is larger still is read alone.
const outsizeMemory = 32 << 20

// errPostponed leaves an outsize batch for the next fetch.
var errPostponed = errors.New("an outsize batch must wait")

// isOutsize reports whether a chunk or block of that many bytes is one batch, too large to load unasked.
func isOutsize(bytes int64) bool { return bytes > segment.MaxBlockBytes }

// turn is what one read holds of outsizeMemory.
type turn struct {
	bytes int64
	free  func()
}

// widen makes the turn cover a batch. It lets go first, so that two reads cannot wait for each other.
func (t *turn) widen(ctx context.Context, r *Reader, bytes int64) (err error) {
	if bytes <= t.bytes {
		return nil
	}
	t.end()
	if t.free, err = r.outsize.Take(ctx, bytes); err == nil {
		t.bytes = bytes
	}
	return err
}

func (t *turn) end() {
	if t.free != nil {
		t.free()
	}
	*t = turn{}
}

// taskSource loads an outsize batch only to be the first of a fetch, and in its turn.
type taskSource struct {
	source
	task *task
}

func (s taskSource) admit(ctx context.Context, bytes int64) error {
	if t := s.task; isOutsize(bytes) && (t.turn == nil || len(t.want.Records) > 0 || t.turn.widen(ctx, s.Reader, bytes) != nil) {
		return errPostponed
	}
	return nil
}

func (s taskSource) Run(ctx context.Context, e extent.Ref) ([]byte, error) {
	if err := s.admit(ctx, e.Bytes); err != nil {
		return nil, err
	}
	return s.source.Run(ctx, e)
}

func (s taskSource) Block(ctx context.Context, e extent.Ref, sealed *segment.Reader, block int) ([]byte, error) {
	if err := s.admit(ctx, sealed.BlockBytes(block)); err != nil {
		return nil, err
	}
	return s.source.Block(ctx, e, sealed, block)
}

// awaitTurn is for a search, which may load any part of an extent.
func (r *Reader) awaitTurn(ctx context.Context, t *turn, e extent.Ref) error {
	largest := e.Bytes
	if e.Kind() == state.InSegment {
		sealed, err := source{r}.Segment(ctx, e)
		if err != nil {
			return err
		}
		largest = 0
		for block := range sealed.Blocks() {
			largest = max(largest, sealed.BlockBytes(block))
		}
	}
	if !isOutsize(largest) {
		return nil
	}
	return t.widen(ctx, r, largest)
}
