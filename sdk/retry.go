package sdk

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// yieldTick is how often a record that waits for its next attempt looks whether it should give way.
const yieldTick = 50 * time.Millisecond

// RetryPolicy says how often a handler is called for a record that makes it fail.
type RetryPolicy struct {
	// Attempts counts the first call too.
	Attempts int
	// Backoff is the first wait, by default 100 ms. It doubles up to MaxBackoff, by default 10 s or Backoff.
	Backoff, MaxBackoff time.Duration
}

// RetryHandler makes the guarantee loops call a failed handler again, while the records that must
// come after wait. After the last attempt the record goes to [DeadLetters], or else the loop returns the error.
func RetryHandler(policy RetryPolicy) Option {
	policy.Backoff = cmp.Or(policy.Backoff, 100*time.Millisecond)
	policy.MaxBackoff = cmp.Or(policy.MaxBackoff, max(policy.Backoff, 10*time.Second))
	return func(c *config) error {
		if policy.Attempts < 1 || policy.Backoff < 0 || policy.MaxBackoff < policy.Backoff {
			return errors.New("a RetryPolicy needs Attempts of at least 1, and a Backoff from 0 to MaxBackoff")
		}
		c.policy = policy
		return nil
	}
}

// Permanent marks a handler's error as one that another attempt would not cure. It passes nil through.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// setback is a failure that some of the records from:to caused, and not the broker or the database.
type setback struct {
	from, to int
	err      error
	attempts int
}

func (s *setback) Error() string { return s.err.Error() }
func (s *setback) Unwrap() error { return s.err }

// blame passes nil through.
func blame(from, to int, err error) error {
	if err == nil {
		return nil
	}
	return &setback{from: from, to: to, err: err}
}

// steps is how a guarantee does its work. Each call takes effect whole or not at all.
type steps struct {
	// try handles the records from:to, or some leading ones, and returns the index that it reached.
	try func(from, to int) (int, error)
	// bury writes a dead letter in the place of a record's work.
	bury func(index int, letter *kgo.Record) error
	// yield is true when waiting would hold up a rebalance or a stop.
	yield func() bool
}

// deliver takes records through retries and dead letters, and returns how many leading ones it finished.
// A failed step has been rolled back, so the records before the culprit are done again without it, and
// no transaction is open during a wait. Where a whole batch is blamed, halving it finds the culprit.
func (c *config) deliver(ctx context.Context, records []*kgo.Record, undecoded error, do steps) (done int, _ error) {
	var setbacks []setback // the one that comes first is last
	if undecoded != nil {
		setbacks = append(setbacks, setback{0, 1, Permanent(undecoded), 1})
	}
	for first := true; done < len(records) && (first || !do.yield()); first = false {
		for len(setbacks) > 0 && setbacks[len(setbacks)-1].to <= done {
			setbacks = setbacks[:len(setbacks)-1]
		}
		to, attempts := len(records), 0
		if len(setbacks) > 0 {
			switch next := setbacks[len(setbacks)-1]; {
			case next.from > done:
				to = next.from
			case !c.policy.givesUp(next):
				c.logger.Warn("trying a record again", append(about(records[done]), "attempts", next.attempts, "err", next.err)...)
				if !pause(ctx, doubling(c.policy.Backoff, c.policy.MaxBackoff, next.attempts), do.yield) {
					return done, ctx.Err()
				}
				to, attempts = next.to, next.attempts
			case c.deadLetters == "":
				return done, next.err
			case next.to-next.from > 1:
				to, attempts = done+max((next.to-done)/2, 1), next.attempts
			default:
				if err := do.bury(done, c.deadLetter(records[done], next)); err != nil {
					return done, err
				}
				c.logger.Warn("set a record aside", append(about(records[done]), "to", c.deadLetters, "err", next.err)...)
				done++
				continue
			}
		}

		reached, err := do.try(done, to)
		if err == nil {
			done = reached
			continue
		}
		failed, blamed := err.(*setback)
		if !blamed {
			return done, err
		}
		if ctx.Err() != nil || !c.rescues() {
			return done, failed.err
		}
		failed.attempts = attempts + 1
		if last := len(setbacks) - 1; last >= 0 && setbacks[last].from == failed.from && setbacks[last].to == failed.to {
			setbacks = setbacks[:last]
		}
		setbacks = append(setbacks, *failed)
	}
	return done, nil
}

func (c *config) rescues() bool { return c.policy.Attempts > 1 || c.deadLetters != "" }

func (p RetryPolicy) givesUp(s setback) bool {
	_, hopeless := errors.AsType[permanent](s.err)
	return hopeless || s.attempts >= p.Attempts
}

// pause reports whether it waited to the end.
func pause(ctx context.Context, d time.Duration, yield func() bool) bool {
	for end := time.Now().Add(d); sleep(ctx, min(time.Until(end), yieldTick)) && !yield(); {
		if !time.Now().Before(end) {
			return true
		}
	}
	return false
}

func about(record *kgo.Record) []any {
	return []any{"topic", record.Topic, "partition", record.Partition, "offset", record.Offset}
}
