package sdk

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const opCommit = "commit offsets"

func (s *session) groupOptions() []kgo.Opt {
	cfg := s.r.cfg
	return append(cfg.joining.options(),
		kgo.ConsumerGroup(cfg.group),
		kgo.SessionTimeout(cfg.sessionTimeout),
		kgo.HeartbeatInterval(cfg.heartbeatInterval),
		kgo.RebalanceTimeout(cfg.maxPollInterval),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsCallbackBlocked(s.rebalanceBlocked),
		kgo.OnPartitionsAssigned(s.assigned),
		kgo.OnPartitionsRevoked(s.revoked),
		kgo.OnPartitionsLost(s.lost),
		kgo.AdjustFetchOffsetsFn(s.committedOffsetsFetched),
	)
}

// rebalanceBlocked makes the next poll give back the pending records, so that one slow record is all that the group waits for.
func (s *session) rebalanceBlocked(context.Context, *kgo.Client) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	s.rebalanceWaits = true
	s.r.wake()
}

func notify(callback func([]TopicPartition), partitions []TopicPartition) {
	if callback != nil && len(partitions) > 0 {
		callback(partitions)
	}
}

func (s *session) assigned(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
	gained := sortedPartitions(flatten(topics, true))
	s.r.mu.Lock()
	if s.expired || s.r.closed {
		s.r.mu.Unlock()
		return
	}
	for _, tp := range gained {
		s.hold(tp)
	}
	s.joined = true
	s.r.wake()
	s.r.mu.Unlock()
	notify(s.r.cfg.onAssigned, gained)
}

func (s *session) committedOffsetsFetched(ctx context.Context, topics map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	if _, err := s.topics.look(ctx); err != nil {
		return nil, err
	}
	committed := map[TopicPartition]kgo.EpochOffset{}
	for topic, partitions := range topics {
		for number, offset := range partitions {
			at := offset.EpochOffset()
			if at.Offset < 0 {
				at = offsetOnly(-1)
			}
			committed[TopicPartition{topic, number}] = at
		}
	}
	return s.startPartitions(ctx, committed, s.r.cfg.startPosition())
}

// stillHeld filters partitions for a callback. After Close or an overrun they have been dealt with already.
func (s *session) stillHeld(topics map[string][]int32) []TopicPartition {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	if s.expired || s.r.closed {
		return nil
	}
	return slices.DeleteFunc(sortedPartitions(flatten(topics, true)), func(tp TopicPartition) bool { return s.partitions[tp] == nil })
}

func (s *session) revoked(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
	s.r.logCommit(s.release(s.stillHeld(topics)))
}

func (s *session) lost(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
	gone := s.stillHeld(topics)
	s.r.recall(s, gone, 0)
	s.forget(gone, true)
	notify(s.r.cfg.onLost, gone)
}

// release gives up partitions in good order.
func (s *session) release(partitions []TopicPartition) error {
	if len(partitions) == 0 {
		return nil
	}
	defer s.forget(partitions, false)
	s.r.recall(s, partitions, s.r.cfg.drainTime())
	notify(s.r.cfg.onRevoked, partitions)
	ctx, cancel := s.r.cfg.detach(context.Background())
	defer cancel()
	var offsets map[TopicPartition]kgo.EpochOffset
	if s.autoCommits() {
		offsets = s.settled()
	}
	return s.commit(ctx, offsets) // even with none, this waits for asynchronous commits
}

func (s *session) forget(partitions []TopicPartition, rejoining bool) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	for _, tp := range partitions {
		delete(s.partitions, tp)
	}
	s.recent, s.joined = nil, s.joined && !rejoining
	s.topics.lookSoon() // deleting a topic takes its partitions away too
}

// reportLost tells the application, on its own goroutine, what an expired session cost it.
func (s *session) reportLost() {
	<-s.ended
	gone := sortedPartitions(s.held())
	s.r.recall(s, gone, 0)
	s.forget(gone, true)
	notify(s.r.cfg.onLost, gone)
}

func (s *session) autoCommits() bool {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	return s.r.autoCommit
}

func (s *session) autoCommitIfDue() {
	if s.r.cfg.group == "" || time.Now().Before(s.nextCommit) {
		return
	}
	s.r.mu.Lock()
	last := s.lastCommit
	s.r.mu.Unlock()
	if last != nil {
		select {
		case <-last:
		default:
			return // a slow broker must not make commits pile up
		}
	}
	s.nextCommit = time.Now().Add(s.r.cfg.autoCommitInterval)
	if s.autoCommits() {
		s.commitAsync(s.settled(), s.r.logCommit)
	}
}

// commitAsync runs commits one after another, so that an older one never overwrites a newer.
func (s *session) commitAsync(offsets map[TopicPartition]kgo.EpochOffset, done func(error)) {
	s.r.mu.Lock()
	if s.expired {
		s.r.mu.Unlock()
		done(s.r.overrun())
		return
	}
	defer s.r.mu.Unlock()
	previous, finished := s.lastCommit, make(chan struct{})
	s.lastCommit = finished
	s.tasks.Go(func() {
		defer close(finished)
		if previous != nil {
			<-previous
		}
		ctx, cancel := s.r.cfg.detach(context.Background())
		defer cancel()
		done(s.r.cfg.retry(ctx, func() error { return s.sendCommit(ctx, offsets) }))
	})
}

func (s *session) commit(ctx context.Context, offsets map[TopicPartition]kgo.EpochOffset) error {
	outcome := make(chan error, 1)
	s.commitAsync(offsets, func(err error) { outcome <- err })
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return wrapMaybeWritten(opCommit, ctx.Err())
	}
}

func (s *session) sendCommit(ctx context.Context, offsets map[TopicPartition]kgo.EpochOffset) (result error) {
	held, wanted := s.held(), len(offsets)
	offsets = maps.Clone(offsets)
	maps.DeleteFunc(offsets, func(tp TopicPartition, _ kgo.EpochOffset) bool { _, ok := held[tp]; return !ok })
	if len(offsets) < wanted {
		result = failure(opCommit, ErrRebalanced, "some partitions have gone to another member")
	}
	if len(offsets) == 0 {
		return result
	}
	return cmp.Or(s.joins.commit(ctx, offsets, s.topics.ids()), result)
}
