// Package parallel shares work out over a few goroutines.
package parallel

import (
	"sync"
	"sync/atomic"
)

// Each calls do for every i below n, on up to that many workers, and returns when all calls have.
// Worker 0 is the caller's goroutine, so that a single one costs nothing.
func Each(n, workers int, do func(worker, i int)) {
	var next atomic.Int64
	work := func(worker int) {
		for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
			do(worker, int(i))
		}
	}
	var others sync.WaitGroup
	for worker := 1; worker < min(n, workers); worker++ {
		others.Go(func() { work(worker) })
	}
	work(0)
	others.Wait()
}
