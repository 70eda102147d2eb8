package sdk

import (
	"context"
	"errors"
	"iter"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Consumer reads records with keys of type K and values of type V. One goroutine
// at a time may read from it; its other methods are safe from any.
//
// As in Kafka's Java client, a group's partitions move only between polls, so
// records in hand always belong to this member.
type Consumer[K, V any] struct {
	keys   Serializer[K]
	values Serializer[V]
	r      *reader
}

// NewConsumer checks the options and returns a consumer, which connects and joins
// its group on first use. It needs [Topics] or [Partitions].
func NewConsumer[K, V any](keys Serializer[K], values Serializer[V], options ...Option) (*Consumer[K, V], error) {
	cfg, err := newConfig(options)
	if err != nil {
		return nil, err
	}
	if err := cfg.checkConsumer(); err != nil {
		return nil, err
	}
	return &Consumer[K, V]{keys: keys, values: values, r: newReader(cfg)}, nil
}

// Poll waits for records and returns up to max.poll.records of them, or an error,
// never both. [Consumer.Commit] then covers them. An automatic commit, also that of
// Close, does so only once Poll has been called again.
//
// A record that does not decode is returned by itself as a [*DecodeError], and
// the next Poll moves past it.
func (c *Consumer[K, V]) Poll(ctx context.Context) ([]Record[K, V], error) {
	return c.poll(ctx, c.r.cfg.maxPollRecords, nil)
}

// Records polls for one record at a time. Leaving the loop loses none: an automatic
// commit covers a record only once the loop has gone on to the next. It ends when ctx
// does, on Stop or Close, or at the end that [UntilEnd] sets. It goes on after a
// [*DecodeError] or a retriable error if the loop does; any other error is its last.
func (c *Consumer[K, V]) Records(ctx context.Context) iter.Seq2[Record[K, V], error] {
	return func(yield func(Record[K, V], error) bool) {
		for reused := make([]Record[K, V], 1); ; {
			records, err := c.poll(ctx, 1, reused)
			if err == nil {
				if !yield(records[0], nil) {
					return
				}
			} else if stopped(ctx, err) || !yield(Record[K, V]{}, err) || !isAny(err, ErrSerialization, ErrRetriable) {
				return
			} else if errors.Is(err, ErrRetriable) {
				sleep(ctx, c.r.cfg.retryBackoff) // a refused connection fails at once
			}
		}
	}
}

// stopped tells the ordinary ends of reading from failures.
func stopped(ctx context.Context, err error) bool {
	return isAny(err, ErrEnd, ErrClosed) || ctx.Err() != nil && errors.Is(err, ctx.Err())
}

func (c *Consumer[K, V]) poll(ctx context.Context, limit int, reused []Record[K, V]) ([]Record[K, V], error) {
	if cfg := c.r.cfg; cfg.workers > 1 || cfg.rescues() {
		return nil, configError("Workers, RetryHandler and DeadLetters need a handler: use a guarantee such as AtLeastOnce")
	}
	b, err := c.peek(ctx, limit, reused)
	if err != nil {
		return nil, err
	}
	b.session.handOut(len(b.records))
	return b.records, nil
}

// Commit saves the group's position after the records handed out so far, and waits for
// the broker. Within a guarantee loop it covers those that are finished.
func (c *Consumer[K, V]) Commit(ctx context.Context) error {
	s, err := c.r.committer()
	if s == nil {
		return err
	}
	return s.commit(ctx, s.settle())
}

// CommitOffsets saves the offsets at which the group goes on in some partitions: each is that
// of the last finished record, plus one. It does not move the consumer. It needs
// enable.auto.commit off, since an automatic commit would overwrite them.
func (c *Consumer[K, V]) CommitOffsets(ctx context.Context, next map[TopicPartition]int64) error {
	s, err := c.r.committer()
	switch {
	case err != nil || len(next) == 0:
		return err
	case s == nil:
		return c.r.notJoined()
	case s.autoCommits():
		return configError("an automatic commit would overwrite chosen offsets: give the option AutoCommit(false)")
	}
	offsets := map[TopicPartition]kgo.EpochOffset{}
	for tp, offset := range next {
		if offset < 0 {
			return configError("the offset for %s is negative", tp.label())
		}
		offsets[tp] = offsetOnly(offset)
	}
	return s.commit(ctx, offsets)
}

// CommitAsync is Commit without the wait. Commits take effect in order. done may
// be nil; it must not call the consumer.
func (c *Consumer[K, V]) CommitAsync(done func(error)) {
	if done == nil {
		done = c.r.logCommit
	}
	if s, err := c.r.committer(); s == nil {
		done(err)
	} else {
		s.commitAsync(s.settle(), done)
	}
}

// Seek moves to a position in the given partitions, or in all that the consumer
// holds if none is given. In a group it holds none until it has polled: seek
// from [OnAssigned], or use [StartAt].
func (c *Consumer[K, V]) Seek(ctx context.Context, to Position, partitions ...TopicPartition) error {
	s, err := c.r.inspect(ctx)
	if err != nil {
		return err
	}
	return s.seek(ctx, to, partitions)
}

// Pause stops reading the given partitions until Resume, also across rebalances.
// Keep polling meanwhile, or the consumer leaves its group.
func (c *Consumer[K, V]) Pause(partitions ...TopicPartition) { c.r.setPaused(partitions, true) }

// Resume undoes Pause.
func (c *Consumer[K, V]) Resume(partitions ...TopicPartition) { c.r.setPaused(partitions, false) }

// Assigned returns the partitions that the consumer holds, in order.
func (c *Consumer[K, V]) Assigned() []TopicPartition {
	c.r.mu.Lock()
	defer c.r.mu.Unlock()
	if c.r.session == nil || c.r.session.expired {
		return nil
	}
	return sortedPartitions(c.r.session.partitions)
}

// Lag returns how many offsets each partition's end lies beyond the consumer's position.
func (c *Consumer[K, V]) Lag(ctx context.Context) (map[TopicPartition]int64, error) {
	s, err := c.r.inspect(ctx)
	if err != nil {
		return nil, err
	}
	positions := s.positions()
	lag, err := c.r.cfg.resolve(ctx, s.client, Latest(), sortedPartitions(positions))
	if err != nil {
		return nil, err
	}
	for tp, end := range lag {
		lag[tp] = max(end-positions[tp].Offset, 0)
	}
	return lag, nil
}

// Stop asks for a graceful end, and does not wait for it. A guarantee loop finishes the
// records in hand, commits, closes the consumer and returns. Records ends, and Poll returns
// [ErrClosed]; after those, call Close. To stop at once, cancel the loop's context.
func (c *Consumer[K, V]) Stop() { c.r.stop() }

// Close makes a last automatic commit, if enable.auto.commit is on, leaves the group and
// releases the consumer. A Poll that is waiting returns [ErrClosed], and workers are cancelled.
func (c *Consumer[K, V]) Close() error { return c.r.close() }
