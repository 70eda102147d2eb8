package sdk

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// Handler processes one record.
type Handler[K, V any] func(ctx context.Context, record Record[K, V]) error

// AtLeastOnce hands each record to handle, and commits it only after handle has
// returned nil: every auto.commit.interval.ms, on a rebalance, and on returning.
// After a crash some records come again, and none is lost. It needs a [Group].
//
// Like all the named guarantees it overrides enable.auto.commit, and returns nil
// when ctx ends, on Close, or at the end that [UntilEnd] sets. It returns the first
// error of handle, and leaves that record next in line.
func (c *Consumer[K, V]) AtLeastOnce(ctx context.Context, handle Handler[K, V]) error {
	if err := c.r.adopt(guarantee{anchored: true}, true); err != nil {
		return err
	}
	err := c.run(ctx, 1, func(b batch[K, V]) error {
		if err := handle(ctx, b.records[0]); err != nil {
			return err
		}
		b.session.advance(1)
		return nil
	})
	return errors.Join(err, c.commitOnReturn(ctx))
}

// AtMostOnce commits up to max.poll.records records, and only then hands each to
// handle. A crash loses the rest of that batch, and nothing comes twice. An error
// from handle is returned, and costs only that record. It needs a [Group].
func (c *Consumer[K, V]) AtMostOnce(ctx context.Context, handle Handler[K, V]) error {
	if err := c.r.adopt(guarantee{}, false); err != nil {
		return err
	}
	err := c.run(ctx, c.r.cfg.maxPollRecords, func(b batch[K, V]) error {
		if err := b.session.commit(ctx, b.session.after(len(b.records))); errors.Is(err, ErrRebalanced) {
			b.session.abandon()
			return nil
		} else if err != nil {
			return err
		}
		for _, record := range b.records {
			if err := ctx.Err(); err != nil {
				return err
			}
			b.session.advance(1)
			if err := handle(ctx, record); err != nil {
				return err
			}
		}
		return nil
	})
	// This gives back the records that were committed and never handed out.
	return errors.Join(err, c.commitOnReturn(ctx))
}

// ExactlyOnce runs a consume-transform-produce loop. For each batch of up to
// max.poll.records, what transform sends and the consumer's offsets are committed
// in one transaction, so readers with [ReadCommitted] see each output once.
// transform itself may see a record again, and should have no other effects.
//
// The consumer needs a [Group], and reads only committed records. The producer
// needs a [TransactionalID] that no other running instance has. An error aborts
// the batch, is returned, and leaves the batch next in line.
func ExactlyOnce[K, V, OutK, OutV any](ctx context.Context, from *Consumer[K, V], to *Producer[OutK, OutV],
	transform func(ctx context.Context, record Record[K, V], tx *Tx[OutK, OutV]) error,
) error {
	if err := errors.Join(to.checkTransactional(), from.r.readCommitted()); err != nil {
		return err
	}
	if err := from.r.adopt(guarantee{anchored: true}, false); err != nil {
		return err
	}
	// An empty transaction aborts what a crashed predecessor left open, which would hold up our offsets.
	if err := to.Transact(ctx, func(*Tx[OutK, OutV]) error { return nil }); err != nil {
		return unlessCancelled(ctx, err)
	}
	return from.run(ctx, from.r.cfg.maxPollRecords, func(b batch[K, V]) error {
		s, offsets := b.session, b.session.after(len(b.records))
		member, generation := s.client.GroupMetadata()
		err := to.transact(ctx, func(tx *Tx[OutK, OutV]) error {
			for _, record := range b.records {
				if err := transform(ctx, record, tx); err != nil {
					return err
				}
			}
			return nil
		}, func(wrote bool) error {
			if !wrote { // the offsets alone are atomic without a transaction
				return s.commit(ctx, offsets)
			}
			if _, err := from.r.committer(); err != nil {
				return err
			}
			return to.sender.sendOffsets(ctx, membership{from.r.cfg.group, member, generation}, offsets)
		})
		switch {
		case err == nil:
			s.advance(len(b.records))
		case errors.Is(err, ErrMaybeWritten):
			// Only the group's offsets can tell whether the batch is done.
			s.abandon()
		case errors.Is(err, ErrRebalanced):
			s.abandon()
			return nil
		}
		return err
	})
}

// ExactlyOnceSQL hands each record to handle within a database transaction, which
// also saves the offset in store. So the work of each record is committed once,
// provided that handle does it all through tx. A transaction covers up to
// max.poll.records; an error rolls it back, is returned, and leaves the batch next in line.
//
// The consumer resumes from the store alone, and reads only committed records. A
// group is optional: it shares the partitions out, and gets a copy of the offsets to show lag.
func (c *Consumer[K, V]) ExactlyOnceSQL(ctx context.Context, store *OffsetStore,
	handle func(ctx context.Context, tx *sql.Tx, record Record[K, V]) error,
) error {
	if err := c.r.readCommitted(); err != nil {
		return err
	}
	if err := c.r.adopt(guarantee{anchored: true, store: store}, true); err != nil {
		return err
	}
	return c.run(ctx, c.r.cfg.maxPollRecords, func(b batch[K, V]) error {
		err := store.transact(ctx, b.session.after(len(b.records)), func(tx *sql.Tx, done map[TopicPartition]int64) error {
			for _, record := range b.records {
				if record.Offset <= done[TopicPartition{record.Topic, record.Partition}] {
					continue
				}
				if err := handle(ctx, tx, record); err != nil {
					return err
				}
			}
			return nil
		})
		if err == nil {
			b.session.advance(len(b.records))
		} else if ctx.Err() != nil && errors.Is(err, sql.ErrTxDone) { // database/sql rolls back when ctx ends
			return ctx.Err()
		}
		return err
	})
}

// run is the loop of every guarantee. It waits out what may pass by itself.
func (c *Consumer[K, V]) run(ctx context.Context, limit int, process func(batch[K, V]) error) error {
	for connected := false; ; {
		b, err := c.peek(ctx, limit)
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
			time.Sleep(retryBackoff)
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
