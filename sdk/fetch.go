package sdk

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// prepare does what is due before records are handed out or waited for. Seeks and
// pauses take effect here, on the reading goroutine, so never in the middle of a batch.
func (s *session) prepare(ctx context.Context) error {
	if s.skipNext {
		s.skipNext = false
		s.advance(1)
	}
	if err := s.applyChanges(ctx); err != nil {
		return err
	}
	s.advance(0)
	s.autoCommitIfDue()
	if refusal := s.refusal.Swap(nil); refusal != nil {
		return wrap("consume", *refusal)
	}
	if len(s.failures) > 0 {
		err := s.failures[0]
		s.failures = s.failures[1:]
		return err
	}
	return nil
}

func (s *session) applyChanges(ctx context.Context) error {
	r := s.r
	r.mu.Lock()
	if !r.changed {
		r.mu.Unlock()
		return nil
	}
	r.changed = false
	paused, guarantee := maps.Clone(r.paused), r.guarantee
	for _, record := range s.pending {
		if tp := (TopicPartition{record.Topic, record.Partition}); paused[tp] && s.partitions[tp] != nil {
			s.partitions[tp].moved = true // fetch it again after Resume
		}
	}
	var err error
	moved, unsaved := map[TopicPartition]kgo.EpochOffset{}, map[TopicPartition]kgo.EpochOffset{}
	for tp, p := range s.partitions {
		switch {
		case !p.started:
		case p.position.Offset < 0:
			err = failure("consume "+tp.label(), ErrNoOffset, "it has no saved offset and auto.offset.reset is none: seek, or reset the group's offsets")
		case p.moved:
			moved[tp], p.moved = p.position, false
		}
		if p.unsaved && guarantee.anchored {
			unsaved[tp] = p.position
		}
	}
	r.mu.Unlock()

	s.pending = slices.DeleteFunc(s.pending, func(record *kgo.Record) bool {
		_, stale := moved[TopicPartition{record.Topic, record.Partition}]
		return stale
	})
	s.reposition(moved)
	if !maps.Equal(paused, s.fetchPaused) {
		s.client.PauseFetchPartitions(byTopic(sortedPartitions(paused)))
		maps.DeleteFunc(s.fetchPaused, func(tp TopicPartition, _ bool) bool { return paused[tp] })
		s.client.ResumeFetchPartitions(byTopic(sortedPartitions(s.fetchPaused)))
		s.fetchPaused = paused
	}
	if err == nil && len(unsaved) > 0 {
		err = s.anchor(ctx, guarantee.store, unsaved)
	}
	if err != nil {
		r.mu.Lock()
		r.changed = true // so that the next poll meets it again
		r.mu.Unlock()
	}
	return err
}

// anchor saves where partitions start. Otherwise a crash before the first commit
// would start at a later "latest", and miss the records in between.
func (s *session) anchor(ctx context.Context, store *OffsetStore, starts map[TopicPartition]kgo.EpochOffset) (err error) {
	if store != nil {
		err = store.anchor(ctx, starts)
	} else {
		err = s.commit(ctx, starts)
	}
	if errors.Is(err, ErrRebalanced) && len(s.pending) == 0 {
		s.client.AllowRebalance()
	} else if errors.Is(err, ErrRebalanced) {
		s.abandon() // the pending records would hold the rebalance back for ever
	}
	if err != nil {
		return err
	}
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	for tp := range starts {
		if p := s.partitions[tp]; p != nil {
			p.unsaved = false
		}
	}
	return nil
}

func (s *session) reposition(moved map[TopicPartition]kgo.EpochOffset) {
	if len(moved) == 0 {
		return
	}
	if s.r.cfg.group != "" {
		s.client.SetOffsets(nest(moved))
		return
	}
	// Outside a group, SetOffsets overlooks partitions that franz-go is still loading.
	offsets := map[TopicPartition]kgo.Offset{}
	for tp, at := range moved {
		offsets[tp] = kgo.NewOffset().At(at.Offset)
	}
	s.client.RemoveConsumePartitions(byTopic(sortedPartitions(moved)))
	s.client.AddConsumePartitions(nest(offsets))
}

// fetch fills pending, or returns after at most pollTick. Everything handed out
// before is finished with, so this is where rebalances may happen.
func (s *session) fetch(ctx context.Context, limit int) error {
	cfg := s.r.cfg
	s.client.AllowRebalance()
	if cfg.untilEnd && s.atEnd() {
		return ErrEnd
	}
	if cfg.group == "" && len(cfg.topics) > 0 && time.Now().After(s.nextDiscovery) {
		if err := s.discover(ctx); err != nil {
			s.nextDiscovery = time.Now().Add(pollTick)
			if !errors.Is(err, ErrRetriable) {
				return err
			}
		}
	}

	var noWait context.Context // franz-go's way to ask only for what it has
	fetches := s.client.PollRecords(noWait, limit)
	if len(fetches) == 0 {
		fetches = s.wait(ctx, limit)
	}
	s.accept(fetches)
	if len(s.pending) > 0 {
		s.stalledSince = time.Time{}
		return nil
	}
	s.client.AllowRebalance()
	if s.stalledSince.IsZero() {
		s.stalledSince = time.Now()
	} else if cfg.untilEnd && time.Since(s.stalledSince) >= pollTick {
		s.stalledSince = time.Now()
		return s.skipGaps(ctx)
	}
	return nil
}

// wait polls until there are records, the reader is woken, or a tick has passed.
func (s *session) wait(ctx context.Context, limit int) kgo.Fetches {
	r := s.r
	waiting, cancel := context.WithTimeout(ctx, pollTick)
	defer cancel()
	r.mu.Lock()
	r.interrupt = cancel
	if r.changed {
		cancel()
	}
	r.mu.Unlock()
	return s.client.PollRecords(waiting, limit)
}

func (s *session) accept(fetches kgo.Fetches) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	s.pending = nil
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		tp := TopicPartition{fetched.Topic, fetched.Partition}
		if fetched.Err != nil {
			s.noteFailure(tp, fetched.Err)
		}
		p, records := s.partitions[tp], fetched.Records
		if p == nil || p.position.Offset < 0 {
			return
		}
		if s.r.cfg.untilEnd {
			if beyond := slices.IndexFunc(records, func(r *kgo.Record) bool { return r.Offset >= p.end }); beyond >= 0 {
				records = records[:beyond]
			}
		}
		if s.pending == nil {
			s.pending = slices.Clip(records)
		} else {
			s.pending = append(s.pending, records...)
		}
	})
}

// noteFailure keeps the errors that franz-go does not get over by itself.
func (s *session) noteFailure(tp TopicPartition, err error) {
	op := "consume " + tp.label()
	if tp.Topic == "" {
		op = "consume"
	}
	if err = wrap(op, err); !isAny(err, context.Canceled, ErrRetriable) {
		s.failures = append(s.failures, err)
	}
}

// span returns how many pending entries the next n records take, with the markers that follow them.
func (s *session) span(n int) int {
	for i, record := range s.pending {
		if record.Attrs.IsControl() {
			continue
		}
		if n == 0 {
			return i
		}
		n--
	}
	return len(s.pending)
}

// eachRun calls fn with the position after each run of one partition's records.
func eachRun(records []*kgo.Record, fn func(TopicPartition, kgo.EpochOffset)) {
	for i, record := range records {
		if i+1 == len(records) || records[i+1].Partition != record.Partition || records[i+1].Topic != record.Topic {
			fn(TopicPartition{record.Topic, record.Partition}, kgo.EpochOffset{Epoch: record.LeaderEpoch, Offset: record.Offset + 1})
		}
	}
}

// after returns the positions that advance(n) would reach, in the partitions that it would move.
func (s *session) after(n int) map[TopicPartition]kgo.EpochOffset {
	offsets := map[TopicPartition]kgo.EpochOffset{}
	eachRun(s.pending[:s.span(n)], func(tp TopicPartition, at kgo.EpochOffset) { offsets[tp] = at })
	return offsets
}

// advance counts the next n records as consumed.
func (s *session) advance(n int) {
	span := s.span(n)
	if span == 0 {
		return
	}
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	eachRun(s.pending[:span], func(tp TopicPartition, at kgo.EpochOffset) {
		if p := s.partitions[tp]; p != nil && !p.moved {
			p.position = at
		}
	})
	s.pending = s.pending[span:]
}
