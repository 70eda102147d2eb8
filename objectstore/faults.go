package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/wait"
)

// ErrInjected is the error of every request that a Faulty bucket spoils.
var ErrInjected = errors.New("injected object store fault")

// Fault says what happens to one request. The zero value lets it through.
type Fault struct {
	Delay       time.Duration // wait before anything else
	Fail        bool          // fail without reaching the store
	LandAndFail bool          // reach the store, then report an error all the same
	CutBody     bool          // break the connection mid-body: a write is lost, a read ends early
}

// Faulty is a Bucket for tests, which counts requests and spoils those that it is told to.
type Faulty struct {
	Bucket

	mu     sync.Mutex
	down   bool
	decide func(Request) Fault
	counts map[Operation]int64
	bytes  map[Operation]int64
}

// NewFaulty wraps b, at first without any faults.
func NewFaulty(b Bucket) *Faulty {
	f := &Faulty{counts: map[Operation]int64{}, bytes: map[Operation]int64{}}
	f.Bucket = wrapped{b, f.run}
	return f
}

// SetDown makes every request fail, or ends that.
func (f *Faulty) SetDown(down bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.down = down
}

// Inject has decide choose the fault of each request from now on; nil ends that. It is called from many
// goroutines, and may block to stall a request.
func (f *Faulty) Inject(decide func(Request) Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.decide = decide
}

// Count returns how many requests of a kind were made, spoilt or not.
func (f *Faulty) Count(op Operation) int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts[op]
}

// Bytes returns how many bytes the requests of a kind have carried to or from the store.
func (f *Faulty) Bytes(op Operation) int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.bytes[op]
}

func (f *Faulty) run(ctx context.Context, r *Request, send func(context.Context) error) error {
	f.mu.Lock()
	f.counts[r.Operation]++
	fault, decide := Fault{Fail: f.down}, f.decide
	f.mu.Unlock()
	if decide != nil && !fault.Fail {
		fault = decide(*r)
	}
	if fault.Delay > 0 {
		if !wait.For(ctx, fault.Delay) {
			return ctx.Err()
		}
	}
	switch {
	case fault.Fail:
		return ErrInjected
	case fault.CutBody:
		return fmt.Errorf("%w: %w", ErrInjected, io.ErrUnexpectedEOF)
	}
	if err := send(ctx); err != nil {
		return err
	}
	f.mu.Lock()
	f.bytes[r.Operation] += r.Bytes
	f.mu.Unlock()
	if fault.LandAndFail {
		return ErrInjected
	}
	return nil
}
