package sdk

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Handler processes one record.
type Handler[K, V any] func(ctx context.Context, record Record[K, V]) error

// BatchHandler processes up to max.poll.records records, in their order. An error fails them all.
type BatchHandler[K, V any] func(ctx context.Context, records []Record[K, V]) error

// AtLeastOnce hands each record to handle, and commits it only after handle has
// returned nil: every auto.commit.interval.ms, on a rebalance, and on returning.
// After a crash some records come again, and none is lost. It needs a [Group].
//
// Like all the named guarantees it overrides enable.auto.commit, takes [Workers],
// [RetryHandler] and [DeadLetters], and returns nil when ctx ends, on Stop or Close,
// or at the end that [UntilEnd] sets. It returns the first error of handle that
// those options do not deal with, and leaves that record next in line.
func (c *Consumer[K, V]) AtLeastOnce(ctx context.Context, handle Handler[K, V]) error {
	return c.atLeastOnce(ctx, oneRecord, func(ctx context.Context, b batch[K, V]) error {
		return handle(contextOf(ctx, b.raw[0]), b.records[0])
	})
}

// AtLeastOnceBatch is [Consumer.AtLeastOnce] for many records at once: those that have
// arrived, without waiting for more. With [DeadLetters], a batch that fails for the last
// time is tried again in halves, so that only the records at fault are set aside.
func (c *Consumer[K, V]) AtLeastOnceBatch(ctx context.Context, handle BatchHandler[K, V]) error {
	return c.atLeastOnce(ctx, manyRecords, func(ctx context.Context, b batch[K, V]) error {
		return handle(ctx, slices.Clone(b.records)) // a retry needs them as they were
	})
}

func (c *Consumer[K, V]) atLeastOnce(ctx context.Context, size grain, handle func(context.Context, batch[K, V]) error) error {
	return c.r.loop(guarantee{anchored: true}, true, func(box postbox) error {
		err := c.dispatch(ctx, size, func(ctx context.Context, b batch[K, V], yield func() bool) (int, error) {
			return c.r.cfg.deliver(ctx, b.raw, b.undecoded, steps{
				try:   func(from, to int) (int, error) { return to, blame(from, to, handle(ctx, b.slice(from, to))) },
				bury:  func(_ int, letter *kgo.Record) error { return box.post(ctx, letter) },
				yield: yield,
			})
		})
		return errors.Join(err, c.commitOnReturn(ctx))
	})
}

// AtMostOnce commits up to max.poll.records records, and only then hands each to
// handle. A crash loses the rest of that batch, and nothing comes twice. An error
// from handle is returned, and costs only that record. It needs a [Group].
func (c *Consumer[K, V]) AtMostOnce(ctx context.Context, handle Handler[K, V]) error {
	cfg := c.r.cfg
	return c.r.loop(guarantee{interleaved: cfg.workers > 1}, false, func(box postbox) error {
		err := c.run(ctx, cfg.maxPollRecords, nil, func(b batch[K, V]) error {
			if err := b.session.commit(ctx, b.session.after(len(b.raw))); errors.Is(err, ErrRebalanced) {
				b.session.abandon()
				return nil
			} else if err != nil {
				return err
			}
			return c.handleCommitted(ctx, b, box, handle)
		})
		// This gives back the records that were committed and never handed out.
		return errors.Join(err, c.commitOnReturn(ctx))
	})
}

// handleCommitted does not give way to a rebalance, which would lose the rest of the batch.
func (c *Consumer[K, V]) handleCommitted(ctx context.Context, b batch[K, V], box postbox, handle Handler[K, V]) error {
	var (
		mu     sync.Mutex
		begun  int
		failed error
	)
	enough := func() bool {
		mu.Lock()
		defer mu.Unlock()
		return failed != nil || c.r.isStopping()
	}
	_, err := c.r.cfg.spread(ctx, b.raw, enough, func(ctx context.Context, i int) error {
		mu.Lock()
		if i >= begun {
			b.session.advance(i + 1 - begun)
			begun = i + 1
		}
		mu.Unlock()
		_, err := c.r.cfg.deliver(ctx, b.raw[i:i+1], b.undecoded, steps{
			try:   func(int, int) (int, error) { return 1, blame(0, 1, handle(contextOf(ctx, b.raw[i]), b.records[i])) },
			bury:  func(_ int, letter *kgo.Record) error { return box.post(ctx, letter) },
			yield: c.r.isStopping,
		})
		mu.Lock()
		defer mu.Unlock()
		if failed == nil {
			failed = err
		}
		return nil // or the records behind it in its lane would be lost too
	})
	if failed != nil {
		return failed
	}
	return err
}

// loop sets a reader up for a guarantee, and leaves the group if it was Stop that ended body.
func (r *reader) loop(g guarantee, autoCommit bool, body func(postbox) error) error {
	if err := r.adopt(g, autoCommit); err != nil {
		return err
	}
	box, err := r.cfg.openPostbox()
	if err != nil {
		return err
	}
	defer box.close()
	if err = body(box); r.isStopping() {
		return errors.Join(err, r.close())
	}
	return err
}

// run polls for every guarantee. It waits out what may pass by itself.
func (c *Consumer[K, V]) run(ctx context.Context, limit int, reused []Record[K, V], process func(batch[K, V]) error) error {
	for connected := false; ; {
		b, err := c.peek(ctx, limit, reused)
		switch {
		case err == nil:
			connected = true
			if err := process(b); err != nil {
				return unlessCancelled(ctx, err)
			}
		case stopped(ctx, err):
			return nil
		case errors.Is(err, ErrRebalanced) || connected && errors.Is(err, ErrRetriable):
			c.r.cfg.logger.Warn("polling again", "err", err)
			sleep(ctx, c.r.cfg.retryBackoff)
		default:
			return err
		}
	}
}

func unlessCancelled(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

func (c *Consumer[K, V]) commitOnReturn(ctx context.Context) error {
	if err := c.Commit(context.WithoutCancel(ctx)); !isAny(err, ErrClosed, ErrRebalanced) {
		return err
	}
	return nil
}

func (r *reader) adopt(g guarantee, autoCommit bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g.store == nil && r.cfg.group == "" {
		return configError("this guarantee needs a group.id")
	}
	if r.session != nil && g.store != r.guarantee.store {
		return configError("this consumer has already begun from other offsets: use a new one")
	}
	r.guarantee, r.autoCommit, r.changed = g, autoCommit, true
	return nil
}

func (r *reader) readCommitted() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cfg.isolation == ReadCommitted {
		return nil
	}
	if r.cfg.given["isolation.level"] || r.session != nil {
		return configError("exactly-once needs isolation.level=read_committed")
	}
	r.cfg.isolation = ReadCommitted
	return nil
}
