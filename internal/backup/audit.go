package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	// backupsPerAudit is how many intervals pass between two checks of the chain: a minute, for an agent.
	backupsPerAudit = 20
	// auditsPerRereading is how many pass before objects that have been found sound are read again.
	auditsPerRereading = 60
)

// ErrBroken means that recovery could not load the backup as it is.
var ErrBroken = errors.New("the backup is broken")

// audit is what is known of the chain's soundness.
type audit struct {
	// done is set once this agent has checked the chain that it now writes.
	done atomic.Bool
	// brokenThrough, unless it is zero, is a number up to which no checkpoint starts a chain that can be trusted.
	brokenThrough atomic.Uint64
	breaks        atomic.Int64

	// The rest belongs to the caller of Audit. sound holds objects as they were listed when they were read.
	lastMs int64
	count  int
	sound  map[objectstore.Object]bool
}

func (a *audit) breakAt(number uint64) {
	if number = max(number, 1); a.brokenThrough.Swap(number) == 0 {
		a.breaks.Add(1)
	}
}

// Breaks counts the times that this agent has found the chain broken.
func (w *Writer) Breaks() int64 { return w.audit.breaks.Load() }

// Audit checks the chain if that is due, as it is when an agent has just taken the backup over. If it is
// broken, the next Write starts a new one, and until then Through lets nothing be deleted.
func (w *Writer) Audit(ctx context.Context) error {
	a := &w.audit
	if waited := w.nowMs() - a.lastMs; a.done.Load() && waited >= 0 && waited < backupsPerAudit*w.interval.Milliseconds() {
		return nil
	}
	if a.count++; a.count%auditsPerRereading == 0 {
		a.sound = nil
	}
	written := w.through.Load()
	tip, err := readTip(ctx, w.bucket)
	if err != nil {
		return err
	}
	if err = a.check(ctx, w.bucket, tip); err == nil && tip.Count < written {
		err = fmt.Errorf("%w: it ends at entry %d, and had %d", ErrBroken, tip.Count, written)
	}
	if errors.Is(err, ErrBroken) {
		if now, again := readTip(ctx, w.bucket); again != nil || now.Checkpoint != tip.Checkpoint {
			return again // a new chain has begun, and this one is being trimmed
		}
		a.breakAt(max(tip.number, w.lastNumber.Load()))
		err = fmt.Errorf("%w: a new one is begun, and nothing is deleted until it stands: find out who changed the bucket", err)
	} else if err != nil {
		return err
	}
	a.lastMs = w.nowMs()
	a.done.Store(true)
	return err
}

// check reads what it has not found sound before.
func (a *audit) check(ctx context.Context, bucket objectstore.Bucket, tip chainTip) error {
	if err := tip.flaw(); err != nil {
		return err
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(objectsAtOnce)
	for _, object := range slices.DeleteFunc(slices.Clone(tip.objects), func(o objectstore.Object) bool { return a.sound[o] }) {
		reads.Go(func() error {
			data, err := bucket.Get(ctx, object.Name, 0, objectstore.ToEnd)
			if err == nil {
				_, _, err = unwrap(data)
			}
			if errors.Is(err, state.ErrDamaged) || errors.Is(err, objectstore.ErrNotFound) {
				return fmt.Errorf("%w: %s: %w", ErrBroken, object.Name, err)
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	a.sound = map[objectstore.Object]bool{}
	for _, object := range tip.objects {
		a.sound[object] = true
	}
	return nil
}
