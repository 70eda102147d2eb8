package metadata

import (
	"context"
	"fmt"
	"sync"
)

// signal wakes whoever waits on a channel with room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// announcer wakes all who wait for something to change. The zero one is ready for use.
type announcer struct {
	mu      sync.Mutex
	waiting chan struct{}
}

// next returns a channel that is closed at the next change. Take it before looking.
func (a *announcer) next() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiting == nil {
		a.waiting = make(chan struct{})
	}
	return a.waiting
}

func (a *announcer) announce() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiting != nil {
		close(a.waiting)
		a.waiting = nil
	}
}

// await waits for an event that depends on etcd.
func (j *Journal) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		if j.refused.Load() {
			return fmt.Errorf("%w: %w", ErrUnavailable, ErrEtcdFull)
		}
		return fmt.Errorf("%w: %w", ErrUnavailable, context.Cause(ctx))
	case <-j.ctx.Done():
		return fmt.Errorf("%w: %w", ErrUnavailable, j.Err())
	}
}

// until waits for a condition that can only come true with an announced change.
func (j *Journal) until(ctx context.Context, changes *announcer, reached func() bool) error {
	for {
		changed := changes.next()
		if reached() {
			return nil
		}
		if err := j.await(ctx, changed); err != nil {
			return err
		}
	}
}
