// Package budget bounds the bytes that many goroutines hold at once.
package budget

import (
	"context"
	"sync"
	"sync/atomic"
)

// smallBytes is the most that may be taken from a reserve at once.
const smallBytes = 256 << 10

// Budget hands out bytes, first to the parties that hold least.
type Budget struct {
	free *queue
	used atomic.Int64
	// large, if there is a reserve, is the rest. What is not small passes it first.
	large     *queue
	largeSize int64

	mu      sync.Mutex
	waiting int
	wanted  context.Context
	want    context.CancelFunc
}

// New returns a budget of size bytes.
func New(size int64) *Budget { return NewWithReserve(size, 0) }

// NewWithReserve keeps a part of the budget for small amounts, so that those do not queue behind large ones.
func NewWithReserve(size, reserve int64) *Budget {
	b := &Budget{free: newQueue(size), largeSize: size - reserve}
	if reserve > 0 {
		b.large = newQueue(b.largeSize)
	}
	b.wanted, b.want = context.WithCancel(context.Background())
	return b
}

// Take waits for n bytes, or for all that it could ever get if n is more. Call release once, unless err is set.
func (b *Budget) Take(ctx context.Context, n int64) (release func(), err error) {
	if n <= 0 {
		return func() {}, nil
	}
	party, large := PartyOf(ctx), b.large != nil && n > smallBytes
	if n = min(n, b.largeSize); large {
		if err := b.acquire(ctx, b.large, party, n); err != nil {
			return nil, err
		}
	}
	leave := func() {
		if large {
			b.large.release(party, n)
		}
	}
	if err := b.acquire(ctx, b.free, party, n); err != nil {
		leave()
		return nil, err
	}
	b.used.Add(n)
	return func() {
		b.used.Add(-n)
		b.free.release(party, n)
		leave()
	}, nil
}

func (b *Budget) acquire(ctx context.Context, from *queue, party *Party, n int64) error {
	w := from.ask(party, n)
	if w == nil {
		return nil
	}
	b.addWaiting(1)
	defer b.addWaiting(-1)
	return from.await(ctx, w)
}

func (b *Budget) addWaiting(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting += n; b.waiting > 0 {
		b.want()
	} else {
		b.wanted, b.want = context.WithCancel(context.Background())
	}
}

// Used is the number of bytes that are taken.
func (b *Budget) Used() int64 { return b.used.Load() }

// Wanted returns a context that ends as soon as anyone waits.
func (b *Budget) Wanted() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.wanted
}

// Contended reports whether anyone is waiting.
func (b *Budget) Contended() bool { return b.Wanted().Err() != nil }
