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
	for from := range runsOf(s.pending) {
		if tp := partitionOf(s.pending[from]); (paused[tp] || s.rebalanceWaits) && s.partitions[tp] != nil {
			s.partitions[tp].moved = true // fetch it again afterwards
		}
	}
	s.rebalanceWaits = false
	var err error
	moved, unsaved := map[TopicPartition]kgo.EpochOffset{}, map[TopicPartition]kgo.EpochOffset{}
	for tp, p := range s.partitions {
		if r.pool != nil && (p.moved || paused[tp]) {
			if at, dropped := r.pool.cut(tp); dropped && !p.moved {
				p.position, p.moved = at, true
			}
		}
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
		_, stale := moved[partitionOf(record)]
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
		err = s.rows(store).anchor(ctx, starts)
	} else {
		err = s.commit(ctx, starts)
	}
	if errors.Is(err, errTopicRemade) || isTopicGone(err) || errors.Is(err, ErrRebalanced) && len(s.pending) > 0 {
		s.abandon() // no rebalance would cure it, or the pending records would hold that back for ever
	} else if errors.Is(err, ErrRebalanced) {
		s.client.AllowRebalance()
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
func (s *session) fetch(ctx context.Context) error {
	r, cfg := s.r, s.r.cfg
	s.client.AllowRebalance()
	if s.topics.isDue() {
		var err error
		if cfg.group == "" {
			err = s.discover(ctx, nil)
		} else {
			_, err = s.topics.look(ctx)
		}
		if err != nil && !errors.Is(err, ErrRetriable) && !isTopicGone(err) {
			return err
		}
	}
	atEnd := cfg.untilEnd && s.atEnd()
	if !r.awaitWorkers(ctx, atEnd) {
		return nil
	} else if atEnd {
		return ErrEnd
	}

	limit := cfg.maxPollRecords
	if r.guarantee.interleaved { // only this goroutine writes it
		limit = 0 // all
	}
	var noWait context.Context // franz-go's way to ask only for what it has
	fetches := s.client.PollRecords(noWait, limit)
	if len(fetches) == 0 {
		waiting, cancel := r.untilWoken(ctx)
		defer cancel()
		fetches = s.client.PollRecords(waiting, limit)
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

func (s *session) accept(fetches kgo.Fetches) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	s.pending = nil
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			if !s.topics.matches(topic.Topic, idOf(topic.TopicID)) {
				s.topics.doubt(topic.Topic)
				continue
			}
			for _, fetched := range topic.Partitions {
				s.acceptPartition(TopicPartition{topic.Topic, fetched.Partition}, fetched)
			}
		}
	}
	if s.r.guarantee.interleaved {
		s.pending = interleave(s.pending)
	}
}

func (s *session) acceptPartition(tp TopicPartition, fetched kgo.FetchPartition) {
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
}

// noteFailure keeps the errors that neither franz-go nor the session gets over by itself.
func (s *session) noteFailure(tp TopicPartition, err error) {
	cfg, op := s.r.cfg, "consume "+tp.label()
	if tp.Topic == "" {
		op = "consume"
	}
	if loss, ok := errors.AsType[*kgo.ErrDataLoss](err); ok { // franz-go has moved already
		cfg.logger.Warn("the broker no longer has records that were read: going on from where its log differs",
			"topic", tp.Topic, "partition", tp.Partition, "read_to", loss.ConsumedTo, "going_on_at", loss.ResetTo)
		if p := s.partitions[tp]; p != nil && !p.moved {
			p.position = kgo.EpochOffset{Epoch: loss.ResetToEpoch, Offset: loss.ResetTo}
		}
	} else if isTopicGone(err) && !cfg.untilEnd { // it may come back
		s.topics.doubt(tp.Topic)
	} else if err = wrap(op, err); !isAny(err, context.Canceled, ErrRetriable) {
		s.failures = append(s.failures, err)
	}
}
