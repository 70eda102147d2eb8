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

const (
	// maxFetchWait is Kafka's default fetch.max.wait.ms. A resumed partition waits this long at most.
	maxFetchWait = 500 * time.Millisecond
	// fetchSlack is the room in a response beyond fetch.max.bytes, since a larger first batch still comes whole.
	fetchSlack = 128 << 20
	// discoveryInterval is how often a consumer outside a group looks for new partitions.
	discoveryInterval = 30 * time.Second
)

// session is one franz-go client, with the positions reached through it. The
// positions are kept here because franz-go's cover all that it has handed over,
// and ours only what the application has had.
type session struct {
	r       *reader
	client  *kgo.Client
	ended   chan struct{}
	tasks   sync.WaitGroup
	refusal atomic.Pointer[error] // a refused login that no poll has reported yet

	// Guarded by r.mu.
	partitions map[TopicPartition]*partition
	joined     bool // partitions is an assignment, even if empty
	expired    bool
	lastCommit chan struct{} // closed when the latest commit has finished

	// Only the reading goroutine uses these. Rebalances wait while pending is not empty.
	pending       []*kgo.Record
	skipNext      bool
	failures      []error
	fetchPaused   map[TopicPartition]bool
	nextCommit    time.Time
	nextDiscovery time.Time
	stalledSince  time.Time
}

type partition struct {
	position kgo.EpochOffset // the next record to hand out; Offset is -1 if unknown
	end      int64           // where UntilEnd stops
	started  bool            // franz-go has been told where to fetch
	moved    bool            // position was sought, and franz-go does not know yet
	unsaved  bool            // position comes from no commit or store
}

func offsetOnly(offset int64) kgo.EpochOffset { return kgo.EpochOffset{Epoch: -1, Offset: offset} }

func (r *reader) beginSession(ctx context.Context) (*session, error) {
	cfg := r.cfg
	s := &session{
		r: r, ended: make(chan struct{}),
		partitions: map[TopicPartition]*partition{}, nextCommit: time.Now().Add(cfg.autoCommitInterval),
	}
	reset := map[ResetPolicy]kgo.Offset{
		ResetEarliest: kgo.NewOffset().AtStart(), ResetLatest: kgo.NewOffset().AtEnd(), ResetNone: kgo.NoResetOffset(),
	}
	options := []kgo.Opt{
		kgo.ConsumeResetOffset(reset[cfg.reset]),
		kgo.FetchMaxBytes(int32(cfg.fetchMaxBytes)),
		kgo.FetchMaxPartitionBytes(int32(cfg.partitionMaxBytes)),
		kgo.BrokerMaxReadBytes(int32(cfg.fetchMaxBytes + fetchSlack)),
		kgo.FetchMaxWait(maxFetchWait),
		kgo.WithHooks(s),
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

	// Either way a wrong address or password is reported now, and not waited out in silence.
	if cfg.group == "" {
		err = s.discover(ctx)
	} else {
		_, err = metadata(ctx, s.client, []string{})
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
	s.client.CloseAllowingRebalance()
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
func (s *session) discover(ctx context.Context) error {
	cfg := s.r.cfg
	wanted := slices.Clone(cfg.partitions)
	resp, err := metadata(ctx, s.client, append([]string{}, cfg.topics...))
	if err != nil {
		return err
	}
	interval := discoveryInterval
	for _, topic := range resp.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); kerr.IsRetriable(err) {
			interval = pollTick // wait for it, as a group would
		} else if err != nil {
			return wrap("consume "+deref(topic.Topic), err)
		}
		wanted = append(wanted, partitionsOf(topic)...)
	}

	held, found := s.held(), map[TopicPartition]kgo.EpochOffset{}
	for _, tp := range wanted {
		if _, ok := held[tp]; !ok {
			found[tp] = offsetOnly(-1)
		}
	}
	start := cfg.startPosition()
	if first := s.nextDiscovery.IsZero(); !first && start != nil && *start == Latest() {
		start = new(Earliest()) // all of a partition made since is later than the start
	}
	offsets, err := s.startPartitions(ctx, found, start)
	if err != nil {
		return err
	}
	if len(offsets) > 0 {
		s.client.AddConsumePartitions(offsets)
	}
	s.nextDiscovery = time.Now().Add(interval)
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
	r, all := s.r, sortedPartitions(saved)
	r.mu.Lock()
	store := r.guarantee.store
	r.mu.Unlock()
	var err error
	if store != nil {
		if saved, err = store.load(ctx, all); err != nil {
			return nil, err
		}
	}
	var starts, ends map[TopicPartition]int64
	if start != nil {
		unsaved := slices.DeleteFunc(slices.Clone(all), func(tp TopicPartition) bool { return saved[tp].Offset >= 0 })
		if starts, err = r.cfg.resolve(ctx, s.client, *start, unsaved); err != nil {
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

// positions returns the positions that are known.
func (s *session) positions() map[TopicPartition]kgo.EpochOffset {
	positions := s.held()
	maps.DeleteFunc(positions, func(_ TopicPartition, at kgo.EpochOffset) bool { return at.Offset < 0 })
	return positions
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
			p.position, p.moved = offsetOnly(offset), true
		}
	}
	s.r.wake()
	return nil
}
