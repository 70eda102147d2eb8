package sdk

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// fetchSlack is the room in a response beyond fetch.max.bytes, since a larger first batch still comes whole.
const fetchSlack = 128 << 20

// session is one franz-go client, with the positions reached through it. The
// positions are kept here because franz-go's cover all that it has handed over,
// and ours only what the application has had.
type session struct {
	r       *reader
	client  *kgo.Client
	topics  *topicWatch
	joins   *joinWatch
	ended   chan struct{}
	tasks   sync.WaitGroup
	refusal atomic.Pointer[error] // a refused login that no poll has reported yet

	// Guarded by r.mu.
	partitions     map[TopicPartition]*partition
	recent         *partition // lookUp's last answer
	recentName     TopicPartition
	joined         bool // partitions is an assignment, even if empty
	expired        bool
	rebalanceWaits bool          // for the pending records
	lastCommit     chan struct{} // closed when the latest commit has finished

	// Only the reading goroutine uses these. Rebalances wait while pending is not empty.
	pending      []*kgo.Record
	skipNext     bool
	failures     []error
	fetchPaused  map[TopicPartition]bool
	nextCommit   time.Time
	discovered   bool
	stalledSince time.Time
	bequest      map[TopicPartition]kgo.EpochOffset // outside a group, where the next session goes on
}

type partition struct {
	position kgo.EpochOffset // the next record to hand out; Offset is -1 if unknown
	end      int64           // where UntilEnd stops
	started  bool            // franz-go has been told where to fetch
	moved    bool            // position was sought, and franz-go does not know yet
	unsaved  bool            // position comes from no commit or store

	// While the reader's round is inHand, the program may not have dealt with the records from before on.
	inHand int
	before kgo.EpochOffset
}

func offsetOnly(offset int64) kgo.EpochOffset { return kgo.EpochOffset{Epoch: -1, Offset: offset} }

func (r *reader) beginSession(ctx context.Context, previous *session) (*session, error) {
	cfg := r.cfg
	s := &session{
		r: r, joins: newJoinWatch(cfg), ended: make(chan struct{}),
		partitions: map[TopicPartition]*partition{}, nextCommit: time.Now().Add(cfg.autoCommitInterval),
	}
	var seen *topicWatch
	var inherited map[TopicPartition]kgo.EpochOffset
	if previous != nil {
		seen, inherited = previous.topics, previous.bequest
	}
	s.topics = newTopicWatch(cfg, seen)
	reset := map[ResetPolicy]kgo.Offset{
		ResetEarliest: kgo.NewOffset().AtStart(), ResetLatest: kgo.NewOffset().AtEnd(), ResetNone: kgo.NoResetOffset(),
	}
	options := []kgo.Opt{
		kgo.ConsumeResetOffset(reset[cfg.reset]),
		kgo.FetchMaxBytes(int32(cfg.fetchMaxBytes)),
		kgo.FetchMaxPartitionBytes(int32(cfg.partitionMaxBytes)),
		kgo.BrokerMaxReadBytes(int32(cfg.fetchMaxBytes + fetchSlack)),
		kgo.FetchMinBytes(int32(cfg.fetchMinBytes)),
		kgo.FetchMaxWait(cfg.fetchMaxWait),
		kgo.WithHooks(s, s.joins),
		kgo.WithContext(s.joins.life),
		kgo.KeepControlRecords(), // so that positions pass transaction markers, and lag reaches 0
	}
	if cfg.isolation == ReadCommitted {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if cfg.group != "" {
		options = append(options, s.groupOptions()...)
	}
	var err error
	if s.client, err = cfg.newClient(options...); err != nil {
		return nil, err
	}
	s.topics.client, s.joins.client = s.client, s.client

	// Either way a wrong address or password is reported now, and not waited out in silence.
	if cfg.group == "" {
		err = s.discover(ctx, inherited)
	} else {
		_, err = s.topics.look(ctx)
	}
	if err != nil {
		s.end()
		return nil, err
	}
	r.mu.Lock()
	r.session, r.changed = s, true
	r.mu.Unlock()
	if cfg.group != "" {
		s.client.AddConsumeTopics(cfg.topics...)
	}
	return s, nil
}

// OnBrokerConnect implements kgo.HookBrokerConnect. franz-go would retry a refused login in silence.
func (s *session) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err != nil && kindOf(err) == ErrNotAuthorized {
		s.refusal.Store(&err)
	}
}

func (s *session) end() {
	s.client.AllowRebalance()
	s.r.cfg.releaseInstance(s.client)
	s.joins.closeClient()
	s.tasks.Wait()
	close(s.ended)
}

// abandon ends the session without committing, unless that is under way already.
// The next poll, if any, joins again and starts from the group's offsets.
func (s *session) abandon() {
	s.r.mu.Lock()
	already := s.expired
	s.expired = true
	s.r.mu.Unlock()
	if !already {
		s.end()
	}
	<-s.ended
}

// discover takes up the partitions of a consumer that has no group.
func (s *session) discover(ctx context.Context, inherited map[TopicPartition]kgo.EpochOffset) error {
	cfg := s.r.cfg
	wanted := slices.Clone(cfg.partitions)
	topics, err := s.topics.look(ctx)
	if err != nil {
		return err
	}
	for _, topic := range topics {
		// A missing topic is waited for, as in a group.
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil && !kerr.IsRetriable(err) {
			return wrap("consume "+deref(topic.Topic), err)
		}
		if slices.Contains(cfg.topics, deref(topic.Topic)) {
			wanted = append(wanted, partitionsOf(topic)...)
		}
	}

	held, found := s.held(), map[TopicPartition]kgo.EpochOffset{}
	for _, tp := range wanted {
		if at, ok := inherited[tp]; ok {
			found[tp] = at
		} else if _, ok := held[tp]; !ok {
			found[tp] = offsetOnly(-1)
		}
	}
	start := cfg.startPosition()
	if s.discovered && start != nil && *start == Latest() {
		start = new(Earliest()) // all of a partition made since is later than the start
	}
	offsets, err := s.startPartitions(ctx, found, start)
	if err != nil {
		s.topics.lookSoon()
		return err
	}
	if len(offsets) > 0 {
		s.client.AddConsumePartitions(offsets)
	}
	s.discovered = true
	return nil
}

// startPosition is where a partition without a saved offset begins, or nil if that is an error.
func (c *config) startPosition() *Position {
	switch {
	case c.start != nil:
		return c.start
	case c.reset == ResetEarliest:
		return new(Earliest())
	case c.reset == ResetLatest:
		return new(Latest())
	}
	return nil
}

// startPartitions settles the first position of each partition, given its committed offset or -1.
func (s *session) startPartitions(ctx context.Context, saved map[TopicPartition]kgo.EpochOffset, start *Position) (map[string]map[int32]kgo.Offset, error) {
	if s.topics.isOutdated() { // the next session starts them
		return map[string]map[int32]kgo.Offset{}, nil
	}
	r, all := s.r, sortedPartitions(saved)
	r.mu.Lock()
	store := r.guarantee.store
	r.mu.Unlock()
	var err error
	if store != nil {
		if saved, err = s.rows(store).load(ctx, all, s.topics); err != nil {
			return nil, err
		}
	}
	var starts, ends map[TopicPartition]int64
	if start != nil {
		unsaved := slices.DeleteFunc(slices.Clone(all), func(tp TopicPartition) bool { return saved[tp].Offset >= 0 })
		if starts, err = s.firstOffsets(ctx, *start, unsaved); err != nil {
			return nil, err
		}
	}
	if r.cfg.untilEnd {
		if ends, err = r.cfg.resolve(ctx, s.client, Latest(), all); err != nil {
			return nil, err
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	offsets := map[TopicPartition]kgo.Offset{}
	for _, tp := range all {
		p := s.hold(tp)
		if p.position.Offset < 0 { // or else it was sought from OnAssigned
			p.position = saved[tp]
			if offset, ok := starts[tp]; ok {
				p.position, p.unsaved = offsetOnly(offset), true
			}
		}
		p.started, p.moved, p.end = true, false, ends[tp]
		offsets[tp] = kgo.NewOffset().AtEnd() // idles until a seek
		if p.position.Offset >= 0 {
			offsets[tp] = kgo.NewOffset().At(p.position.Offset).WithEpoch(p.position.Epoch)
		}
	}
	s.joined = s.joined || len(all) > 0
	r.wake()
	return nest(offsets), nil
}

// firstOffsets resolves start, except in a topic that was made again, all of which came after the start.
func (s *session) firstOffsets(ctx context.Context, start Position, partitions []TopicPartition) (map[TopicPartition]int64, error) {
	byStart := map[Position][]TopicPartition{}
	for _, tp := range partitions {
		at := start
		if s.topics.wasRemade(tp) {
			at = Earliest()
		}
		byStart[at] = append(byStart[at], tp)
	}
	offsets := map[TopicPartition]int64{}
	for at, some := range byStart {
		resolved, err := s.r.cfg.resolve(ctx, s.client, at, some)
		if err != nil {
			return nil, err
		}
		maps.Copy(offsets, resolved)
	}
	return offsets, nil
}

// hold returns a partition's state, adding it if need be. The caller holds r.mu.
func (s *session) hold(tp TopicPartition) *partition {
	if s.partitions[tp] == nil {
		s.partitions[tp] = &partition{position: offsetOnly(-1)}
	}
	return s.partitions[tp]
}

// held returns the position of every partition, with an offset of -1 where it is unknown.
func (s *session) held() map[TopicPartition]kgo.EpochOffset {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	held := make(map[TopicPartition]kgo.EpochOffset, len(s.partitions))
	for tp, p := range s.partitions {
		held[tp] = p.position
	}
	return held
}

func (s *session) seek(ctx context.Context, to Position, partitions []TopicPartition) error {
	held := s.held()
	if len(partitions) == 0 {
		partitions = sortedPartitions(held)
	}
	for _, tp := range partitions {
		if _, ok := held[tp]; !ok {
			return failure("seek in "+tp.label(), ErrNotFound, "the consumer does not hold that partition")
		}
	}
	offsets, err := s.r.cfg.resolve(ctx, s.client, to, partitions)
	if err != nil {
		return err
	}
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	for tp, offset := range offsets {
		if p := s.partitions[tp]; p != nil {
			p.position, p.moved, p.inHand = offsetOnly(offset), true, 0
		}
	}
	s.r.wake()
	return nil
}
