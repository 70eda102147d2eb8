package sdk

import (
	"context"
	"sync/atomic"
	"time"
)

// deadlineStep is how much later than delivery.timeout.ms a record may be given up.
const deadlineStep = 250 * time.Millisecond

// deadlines hands out the contexts that enforce delivery.timeout.ms. franz-go's
// own time-out counts from a record's timestamp, and so fails every old record at
// once. Records sent close together share a context, since a timer each costs too much.
type deadlines struct{ current atomic.Pointer[deadline] }

type deadline struct {
	ctx    context.Context
	cancel context.CancelFunc // never needed: the timer releases the context
	made   time.Time
}

func (d *deadlines) next(timeout time.Duration) context.Context {
	current := d.current.Load()
	if current == nil || time.Since(current.made) > deadlineStep {
		current = &deadline{made: time.Now()}
		current.ctx, current.cancel = context.WithTimeout(context.Background(), timeout+deadlineStep)
		d.current.Store(current)
	}
	return current.ctx
}
