package intake

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// From format 2 every flush carries the journal entries that the bucket may lack. So recovery knows the
// offsets of all but the last flushes, and a commit needs no more than the next flush to be safe.

// carryPause is the wait before another flush is spent on a place that the last came no nearer to. It may lie
// beyond what this agent has in memory, and then only the backup gets there.
const carryPause = 250 * time.Millisecond

// Carry returns once the bucket holds the journal up to a place that this agent has applied. It needs
// format 2. It waits for the next flush, and begins an empty one if no records do.
func (in *Intake) Carry(ctx context.Context, place uint64) error {
	var next <-chan struct{}
	for again, before := time.After(0), uint64(0); ; {
		reached, raised := in.Journal.InBucket().Place()
		if reached >= place {
			return nil
		}
		select {
		case <-again:
			next, before = in.nextUpload(place), reached
		case <-next:
			if next, again = nil, time.After(0); !in.Journal.InBucket().Reached(before + 1) {
				again = time.After(carryPause)
			}
		case <-raised:
		case <-in.ctx.Done():
			return in.ctx.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// nextUpload returns a channel that is closed when a flush which has yet to begin is over its upload.
func (in *Intake) nextUpload(place uint64) <-chan struct{} {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed {
		return nil
	}
	if len(in.buffer) == 0 {
		in.buffer = append(in.buffer, newFlush())
		in.wake()
	}
	f := in.buffer[0]
	f.carries = max(f.carries, place)
	return f.uploaded
}

// store uploads an object, and succeeds only if `millrace recover` is sure to find it.
func (in *Intake) store(ctx context.Context, id state.ObjectID, object []byte, from *state.Provenance) error {
	in.Fence.Prepare()
	// A slow put is hedged with a second one under the same name.
	_, err := in.uploads.Do(ctx, int64(len(object)), func(ctx context.Context) ([]byte, error) {
		return object, in.Bucket.Put(ctx, extent.PackName(id), object)
	})
	if err == nil {
		err = in.Fence.Confirm(ctx)
	}
	if err == nil && from != nil {
		in.Journal.InBucket().Raise(from.Carried.End())
	}
	return err
}

// castDoubt tells the bucket, before a flush is committed, that its batches will not simply follow those of
// the flushes before it. Recovery would otherwise work out wrong offsets for them.
func (in *Intake) castDoubt(on state.ObjectID) error {
	if in.doubted.Session == on.Session && in.doubted.Counter > on.Counter {
		return nil
	}
	ctx, cancel := context.WithTimeout(in.ctx, doubtTimeout)
	defer cancel()
	id, finish, err := in.Journal.NewObject(ctx, state.Intake)
	if err != nil {
		return err
	}
	defer finish()
	from := in.Journal.Provenance(ctx, id)
	if from == nil {
		return nil
	}
	from.Doubt = true
	object, _ := segment.Encode(segment.Directory{WrittenMs: in.Now().UnixMilli(), Provenance: from.Encode()}, nil)
	if err := in.store(ctx, id, object, from); err != nil {
		return fmt.Errorf("noting in the bucket that an earlier flush failed: %w", err)
	}
	in.doubted = id
	return nil
}
