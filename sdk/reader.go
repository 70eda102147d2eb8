package sdk

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// pollTick is how often a waiting poll looks up to commit and to find new partitions.
	pollTick = 500 * time.Millisecond
	// hurryTime is how long pending records are handed out without a look at the clock, which costs more than a record.
	hurryTime = 5 * time.Millisecond
)

// reader is the untyped half of a consumer. It outlives its sessions: a member
// that overruns max.poll.interval.ms ends one, and its next poll begins another.
type reader struct {
	cfg     *config
	closing context.Context
	shut    context.CancelFunc

	reading sync.Mutex // held by the poll in progress
	opening sync.Mutex // held while a session is begun

	mu         sync.Mutex // guards the rest, and the sessions' partitions
	session    *session
	closed     bool
	stopping   bool
	pool       *pool // the workers of the running loop, if any
	round      int   // rises whenever the program asks for more, or commits
	paused     map[TopicPartition]bool
	autoCommit bool
	guarantee  guarantee
	interrupt  context.CancelFunc // wakes the poll that is waiting
	changed    bool               // something happened that a poll must see before it waits
	hurried    atomic.Bool        // a poll has looked at everything within hurryTime
	calmDown   *time.Timer
	watchdog   *time.Timer
	idleSince  time.Time // zero during a poll
}

// guarantee is how a named handler changes the way that a reader keeps its place.
type guarantee struct {
	anchored    bool         // save where a partition starts before handing out any of it
	store       *OffsetStore // if set, the only source of positions
	interleaved bool         // mix the partitions of a whole fetch
}

func newReader(cfg *config) *reader {
	r := &reader{cfg: cfg, paused: map[TopicPartition]bool{}, autoCommit: cfg.autoCommit}
	r.closing, r.shut = context.WithCancel(context.Background())
	r.calmDown = time.AfterFunc(0, func() { r.hurried.Store(false) })
	return r
}

// next returns a session with pending records, of which the first is not a transaction marker.
func (r *reader) next(ctx context.Context) (*session, error) {
	if s := r.nextAtHand(); s != nil && ctx.Err() == nil {
		return s, nil
	}
	r.reading.Lock()
	defer r.reading.Unlock()
	r.stopWatchdog()
	defer r.startWatchdog()

	for {
		if err := ctx.Err(); err != nil {
			return nil, wrap("poll", err)
		}
		if r.isStopping() {
			return nil, ErrClosed
		}
		s, err := r.open(ctx)
		if err != nil {
			return nil, err
		}
		if err := s.prepare(ctx); err != nil {
			return nil, err
		}
		if len(s.pending) > 0 {
			r.hurried.Store(true)
			r.calmDown.Reset(hurryTime)
			return s, nil
		}
		if s.topics.isOutdated() {
			r.retire(ctx, s)
		} else if err := s.fetch(ctx); err != nil {
			return nil, err
		}
	}
}

// nextAtHand is all of next when nothing is due, which keeps reading one record at a time cheap.
func (r *reader) nextAtHand() *session {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.round++
	s := r.session
	if s == nil || s.expired || !r.hurried.Load() || r.changed || r.stopping || r.closed || s.skipNext || len(s.pending) == 0 || len(s.failures) > 0 {
		return nil
	}
	return s
}

// open returns the current session, and begins one if there is none.
func (r *reader) open(ctx context.Context) (*session, error) {
	r.opening.Lock()
	defer r.opening.Unlock()
	r.mu.Lock()
	s, closed := r.session, r.closed
	expired := s != nil && s.expired
	r.mu.Unlock()
	switch {
	case closed:
		return nil, ErrClosed
	case expired:
		s.reportLost()
	case s != nil:
		return s, nil
	}
	return r.beginSession(ctx, s)
}

// inspect returns the session without joining a group, since a member that does not poll holds the others up.
func (r *reader) inspect(ctx context.Context) (*session, error) {
	if r.cfg.group == "" {
		return r.open(ctx)
	}
	s, err := r.committer()
	if s == nil && err == nil {
		err = r.notJoined()
	}
	return s, err
}

func (r *reader) notJoined() error {
	return failure("group "+r.cfg.group, ErrRebalanced, "the consumer holds no partitions until it polls")
}

// committer returns the session to commit through, or nil if there is nothing to commit.
func (r *reader) committer() (*session, error) {
	if r.cfg.group == "" {
		return nil, configError("committing needs a group.id")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch s := r.session; {
	case r.closed && (s == nil || s.expired):
		return nil, ErrClosed
	case s != nil && s.expired:
		return nil, r.overrun()
	default:
		return s, nil
	}
}

func (r *reader) overrun() error {
	return failure("group "+r.cfg.group, ErrRebalanced,
		"the consumer left after %v without a poll: raise max.poll.interval.ms or lower max.poll.records", r.cfg.maxPollInterval)
}

func (r *reader) logCommit(err error) {
	if err != nil {
		r.cfg.logger.Warn("offsets were not committed", "group", r.cfg.group, "err", err)
	}
}

// wake makes a waiting poll look at the state again. The caller holds mu.
func (r *reader) wake() {
	r.changed = true
	if r.interrupt != nil {
		r.interrupt()
	}
}

// untilWoken returns a context that ends when the reader is woken, or after a tick.
func (r *reader) untilWoken(ctx context.Context) (context.Context, context.CancelFunc) {
	waiting, cancel := context.WithTimeout(ctx, pollTick)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interrupt = cancel
	if r.changed {
		cancel()
	}
	return waiting, cancel
}

func (r *reader) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopping = true
	r.wake()
}

func (r *reader) isStopping() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stopping
}

// shouldYield tells a loop in the middle of a batch to poll again. Asking shows that it is alive, as a poll does.
func (r *reader) shouldYield() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idleSince = time.Now()
	return r.stopping || r.closed || r.session.expired || r.session.rebalanceWaits
}

func (r *reader) abandonSession() {
	r.mu.Lock()
	s := r.session
	r.mu.Unlock()
	if s != nil {
		s.abandon()
	}
}

func (r *reader) setPaused(partitions []TopicPartition, paused bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, tp := range partitions {
		if paused {
			r.paused[tp] = true
		} else {
			delete(r.paused, tp)
		}
	}
	r.wake()
}

func (r *reader) stopWatchdog() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idleSince = time.Time{}
}

func (r *reader) startWatchdog() {
	if r.cfg.group == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idleSince = time.Now()
	if r.watchdog == nil && !r.closed {
		r.watchdog = time.AfterFunc(r.cfg.maxPollInterval, r.checkPollInterval)
	}
}

// checkPollInterval leaves the group if the application has not polled for max.poll.interval.ms.
func (r *reader) checkPollInterval() {
	r.mu.Lock()
	r.watchdog = nil
	s := r.session
	if r.closed || r.idleSince.IsZero() || s == nil || s.expired {
		r.mu.Unlock()
		return
	}
	if left := r.cfg.maxPollInterval - time.Since(r.idleSince); left > 0 {
		r.watchdog = time.AfterFunc(left, r.checkPollInterval)
		r.mu.Unlock()
		return
	}
	s.expired = true
	r.mu.Unlock()
	r.cfg.logger.Warn("leaving the group", "err", r.overrun())
	s.end()
}

func (r *reader) close() error {
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return nil
	}
	r.closed = true
	r.shut()
	if r.watchdog != nil {
		r.watchdog.Stop()
	}
	r.wake()
	r.mu.Unlock()

	r.reading.Lock()
	defer r.reading.Unlock()
	r.opening.Lock()
	defer r.opening.Unlock()
	r.mu.Lock()
	s := r.session
	expired := s != nil && s.expired
	r.mu.Unlock()

	var err error
	if expired {
		s.reportLost()
	} else if s != nil {
		if r.cfg.group != "" {
			// Before leaving, while the rebalance is still held back and a failure can be returned.
			err = s.release(sortedPartitions(s.held()))
		}
		s.abandon()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.session = nil
	if errors.Is(err, ErrClosed) {
		return nil
	}
	return err
}
