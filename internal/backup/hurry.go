package backup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	// hurryPause is the wait between two looks for the next object of the backup.
	hurryPause = 25 * time.Millisecond
	// relistInterval is how long the next number is looked for before the chain is listed again.
	relistInterval = 2 * time.Second
)

// Hurrier has whoever makes the backup extend it at once, and watches the bucket for that. It works with
// agents of any build, and is how an entry gets to the bucket before format 2.
type Hurrier struct {
	journal *metadata.Journal
	bucket  objectstore.Bucket
	// turn is held by the one caller who looks, and guards the rest.
	turn   chan struct{}
	number uint64
	listed time.Time
}

// NewHurrier returns one that starts nothing.
func NewHurrier(journal *metadata.Journal, bucket objectstore.Bucket) *Hurrier {
	return &Hurrier{journal: journal, bucket: bucket, turn: make(chan struct{}, 1)}
}

// Await returns once the backup holds the journal up to a place that this agent has applied.
func (h *Hurrier) Await(ctx context.Context, place uint64) error {
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	inBucket := h.journal.InBucket()
	if inBucket.Reached(place) {
		return nil
	}
	// It changes nothing, but a change of settings is backed up at once.
	if _, err := h.journal.Append(ctx, &state.AlterConfigs{}); err != nil {
		return err
	}
	for {
		header, err := h.next(ctx)
		switch {
		case err == nil && header.Incarnation > h.journal.Nameplate().Incarnation:
			return fmt.Errorf("%w: `millrace recover` has claimed the bucket", metadata.ErrOtherCluster)
		case err == nil:
			inBucket.Raise(header.Count)
		case !errors.Is(err, objectstore.ErrNotFound):
			return err
		case !wait.For(ctx, hurryPause):
			return ctx.Err()
		}
		if inBucket.Reached(place) {
			return nil
		}
	}
}

// next reads the header after the last that it read. A GET costs a twelfth of a listing.
func (h *Hurrier) next(ctx context.Context) (Header, error) {
	if time.Since(h.listed) >= relistInterval {
		tip, err := readTip(ctx, h.bucket)
		if err == nil {
			h.number, h.listed = tip.number, time.Now()
		}
		return tip.Header, err
	}
	header, err := readHeader(ctx, h.bucket, h.number+1)
	if err == nil {
		h.number++
	}
	return header, err
}
