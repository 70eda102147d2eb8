// Package budget bounds the bytes that many goroutines hold at once.
package budget

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// Budget hands out bytes in the order that they were asked for.
type Budget struct {
	size          int64
	free          *semaphore.Weighted
	used, waiting atomic.Int64
}

// New returns a budget of size bytes.
func New(size int64) *Budget { return &Budget{size: size, free: semaphore.NewWeighted(size)} }

// Take waits for n bytes, or for the whole budget if n is more. Call release once, unless err is set.
func (b *Budget) Take(ctx context.Context, n int64) (release func(), err error) {
	n = min(n, b.size)
	if n == 0 {
		return func() {}, nil
	}
	if !b.free.TryAcquire(n) {
		b.waiting.Add(1)
		defer b.waiting.Add(-1)
		if err := b.free.Acquire(ctx, n); err != nil {
			return nil, err
		}
	}
	b.used.Add(n)
	return func() {
		b.used.Add(-n)
		b.free.Release(n)
	}, nil
}

// Used is the number of bytes that are taken.
func (b *Budget) Used() int64 { return b.used.Load() }

// Contended reports whether anyone is waiting.
func (b *Budget) Contended() bool { return b.waiting.Load() > 0 }
