package objectstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/objectstore/internal/wire"
)

const (
	defaultAttempts = 4
	defaultTimeout  = 10 * time.Second
	firstBackoff    = 50 * time.Millisecond
	maxBackoff      = 5 * time.Second
	// throttledAttempts, which span some 16 s, are for a store that asks to slow down while it scales up.
	throttledAttempts = 10
	// completionTimeouts stretches the time-out for completing an upload, which may take S3 minutes.
	completionTimeouts = 60

	// slowestBytesPerSecond stretches an attempt's time-out by the size of its body.
	slowestBytesPerSecond = 1 << 20
	// assumedObjectBytes stands in for the size of an object that is read to its end.
	assumedObjectBytes = 64 << 20
)

// RetryPolicy bounds how long a request is tried. A zero field takes its default.
type RetryPolicy struct {
	Attempts int           // 4 by default, and 10 while the store asks to slow down
	Timeout  time.Duration // for one attempt, plus a second for each MiB; 10 s by default
}

// WithRetries gives each of b's requests a time-out, and repeats with jittered back-off those that may yet succeed.
func WithRetries(b Bucket, policy RetryPolicy) Bucket {
	policy.Timeout = cmp.Or(policy.Timeout, defaultTimeout)
	return retrying{wrapped{b, policy.run}, policy}
}

func (p RetryPolicy) run(ctx context.Context, r *Request, send func(context.Context) error) error {
	size := r.Bytes
	if size == ToEnd {
		size = assumedObjectBytes
	}
	timeout := p.Timeout + time.Duration(size/slowestBytesPerSecond)*time.Second
	for attempt, backoff := 1, firstBackoff; ; attempt, backoff = attempt+1, min(2*backoff, maxBackoff) {
		attemptCtx, cancel := context.WithTimeout(ctx, timeout)
		err := send(attemptCtx)
		cancel()
		if err == nil {
			return nil
		}
		if attempt < p.attempts(err) && !permanent(err) && wait.For(ctx, backoff/2+rand.N(backoff)) {
			continue
		}
		return fmt.Errorf("%s %q: %w", r.Operation, r.Name, err)
	}
}

func (p RetryPolicy) attempts(err error) int {
	if errors.Is(err, wire.ErrThrottled) {
		return cmp.Or(p.Attempts, throttledAttempts)
	}
	return cmp.Or(p.Attempts, defaultAttempts)
}

func permanent(err error) bool {
	for _, sentinel := range []error{ErrNotFound, ErrExists, ErrNoBucket, ErrDenied, ErrRejected} {
		if errors.Is(err, sentinel) {
			return true
		}
	}
	return false
}

type retrying struct {
	wrapped
	policy RetryPolicy
}

func (r retrying) CompleteUpload(ctx context.Context, u Upload, tags []string) error {
	r.policy.Timeout *= completionTimeouts
	return wrapped{r.inner, r.policy.run}.CompleteUpload(ctx, u, tags)
}

// PutIfAbsent must not mistake its own earlier attempt, which landed but reported an error, for a rival.
func (r retrying) PutIfAbsent(ctx context.Context, name string, data []byte) error {
	attempts := 0
	return r.around(ctx, &Request{OpPut, name, int64(len(data))}, func(ctx context.Context) error {
		attempts++
		err := r.inner.PutIfAbsent(ctx, name, data)
		if attempts == 1 || !errors.Is(err, ErrExists) {
			return err
		}
		stored, getErr := r.inner.Get(ctx, name, 0, int64(len(data))+1)
		if getErr != nil || bytes.Equal(stored, data) {
			return getErr
		}
		return err
	})
}
