package conformance

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

// roll is a group of real clients, which are restarted one by one while they read and commit.
type roll struct {
	conn
	group string
	p     partition

	mu     sync.Mutex
	owners map[int32]int
	read   map[string]int
}

// member returns the function that stops it.
func (r *roll) member(number int, opts ...kgo.Opt) (stop func()) {
	own := func(gains bool) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) {
			r.mu.Lock()
			defer r.mu.Unlock()
			for _, index := range moved[r.p.topic] {
				if other, owned := r.owners[index]; gains && owned && other != number { // a client may be told twice
					r.Errorf("member %d is given partition %d, which member %d has", number, index, other)
				}
				if r.owners[index] = number; !gains {
					delete(r.owners, index)
				}
			}
		}
	}
	client, _ := r.client(append(opts, kgo.ConsumerGroup(r.group), kgo.ConsumeTopics(r.p.topic), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.HeartbeatInterval(100*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond), kgo.OnPartitionsAssigned(own(true)), kgo.OnPartitionsRevoked(own(false)))...)
	ctx, cancel := context.WithCancel(r.Context())
	var polling sync.WaitGroup
	polling.Go(func() {
		defer client.CloseAllowingRebalance()
		for ctx.Err() == nil {
			records := client.PollFetches(ctx).Records()
			err := client.CommitRecords(context.Background(), records...)
			r.mu.Lock()
			for _, record := range records {
				if err == nil { // a commit may cross a rebalance, on either protocol
					r.read[fmt.Sprint(record.Partition, "@", record.Offset)]++
				}
			}
			r.mu.Unlock()
			client.AllowRebalance()
		}
	})
	stop = func() { cancel(); polling.Wait() }
	r.Cleanup(stop)
	return stop
}

func (r *roll) settles(members int) {
	r.Helper()
	becomes(r.conn, "every member to have its share", func() []int {
		r.mu.Lock()
		defer r.mu.Unlock()
		shares := make([]int, members)
		for _, number := range r.owners {
			shares[number]++
		}
		return shares
	}, slices.Repeat([]int{2}, members))
	for index := range int32(2 * members) {
		p := r.p.sibling(index)
		end := r.write(p, values("x")) + 1
		becomes(r.conn, "the commit", func() int64 { return r.committed(r.group, p) }, end)
	}
}

func TestARunningGroupMovesToKIP848AndBack(t *testing.T) {
	t.Parallel()
	for name, balancer := range map[string]kgo.GroupBalancer{"eager": kgo.RangeBalancer(), "cooperative": kgo.CooperativeStickyBalancer()} {
		t.Run(name, func(t *testing.T) {
			c := start(t)
			r := &roll{conn: c, group: c.groupWith("consumer.heartbeat.interval.ms=500"), p: c.topic(6), owners: map[int32]int{}, read: map[string]int{}}
			stops := []func(){r.member(0, kgo.Balancers(balancer)), r.member(1, kgo.Balancers(balancer)), r.member(2, kgo.Balancers(balancer))}
			r.settles(len(stops))
			for _, step := range []struct {
				protocol kgo.Opt
				kind     string
			}{{kgo.ServerSideBalancer(), "consumer"}, {kgo.Balancers(balancer), "classic"}} {
				for i, stop := range stops {
					stop()
					stops[i] = r.member(i, step.protocol)
					r.settles(len(stops))
				}
				becomes(c, "the type", func() string { return c.listed(r.group, &kmsg.ListGroupsRequest{})[0].GroupType }, step.kind)
			}
			for _, stop := range stops {
				stop()
			}
			for record, times := range r.read {
				equal(c, "commits of "+record, times, 1)
			}
		})
	}
}

func TestAClassicMemberKeepsWhatItOwnsUntilItGivesItUp(t *testing.T) {
	c := start(t)
	group, p := c.newGroup(), c.topic(2)
	old, modern := c.reader(group, p.topic), c.consumer(group)
	owns := func(partitions ...int32) {
		old.request.Protocols[0].Metadata = (&kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{p.topic},
			OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: p.topic, Partitions: partitions}}}).AppendTo(nil)
	}
	rejoin := func() []int32 {
		old.join()
		var assignment kmsg.ConsumerMemberAssignment
		rig.Must(c, assignment.ReadFrom(old.sync().MemberAssignment))
		return assignment.Topics[0].Partitions
	}
	old.join()
	first := old.syncRequest(old)
	first.GroupAssignment[0].MemberAssignment = (&kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: p.topic, Partitions: []int32{0, 1}}}}).AppendTo(nil)
	c.expect("sync", call[*kmsg.SyncGroupResponse](old.conn, first).ErrorCode, nil)

	modern.beat(subscribe(p.topic))
	types := each(c.describeConsumers(group).Members, func(m kmsg.ConsumerGroupDescribeResponseGroupMember) int8 { return m.MemberType })
	equal(c, "member types", slices.Sorted(slices.Values(types)), []int8{0, 1})
	old.learnsOfRebalance()
	c.expect("an old request's commit", c.at(kmsg.OffsetCommit, 5).commitOffset(old.claim, p, 3), nil)
	owns(0, 1)
	kept := rejoin()
	equal(c, "partitions kept", len(kept), 1)
	modern.beat()
	equal(c, "what the other has meanwhile", len(modern.assigned[p.id]), 0)
	owns(kept...)
	equal(c, "partitions kept", rejoin(), kept)
	modern.gets(p, 1)
	c.expect("heartbeat", c.heartbeat(old.claim), nil)
	c.expect("a generation to come", c.heartbeat(claim{group: group, id: old.id, generation: old.generation + 1}), kerr.IllegalGeneration)
}

func TestAStaticMemberKeepsItsSeatAcrossProtocols(t *testing.T) {
	c := start(t)
	group, p := c.newGroup(), c.topic(2)
	other, old, modern, again := c.consumer(group), c.reader(group, p.topic), c.consumer(group), c.reader(group, p.topic)
	old.instance, modern.instance, again.instance = new("seat"), new("seat"), new("seat")
	other.beat(subscribe(unique()))
	old.join()
	modern.beat(subscribe(p.topic))
	modern.gets(p, 2)
	c.check("the old process is fenced", c.heartbeat(old.claim) != 0)
	modern.beat(epoch(-2))
	again.join()
	var assignment kmsg.ConsumerMemberAssignment
	rig.Must(c, assignment.ReadFrom(again.sync().MemberAssignment))
	equal(c, "partitions", len(assignment.Topics[0].Partitions), 2)
	equal(c, "members", len(c.describeConsumers(group).Members), 2)
}
