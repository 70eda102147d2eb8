package sdk

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// deadlineStep is how much later than delivery.timeout.ms a record may be given up.
const deadlineStep = 250 * time.Millisecond

// deadlines hands out the contexts that enforce delivery.timeout.ms. franz-go's
// own time-out counts from a record's timestamp, and so fails every old record at
// once. Records sent close together share a context, since a timer each costs too much.
type deadlines struct {
	latest atomic.Pointer[deadline]

	mu      sync.Mutex
	running []*deadline // oldest first
}

type deadline struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	made   time.Time
}

func (d *deadlines) next(timeout time.Duration) context.Context {
	if latest := d.latest.Load(); latest != nil && time.Since(latest.made) <= deadlineStep {
		return latest.ctx
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.running) > 0 && d.running[0].ctx.Err() != nil {
		d.running = d.running[1:]
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	latest := &deadline{ctx, cancel, time.AfterFunc(timeout+deadlineStep, func() { cancel(context.DeadlineExceeded) }), time.Now()}
	d.running = append(d.running, latest)
	d.latest.Store(latest)
	return ctx
}

// expire gives up every record sent so far.
func (d *deadlines) expire(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.latest.Store(nil)
	for _, running := range d.running {
		running.timer.Stop()
		running.cancel(cause)
	}
	d.running = nil
}
