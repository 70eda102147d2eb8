package budget

import (
	"math/bits"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"weak"
)

const (
	// minPooledBytes is the size below which the allocator is as quick as a pool.
	minPooledBytes = 4 << 10
	// stepsPerDoubling keeps what a buffer wastes under a quarter of its size.
	stepsPerDoubling = 4
	// maxPooledBytes is the size above which a sync.Pool would keep too much: one for each core, through two collections.
	maxPooledBytes = 16 << 20
	// collectFirstBytes is the size above which a new buffer, on top of garbage, would overshoot the memory limit.
	collectFirstBytes = 32 << 20
)

var (
	pools [64 * stepsPerDoubling]sync.Pool
	// huge is a buffer that is too large for those. It goes to the next in line, or else with the next garbage collection.
	huge atomic.Pointer[weak.Pointer[[]byte]]
)

// class returns the pool for n bytes, and the capacity of its buffers.
func class(n int) (pool *sync.Pool, capacity int) {
	power := bits.Len(uint(n-1)) - 1
	step := 1 << power / stepsPerDoubling
	steps := (n - 1 - 1<<power) / step
	return &pools[power*stepsPerDoubling+steps], 1<<power + (steps+1)*step
}

// Buffer returns an empty buffer with room for n bytes, reusing one that was given to Recycle.
func Buffer(n int) []byte {
	if n < minPooledBytes {
		return make([]byte, 0, n)
	}
	if n > maxPooledBytes {
		return hugeBuffer(n)
	}
	pool, capacity := class(n)
	if kept, ok := pool.Get().(*[]byte); ok {
		return (*kept)[:0]
	}
	return make([]byte, 0, capacity)
}

func hugeBuffer(n int) []byte {
	if last := huge.Swap(nil); last != nil {
		if kept := last.Value(); kept != nil && cap(*kept) >= n && cap(*kept)-n <= n/stepsPerDoubling {
			return (*kept)[:0]
		}
	}
	if n > collectFirstBytes {
		debug.FreeOSMemory()
	}
	return make([]byte, 0, n)
}

// Recycle takes back a buffer that nothing refers to any more.
func Recycle(buffer []byte) {
	if cap(buffer) < minPooledBytes {
		return
	}
	if cap(buffer) > maxPooledBytes {
		huge.Store(new(weak.Make(&buffer)))
	} else if pool, capacity := class(cap(buffer)); capacity == cap(buffer) {
		pool.Put(&buffer)
	}
}
