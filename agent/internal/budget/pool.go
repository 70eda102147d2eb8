package budget

import (
	"math/bits"
	"sync"
)

const (
	// minPooledBytes is the size below which the allocator is as quick as a pool.
	minPooledBytes = 4 << 10
	// stepsPerDoubling keeps what a buffer wastes under a quarter of its size.
	stepsPerDoubling = 4
)

var pools [64 * stepsPerDoubling]sync.Pool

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
	pool, capacity := class(n)
	if kept, ok := pool.Get().(*[]byte); ok {
		return (*kept)[:0]
	}
	return make([]byte, 0, capacity)
}

// Recycle takes back a buffer that nothing refers to any more.
func Recycle(buffer []byte) {
	if cap(buffer) < minPooledBytes {
		return
	}
	if pool, capacity := class(cap(buffer)); capacity == cap(buffer) {
		pool.Put(&buffer)
	}
}
