package sdk

import (
	"context"
	"errors"
	"iter"
	"time"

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
// never both. They then count as consumed: a commit covers them.
//
// A record that does not decode is returned by itself as a [*DecodeError], and
// the next Poll moves past it.
func (c *Consumer[K, V]) Poll(ctx context.Context) ([]Record[K, V], error) {
	return c.poll(ctx, c.r.cfg.maxPollRecords)
}

// Records polls for one record at a time, so leaving the loop loses none. It ends
// when ctx does, on Close, or at the end that [UntilEnd] sets. It goes on after a
// [*DecodeError] or a retriable error if the loop does; any other error is its last.
func (c *Consumer[K, V]) Records(ctx context.Context) iter.Seq2[Record[K, V], error] {
	return func(yield func(Record[K, V], error) bool) {
		for {
			records, err := c.poll(ctx, 1)
			if err == nil {
				if !yield(records[0], nil) {
					return
				}
			} else if stopped(ctx, err) || !yield(Record[K, V]{}, err) || !isAny(err, ErrSerialization, ErrRetriable) {
				return
			} else if errors.Is(err, ErrRetriable) {
				time.Sleep(retryBackoff) // a refused connection fails at once
			}
		}
	}
}

// stopped tells the ordinary ends of reading from failures.
func stopped(ctx context.Context, err error) bool {
	return isAny(err, ErrEnd, ErrClosed) || ctx.Err() != nil && errors.Is(err, ctx.Err())
}

func (c *Consumer[K, V]) poll(ctx context.Context, limit int) ([]Record[K, V], error) {
	b, err := c.peek(ctx, limit)
	if err != nil {
		return nil, err
	}
	b.session.advance(len(b.records))
	return b.records, nil
}

// batch is the records next in line, which count as consumed only once the session advances over them.
type batch[K, V any] struct {
	session *session
	records []Record[K, V]
}

func (c *Consumer[K, V]) peek(ctx context.Context, limit int) (batch[K, V], error) {
	for {
		s, raw, err := c.r.next(ctx, limit)
		if err != nil {
			return batch[K, V]{}, err
		}
		records, err := c.decodeLeading(raw, limit)
		if len(records) > 0 {
			return batch[K, V]{s, records}, nil
		}
		undecoded := &DecodeError{Err: err}
		_ = decode(&undecoded.Record, raw[0], Bytes(), Bytes()) // bytes always decode
		if c.r.cfg.onDecodeError == nil {
			s.skipNext = true // asking for more is the caller's consent
			return batch[K, V]{}, undecoded
		}
		if err := c.r.cfg.onDecodeError(undecoded); err != nil {
			return batch[K, V]{}, err
		}
		s.advance(1)
	}
}

// decodeLeading decodes up to the first record that fails.
func (c *Consumer[K, V]) decodeLeading(raw []*kgo.Record, limit int) ([]Record[K, V], error) {
	records := make([]Record[K, V], min(len(raw), limit))
	n := 0
	for _, r := range raw {
		if n == limit {
			break
		}
		if r.Attrs.IsControl() {
			continue
		}
		if err := decode(&records[n], r, c.keys, c.values); err != nil {
			return records[:n], err
		}
		n++
	}
	return records[:n], nil
}

func decode[K, V any](into *Record[K, V], r *kgo.Record, keys Serializer[K], values Serializer[V]) (err error) {
	into.Topic, into.Partition, into.Offset, into.Timestamp = r.Topic, r.Partition, r.Offset, r.Timestamp
	into.NoKey, into.Tombstone = r.Key == nil, r.Value == nil
	for _, header := range r.Headers {
		into.Headers = append(into.Headers, Header(header))
	}
	if !into.NoKey {
		if into.Key, err = keys.Deserialize(r.Topic, r.Key); err != nil {
			return failure("key", ErrSerialization, "%w", err)
		}
	}
	if !into.Tombstone {
		if into.Value, err = values.Deserialize(r.Topic, r.Value); err != nil {
			return failure("value", ErrSerialization, "%w", err)
		}
	}
	return nil
}

// Commit saves the group's position after the records consumed so far, and waits for the broker.
func (c *Consumer[K, V]) Commit(ctx context.Context) error {
	s, err := c.r.committer()
	if s == nil {
		return err
	}
	return s.commit(ctx, s.positions())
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
		s.commitAsync(s.positions(), done)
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

// Close commits, if enable.auto.commit is on, leaves the group and releases the
// consumer. A Poll that is waiting returns [ErrClosed].
func (c *Consumer[K, V]) Close() error { return c.r.close() }
