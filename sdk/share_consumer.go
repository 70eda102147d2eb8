package sdk

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ShareConsumer takes records from a topic as from a work queue. Many members of its share group read the
// same partition, each record goes to one of them at a time, and there is no order. A record that is not accepted
// comes again, up to the group's limit, so handling it must be safe to repeat.
//
// One goroutine at a time may poll. The other methods, and those of a [Delivery], are safe from any.
type ShareConsumer[K, V any] struct {
	keys   Serializer[K]
	values Serializer[V]
	cfg    *config
	client func() (*kgo.Client, error)
	// pending holds records that were fetched and not yet handed out.
	pending []*kgo.Record

	mu     sync.Mutex
	begun  *kgo.Client
	closed bool
	// refused holds the last failure of an acknowledgement in each partition, since the last Commit.
	refused map[TopicPartition]error
}

// Delivery is a record that is locked to this member until it gives its verdict, or the group's
// share.record.lock.duration.ms is over. The first verdict counts. They are sent in the background.
type Delivery[K, V any] struct {
	Record[K, V]
	// Count is 1 the first time that the record is delivered.
	Count int
	raw   *kgo.Record
}

// Accept says that the record is done.
func (d Delivery[K, V]) Accept() { d.raw.Ack(kgo.AckAccept) }

// Release gives the record back, to be delivered again.
func (d Delivery[K, V]) Release() { d.raw.Ack(kgo.AckRelease) }

// Reject gives the record up for good. It goes to the group's dead-letter topic, if there is one.
func (d Delivery[K, V]) Reject() { d.raw.Ack(kgo.AckReject) }

// Renew starts the lock's time afresh, for work that takes longer. A verdict must still follow.
func (d Delivery[K, V]) Renew() { d.raw.Ack(kgo.AckRenew) }

// NewShareConsumer checks the options and returns a consumer, which connects and joins its group on first
// use. It needs [Topics] and [Group]. Where the group starts, and what it sees of transactions, are the
// group's settings: see [Admin.AlterGroupConfig].
func NewShareConsumer[K, V any](keys Serializer[K], values Serializer[V], options ...Option) (*ShareConsumer[K, V], error) {
	cfg, err := newConfig(options)
	if err == nil {
		err = cfg.checkShareConsumer()
	}
	if err != nil {
		return nil, err
	}
	c := &ShareConsumer[K, V]{keys: keys, values: values, cfg: cfg, refused: map[TopicPartition]error{}}
	c.client = sync.OnceValues(c.begin)
	return c, nil
}

func (c *config) checkShareConsumer() error {
	switch {
	case len(c.topics) == 0 || c.group == "" || len(c.partitions) > 0:
		return configError("a share consumer needs the options Topics and Group, and cannot have Partitions")
	case c.start != nil || c.given["auto.offset.reset"] || c.given["isolation.level"]:
		return configError("a share group has these for all its members: set share.auto.offset.reset and share.isolation.level with Admin.AlterGroupConfig")
	case c.untilEnd || c.workers > 1 || c.rescues() || c.onDecodeError != nil:
		return configError("UntilEnd, Workers, RetryHandler, DeadLetters and OnDecodeError are not for a share consumer: the broker retries, and writes dead letters")
	}
	return nil
}

func (c *ShareConsumer[K, V]) begin() (client *kgo.Client, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	options := []kgo.Opt{
		kgo.ShareGroup(c.cfg.group), kgo.ConsumeTopics(c.cfg.topics...), kgo.ShareMaxRecords(int32(c.cfg.maxPollRecords)), kgo.ShareAckCallback(c.noteAnswers),
		kgo.FetchMaxWait(c.cfg.fetchMaxWait), kgo.FetchMaxBytes(int32(c.cfg.fetchMaxBytes)),
	}
	if c.cfg.acquireMode == RecordLimit {
		options = append(options, kgo.ShareMaxRecordsStrict())
	}
	c.begun, err = c.cfg.newClient(options...)
	return c.begun, err
}

func (c *ShareConsumer[K, V]) noteAnswers(_ *kgo.Client, results kgo.ShareAckResults) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range results {
		if tp := (TopicPartition{r.Topic, r.Partition}); r.Err != nil {
			c.cfg.logger.Warn("an acknowledgement failed, so its records may come again", "partition", tp.label(), "cause", r.Err)
			c.refused[tp] = r.Err
		}
	}
}

// Poll waits for records and returns up to max.poll.records of them, or an error, never both. Those of the
// last Poll that have no verdict are accepted, or released if share.acknowledgement.mode is explicit.
//
// A record that does not decode is returned by itself as a [*DecodeError], and is released.
func (c *ShareConsumer[K, V]) Poll(ctx context.Context) ([]Delivery[K, V], error) {
	client, err := c.client()
	for err == nil && len(c.pending) == 0 {
		if c.cfg.acknowledgement == "explicit" {
			client.MarkAcks(kgo.AckRelease)
		}
		fetches := client.PollRecords(ctx, c.cfg.maxPollRecords)
		if c.pending = fetches.Records(); len(c.pending) == 0 {
			err = wrap("poll", fetches.Err())
		}
	}
	if err != nil {
		return nil, err
	}
	var deliveries []Delivery[K, V]
	for ; len(c.pending) > 0; c.pending = c.pending[1:] {
		d := Delivery[K, V]{Count: int(c.pending[0].DeliveryCount()), raw: c.pending[0]}
		err := decode(&d.Record, d.raw, c.keys, c.values)
		if err == nil {
			deliveries = append(deliveries, d)
			continue
		}
		if len(deliveries) > 0 {
			break
		}
		d.Release()
		undecoded := &DecodeError{Err: err}
		_ = decode(&undecoded.Record, d.raw, Bytes(), Bytes()) // bytes always decode
		c.pending = c.pending[1:]
		return nil, undecoded
	}
	return deliveries, nil
}

// Commit waits until the broker has answered every verdict so far. It returns those that failed since the last
// Commit, whose records may come again. One whose lock had run out matches [ErrRebalanced].
func (c *ShareConsumer[K, V]) Commit(ctx context.Context) error {
	client, err := c.client()
	if err != nil {
		return err
	}
	failures := []error{wrap("acknowledge", client.FlushAcks(ctx))}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, tp := range sortedPartitions(c.refused) {
		if cause := c.refused[tp]; isAny(cause, kerr.InvalidRecordState, kerr.ShareSessionNotFound, kerr.InvalidShareSessionEpoch) {
			failures = append(failures, failure("acknowledge in "+tp.label(), ErrRebalanced, "%w", cause))
		} else {
			failures = append(failures, wrap("acknowledge in "+tp.label(), cause))
		}
	}
	clear(c.refused)
	return errors.Join(failures...)
}

// Close sends the verdicts so far, releases the records that have none, and leaves the group. A Poll that
// is waiting returns [ErrClosed].
func (c *ShareConsumer[K, V]) Close() error {
	c.mu.Lock()
	client, again := c.begun, c.closed
	c.closed = true
	c.mu.Unlock()
	if client == nil || again {
		return nil
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), c.cfg.requestTimeout)
	defer cancel()
	client.MarkAcks(kgo.AckRelease)
	return c.Commit(ctx)
}
