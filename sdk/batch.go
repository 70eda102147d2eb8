package sdk

import (
	"context"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// batch is the records next in line, which count as consumed only once the session advances over them.
type batch[K, V any] struct {
	session *session
	records []Record[K, V]
	raw     []*kgo.Record // the same records as fetched
	// undecoded is set for a batch of one record that is bound for the dead-letter topic.
	undecoded error
}

func (b batch[K, V]) slice(from, to int) batch[K, V] {
	b.records, b.raw = b.records[from:to], b.raw[from:to]
	return b
}

func (b batch[K, V]) runs() iter.Seq2[TopicPartition, batch[K, V]] {
	return func(yield func(TopicPartition, batch[K, V]) bool) {
		for from, to := range runsOf(b.raw) {
			if !yield(partitionOf(b.raw[from]), b.slice(from, to)) {
				return
			}
		}
	}
}

func partitionOf(record *kgo.Record) TopicPartition {
	return TopicPartition{record.Topic, record.Partition}
}

// runsOf yields the bounds of each run of one partition's records.
func runsOf(records []*kgo.Record) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for from, to := 0, 1; to <= len(records); to++ {
			if to == len(records) || partitionOf(records[to]) != partitionOf(records[from]) {
				if !yield(from, to) {
					return
				}
				from = to
			}
		}
	}
}

func positionAfter(record *kgo.Record) kgo.EpochOffset {
	return kgo.EpochOffset{Epoch: record.LeaderEpoch, Offset: record.Offset + 1}
}

// positionsAfter returns where reading goes on after records, in each of their partitions.
func positionsAfter(records []*kgo.Record) map[TopicPartition]kgo.EpochOffset {
	positions := map[TopicPartition]kgo.EpochOffset{}
	for _, to := range runsOf(records) {
		positions[partitionOf(records[to-1])] = positionAfter(records[to-1])
	}
	return positions
}

// peek decodes up to limit records, into reused if that is not nil.
func (c *Consumer[K, V]) peek(ctx context.Context, limit int, reused []Record[K, V]) (batch[K, V], error) {
	for {
		s, err := c.r.next(ctx)
		if err != nil {
			return batch[K, V]{}, err
		}
		b := batch[K, V]{session: s, records: reused, raw: s.leading(limit)}
		if clear(reused); reused == nil {
			b.records = make([]Record[K, V], len(b.raw))
		}
		n := 0
		for ; n < len(b.raw); n++ {
			if err = decode(&b.records[n], b.raw[n], c.keys, c.values); err != nil {
				break
			}
		}
		if n > 0 {
			return b.slice(0, n), nil
		}

		undecoded := &DecodeError{Err: err}
		_ = decode(&undecoded.Record, b.raw[0], Bytes(), Bytes()) // bytes always decode
		switch cfg := c.r.cfg; {
		case cfg.onDecodeError != nil:
			if err := cfg.onDecodeError(undecoded); err != nil {
				return batch[K, V]{}, err
			}
			s.advance(1)
		case cfg.deadLetters != "":
			b.undecoded = undecoded
			return b.slice(0, 1), nil
		default:
			s.skipNext = true // asking for more is the caller's consent
			return batch[K, V]{}, undecoded
		}
	}
}

// leading returns the next n pending records, without transaction markers.
func (s *session) leading(n int) []*kgo.Record {
	if plain := s.pending[:min(n, len(s.pending))]; !slices.ContainsFunc(plain, isMarker) {
		return plain
	}
	return slices.DeleteFunc(slices.Clone(s.pending[:s.span(n)]), isMarker)
}

func isMarker(record *kgo.Record) bool { return record.Attrs.IsControl() }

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
