package sdk_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func TestNamedPartitions(t *testing.T) {
	f := setup(t, 3)
	p := f.producer()
	for i, value := range numbers(0, 3) {
		p.SendAsync(f.ctx, message{Topic: f.topic, Value: value, Partition: new(int32(i))}, nil)
	}
	rig.Must(t, p.Close())
	c := f.consumer(sdk.Partitions(f.topic, 0, 2), sdk.StartAt(sdk.Earliest()), sdk.UntilEnd())
	rig.Same(t, []string{"0", "2"}, slices.Sorted(slices.Values(values(f.drain(c)))))
	rig.Same(t, []sdk.TopicPartition{f.tp(0), f.tp(2)}, c.Assigned())
	is(t, c.Commit(f.ctx), sdk.ErrConfig)
	is(t, c.Seek(f.ctx, sdk.Earliest(), f.tp(1)), sdk.ErrNotFound)

	_, err := f.consumer(sdk.Partitions(f.topic, 3)).Poll(f.ctx)
	is(t, err, sdk.ErrNotFound)
}

func TestATopicMadeLaterIsReadFromItsStart(t *testing.T) {
	f := setup(t, 1)
	f.topic += "-later"
	c := f.consumer(sdk.Topics(f.topic))
	_, err := c.Lag(f.ctx) // connects
	rig.Must(t, err)
	f.fill("first")
	rig.Same(t, []string{"first"}, f.take(c, 1))
}

func TestSeekPauseAndLag(t *testing.T) {
	for _, group := range []string{"", "group"} {
		t.Run("in "+group, func(t *testing.T) {
			f := setup(t, 1)
			p, base := f.producer(), time.Now().Add(-time.Hour)
			for i, value := range numbers(0, 10) {
				p.SendAsync(f.ctx, message{Topic: f.topic, Value: value, Timestamp: base.Add(time.Duration(i) * time.Minute)}, nil)
			}
			rig.Must(t, p.Close())

			var c *consumer
			if group == "" {
				c = f.consumer(sdk.Topics(f.topic))
				rig.Must(t, c.Seek(f.ctx, sdk.AtOffset(2)))
			} else {
				c = f.member(sdk.OnAssigned(func(gained []sdk.TopicPartition) { must(c.Seek(f.ctx, sdk.AtOffset(2), gained...)) }))
			}
			rig.Same(t, []string{"2", "3"}, f.take(c, 2))
			lag, err := c.Lag(f.ctx)
			rig.Must(t, err)
			rig.Same(t, map[sdk.TopicPartition]int64{f.tp(0): 6}, lag)

			rig.Must(t, c.Seek(f.ctx, sdk.AtTime(base.Add(450*time.Second))))
			rig.Same(t, []string{"8"}, f.take(c, 1))
			rig.Must(t, c.Seek(f.ctx, sdk.Earliest()))
			rig.Same(t, []string{"0"}, f.take(c, 1))

			c.Pause(f.tp(0))
			rig.Same(t, nil, f.pollBriefly(c))
			c.Resume(f.tp(0))
			rig.Same(t, []string{"1"}, f.take(c, 1))

			rig.Must(t, c.Seek(f.ctx, sdk.AtTime(time.Now().Add(time.Hour))))
			f.fill("new")
			rig.Same(t, []string{"new"}, f.take(c, 1))
		})
	}
}

func TestAutoOffsetReset(t *testing.T) {
	f := setup(t, 1)
	f.fill("old")
	inOwnGroup := func(policy sdk.ResetPolicy) *consumer {
		return f.member(sdk.Group(f.topic+string(policy)), sdk.AutoOffsetReset(policy))
	}
	rig.Same(t, []string{"old"}, f.take(inOwnGroup(sdk.ResetEarliest), 1))

	latest := inOwnGroup(sdk.ResetLatest)
	f.eventually("it has a position", func() bool {
		rig.Same(t, nil, f.pollBriefly(latest))
		lag, _ := latest.Lag(f.ctx)
		return len(lag) == 1
	})
	f.fill("new")
	rig.Same(t, []string{"new"}, f.take(latest, 1))

	none := inOwnGroup(sdk.ResetNone)
	for range 2 {
		_, err := none.Poll(f.ctx)
		is(t, err, sdk.ErrNoOffset)
	}
	rig.Must(t, none.Seek(f.ctx, sdk.Earliest()))
	rig.Same(t, []string{"old", "new"}, f.take(none, 2))
}

func TestACommittedOffsetThatWasTrimmed(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 5)...)
	rig.Must(t, f.admin.ApplyReset(f.ctx, f.topic, []sdk.OffsetChange{{TopicPartition: f.tp(0), To: 1}}))
	rig.Must(t, f.admin.Trim(f.ctx, map[sdk.TopicPartition]int64{f.tp(0): 3}))

	none := f.member(sdk.AutoOffsetReset(sdk.ResetNone), sdk.AutoCommit(false))
	_, err := none.Poll(f.ctx)
	is(t, err, sdk.ErrNoOffset)
	rig.Must(t, none.Close())

	// Nothing is ever delivered here, and it must end all the same.
	latest := f.member(sdk.AutoOffsetReset(sdk.ResetLatest), sdk.AutoCommit(false), sdk.UntilEnd())
	rig.Same(t, nil, f.drain(latest))
	rig.Must(t, latest.Close())

	rig.Same(t, []string{"3", "4"}, values(f.drain(f.member(sdk.UntilEnd()))))
}

func TestCommits(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 10)...)

	manual := f.member(sdk.AutoCommit(false), sdk.AutoCommitInterval(0))
	rig.Same(t, numbers(0, 2), f.take(manual, 2))
	rig.Same(t, -1, f.committed())
	rig.Must(t, manual.Commit(f.ctx))
	rig.Same(t, 2, f.committed())
	f.take(manual, 1)
	outcome := make(chan error, 1)
	manual.CommitAsync(func(err error) { outcome <- err })
	rig.Must(t, <-outcome)
	f.take(manual, 1)
	rig.Must(t, manual.Close())
	rig.Same(t, 3, f.committed())

	rarely := f.member(sdk.AutoCommitInterval(time.Hour))
	rig.Same(t, numbers(3, 6), f.take(rarely, 3))
	rig.Same(t, 3, f.committed())
	rig.Must(t, rarely.Close())
	rig.Same(t, 5, f.committed()) // what the loop went past, not what was fetched

	often := f.member(sdk.AutoCommitInterval(100 * time.Millisecond))
	rig.Same(t, numbers(5, 10), f.take(often, 5))
	f.eventually("it commits while it polls", func() bool { f.pollBriefly(often); return f.committed() == 10 })
}

func TestMaxPollRecordsAndFetchSizes(t *testing.T) {
	f := setup(t, 1)
	p := f.producer(sdk.BatchSize(3500))
	for range 12 {
		p.SendAsync(f.ctx, message{Topic: f.topic, Value: strings.Repeat("x", 1000)}, nil)
	}
	rig.Must(t, p.Close())
	largestPoll := func(option sdk.Option) (largest int) {
		c := f.consumer(sdk.Topics(f.topic), sdk.StartAt(sdk.Earliest()), option)
		for total := 0; total < 12; {
			records, err := c.Poll(f.ctx)
			rig.Must(t, err)
			total, largest = total+len(records), max(largest, len(records))
		}
		return largest
	}
	rig.Same(t, 2, largestPoll(sdk.MaxPollRecords(2)))
	// The first batch always comes whole, and holds at most three records.
	rig.Same(t, true, largestPoll(sdk.FetchMaxBytes(1)) <= 3)
	rig.Same(t, true, largestPoll(sdk.Settings(map[string]string{"max.partition.fetch.bytes": "1"})) <= 3)
	rig.Same(t, true, largestPoll(sdk.MaxPollRecords(100)) > 3)
}

func TestARecordThatWillNotDecode(t *testing.T) {
	f := setup(t, 1)
	f.fill("1", "two", "3")
	open := func(options ...sdk.Option) *sdk.Consumer[string, int] {
		c, err := sdk.NewConsumer(sdk.String(), sdk.JSON[int](), append(options,
			sdk.Brokers(broker.Addr()), sdk.Topics(f.topic), sdk.Group(f.topic), sdk.StartAt(sdk.Earliest()), sdk.UntilEnd())...)
		rig.Must(t, err)
		return c
	}

	c := open()
	records, err := c.Poll(f.ctx)
	rig.Must(t, err)
	rig.Same(t, 1, len(records))
	_, err = c.Poll(f.ctx)
	is(t, err, sdk.ErrSerialization)
	bad, _ := errors.AsType[*sdk.DecodeError](err)
	rig.Same(t, "two", string(bad.Record.Value))
	rig.Same(t, true, strings.Contains(err.Error(), f.topic+" partition 0 offset 1"))
	rig.Must(t, c.Close())
	rig.Same(t, 1, f.committed()) // giving up does not skip it

	full := errors.New("the dead-letter box is full")
	c = open(sdk.OnDecodeError(func(*sdk.DecodeError) error { return full }))
	for range 2 {
		_, err = c.Poll(f.ctx)
		is(t, err, full)
	}
	rig.Must(t, c.Close())

	c = open()
	var seen []any
	for r, err := range c.Records(f.ctx) {
		seen = append(seen, r.Value, err != nil)
	}
	rig.Same(t, []any{0, true, 3, false}, seen) // going on does
	rig.Must(t, c.Close())
}

func TestARebalanceNeitherLosesNorRepeats(t *testing.T) {
	f := setup(t, 4)
	f.fill(numbers(0, 400)...)
	var gained, revoked atomic.Int32
	first := f.member(sdk.MaxPollRecords(1), sdk.AutoCommitInterval(time.Hour),
		sdk.OnAssigned(func(p []sdk.TopicPartition) { gained.Add(int32(len(p))) }),
		sdk.OnRevoked(func(p []sdk.TopicPartition) { revoked.Add(int32(len(p))) }))
	seen := f.take(first, 150)
	second := f.member()
	f.eventually("they share the partitions", func() bool {
		seen = slices.Concat(seen, f.pollBriefly(first), f.pollBriefly(second))
		return len(second.Assigned()) == 2
	})
	rig.Same(t, []int32{4, 2}, []int32{gained.Load(), revoked.Load()})
	rig.Must(t, first.Commit(f.ctx))
	rig.Must(t, first.Close())
	rig.Same(t, 4, revoked.Load())

	f.fill(numbers(400, 404)...)
	seen = append(seen, f.take(second, 404-len(seen))...)
	rig.Same(t, slices.Sorted(slices.Values(numbers(0, 404))), slices.Sorted(slices.Values(seen)))
}

func TestOverrunningMaxPollIntervalLeavesTheGroup(t *testing.T) {
	f := setup(t, 1)
	f.fill("a", "b")
	var lost []sdk.TopicPartition
	slow := f.member(sdk.MaxPollInterval(2*time.Second), sdk.AutoCommitInterval(time.Hour), sdk.OnLost(func(p []sdk.TopicPartition) { lost = p }))
	f.take(slow, 1)
	f.eventually("the group is empty", func() bool {
		group, err := f.admin.DescribeGroup(f.ctx, f.topic)
		return errors.Is(err, sdk.ErrNotFound) || err == nil && len(group.Members) == 0
	})
	is(t, slow.Commit(f.ctx), sdk.ErrRebalanced, sdk.ErrRetriable)
	rig.Same(t, []string{"a", "b"}, f.take(slow, 2)) // it joins again, having committed nothing
	rig.Same(t, []sdk.TopicPartition{f.tp(0)}, lost)
}

func TestSessionTimeoutAndHeartbeats(t *testing.T) {
	f := setup(t, 1)
	f.fill("a")
	var wire tap
	var lost atomic.Bool
	cutOff := f.member(wire.option(), sdk.SessionTimeout(6*time.Second), sdk.AutoCommit(false), sdk.OnLost(func([]sdk.TopicPartition) { lost.Store(true) }))
	f.take(cutOff, 1)
	// At the default of three seconds these would outlast the test's patience.
	f.eventually("it has sent heartbeats", func() bool { return len(wire.sent(kmsg.Heartbeat)) > 31 })
	rig.Same(t, 6000, wire.sent(kmsg.JoinGroup)[0].Request.(*kmsg.JoinGroupRequest).SessionTimeoutMillis)

	wire.dead.Store(true)
	rig.Same(t, []string{"a"}, f.take(f.member(), 1))
	wire.dead.Store(false)
	f.eventually("it learns of its loss", func() bool { f.pollBriefly(cutOff); return lost.Load() })
}

func TestCloseEndsAWaitingPoll(t *testing.T) {
	f := setup(t, 1)
	c := f.member()
	outcome := make(chan error)
	go func() { _, err := c.Poll(context.Background()); outcome <- err }()
	f.eventually("it has joined", func() bool { return len(c.Assigned()) == 1 })
	rig.Must(t, c.Close())
	is(t, <-outcome, sdk.ErrClosed)
}

func TestCommitOffsets(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 5)...)
	automatic := f.member()
	f.take(automatic, 1)
	is(t, automatic.CommitOffsets(f.ctx, map[sdk.TopicPartition]int64{f.tp(0): 1}), sdk.ErrConfig)
	rig.Must(t, automatic.Close())

	c := f.member(sdk.AutoCommit(false))
	f.take(c, 4)
	rig.Must(t, c.CommitOffsets(f.ctx, map[sdk.TopicPartition]int64{f.tp(0): 2}))
	is(t, c.CommitOffsets(f.ctx, map[sdk.TopicPartition]int64{f.tp(0): -1}), sdk.ErrConfig)
	is(t, c.CommitOffsets(f.ctx, map[sdk.TopicPartition]int64{f.tp(1): 1}), sdk.ErrRebalanced, sdk.ErrRetriable)
	rig.Same(t, []string{"4"}, f.take(c, 1))
	rig.Must(t, c.Close())
	rig.Same(t, 2, f.committed())
}
