package sdk

import (
	"context"
	"sync"
	"sync/atomic"
)

// stranded holds the records that failed because their topic was deleted. franz-go never
// takes up a topic that is made again, so they are sent once more through a new client.
type stranded struct {
	waiting atomic.Bool // resent is not nil

	mu      sync.Mutex
	records []outgoing
	resent  chan struct{} // not nil from the first record until all have been sent again
}

// strand runs among franz-go's callbacks, which keep each partition's order and must not wait.
func (s *sender) strand(o outgoing) {
	s.stranded.mu.Lock()
	defer s.stranded.mu.Unlock()
	s.stranded.records = append(s.stranded.records, o)
	if s.stranded.resent == nil {
		s.stranded.resent = make(chan struct{})
		s.stranded.waiting.Store(true)
		go s.resend()
	}
}

func (s *sender) resend() {
	// New sends wait, and the old client finishes, so that nothing overtakes.
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.client.Flush(s.abandoned) // delivery.timeout.ms bounds it
	err := s.abandoned.Err()
	if err == nil {
		s.cfg.logger.Warn("a topic was deleted: sending its queued records again")
		err = s.renewClient(s.batchLimit)
	} else {
		err = ErrClosed
	}

	s.stranded.mu.Lock()
	records, resent := s.stranded.records, s.stranded.resent
	s.stranded.records, s.stranded.resent = nil, nil
	s.stranded.waiting.Store(false)
	s.stranded.mu.Unlock()
	defer close(resent)
	for _, o := range records {
		o.record.Partition, o.again = o.wanted, true
		if err != nil {
			s.finish(o, wrap("send to "+o.record.Topic, err))
		} else {
			s.produce(o)
		}
	}
}

// awaitResend reports whether there were stranded records to wait for.
func (s *sender) awaitResend(ctx context.Context) (bool, error) {
	s.stranded.mu.Lock()
	resent := s.stranded.resent
	s.stranded.mu.Unlock()
	if resent == nil {
		return false, nil
	}
	select {
	case <-resent:
		return true, nil
	case <-ctx.Done():
		return true, ctx.Err()
	}
}
