package metadata

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/wait"
)

// barrierTimeout bounds a barrier. It outlasts an etcd election.
const barrierTimeout = 5 * time.Second

// ErrUnavailable means that etcd did not answer in time.
var ErrUnavailable = errors.New("etcd is not available")

// barriers lets callers share a read of head, but only one that begins after they ask.
type barriers struct {
	mu     sync.Mutex
	next   *headRead
	wanted chan struct{}
}

type headRead struct {
	done  chan struct{}
	count uint64
	err   error
}

func (b *barriers) join() *headRead {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = &headRead{done: make(chan struct{})}
		signal(b.wanted)
	}
	return b.next
}

func (b *barriers) begin() *headRead {
	b.mu.Lock()
	defer b.mu.Unlock()
	read := b.next
	b.next = nil
	return read
}

func (j *Journal) serveBarriers() {
	for {
		select {
		case <-j.barriers.wanted:
		case <-j.ctx.Done():
			return
		}
		read := j.barriers.begin()
		t, err := j.readTop()
		read.count, read.err = t.count, err
		close(read.done)
		if err != nil {
			wait.For(j.ctx, retryPause)
		}
	}
}

// Barrier returns once every entry that was appended before the call, by any agent, has been applied
// here. Take one before any answer that would do harm if it were stale.
func (j *Journal) Barrier(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, barrierTimeout)
	defer cancel()
	read := j.barriers.join()
	for {
		if err := j.await(ctx, read.done); err != nil {
			return err
		}
		if read.err == nil {
			break
		}
		read = j.barriers.join()
	}
	return j.until(ctx, &j.advanced, func() bool { return j.Count() >= read.count })
}
