package conformance

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c conn) describeConsumers(group string) kmsg.ConsumerGroupDescribeResponseGroup {
	c.Helper()
	return call[*kmsg.ConsumerGroupDescribeResponse](c, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}).Groups[0]
}

func TestPartitionMovesOnlyOnceItIsGivenBack(t *testing.T) {
	start(t).eachVersion(kmsg.ConsumerGroupHeartbeat, func(c conn, _ int16) {
		group, p := c.newGroup(), c.topic(4)
		a, b := c.consumer(group), c.consumer(group)
		a.beat(subscribe(p.topic))
		a.gets(p, 4)
		a.beat(a.acknowledge)
		before := a.claim

		b.beat(subscribe(p.topic))
		a.gets(p, 2)
		equal(c, "epoch while it gives partitions back", a.generation, before.generation)
		b.beat()
		equal(c, "what the newcomer has meanwhile", b.assigned, nil)
		equal(c, "state", c.describeConsumers(group).State, "Reconciling")

		a.beat(a.acknowledge)
		b.gets(p, 2)
		equal(c, "partitions", slices.Sorted(slices.Values(slices.Concat(a.assigned[p.id], b.assigned[p.id]))), []int32{0, 1, 2, 3})
		c.check("both are in a later epoch", a.generation == b.generation && a.generation > before.generation)

		c.expect("the epoch before, as after a lost answer", a.tryBeat(epoch(before.generation), a.acknowledge), nil)
		c.expect("the epoch before, with another's partitions", a.tryBeat(epoch(before.generation), b.acknowledge), kerr.FencedMemberEpoch)
		c.expect("an epoch to come", a.tryBeat(epoch(99)), kerr.FencedMemberEpoch)

		b.beat(epoch(-1))
		c.expect("after leaving", b.tryBeat(epoch(a.generation)), kerr.UnknownMemberID)
		a.gets(p, 4)
	})
}

func TestConsumerHeartbeatChecksItsInput(t *testing.T) {
	c := start(t)
	group := c.newGroup()
	for name, test := range map[string]struct {
		change func(*consumerHeartbeat)
		want   *kerr.Error
	}{
		"no group":                   {func(r *consumerHeartbeat) { r.Group = "" }, kerr.InvalidRequest},
		"no member id":               {func(r *consumerHeartbeat) { r.MemberID = "" }, kerr.InvalidRequest},
		"no subscription":            {func(r *consumerHeartbeat) { r.SubscribedTopicNames = nil }, kerr.InvalidRequest},
		"no rebalance time-out":      {func(r *consumerHeartbeat) { r.RebalanceTimeoutMillis = -1 }, kerr.InvalidRequest},
		"no list of partitions":      {func(r *consumerHeartbeat) { r.Topics = nil }, kerr.InvalidRequest},
		"a static leave, not static": {epoch(-2), kerr.InvalidRequest},
		"an unknown assignor":        {func(r *consumerHeartbeat) { r.ServerAssignor = new("lottery") }, kerr.UnsupportedAssignor},
		"a bad regex":                {func(r *consumerHeartbeat) { r.SubscribedTopicRegex = new("(") }, kerr.InvalidRegularExpression},
	} {
		c.expect(name, c.consumer(group).tryBeat(subscribe("any"), test.change), test.want)
	}
}

func TestRangeAssignorKeepsTopicsTogether(t *testing.T) {
	c := start(t)
	group, left, right := c.newGroup(), c.topic(3), c.topic(3)
	a, b := c.consumer(group), c.consumer(group)
	a.instance, b.instance = new("a"), new("b")
	for _, m := range []*consumer{a, b} {
		m.beat(subscribe(left.topic, right.topic), func(req *consumerHeartbeat) { req.ServerAssignor = new("range") })
	}
	a.gets(left, 2)
	a.beat(a.acknowledge)
	b.gets(left, 1)
	equal(c, "the first", a.assigned, map[[16]byte][]int32{left.id: {0, 1}, right.id: {0, 1}})
	equal(c, "the second", b.assigned, map[[16]byte][]int32{left.id: {2}, right.id: {2}})
	equal(c, "assignor", c.describeConsumers(group).AssignorName, "range")
}

func TestAssignmentFollowsTopics(t *testing.T) {
	c := start(t)
	p, later := c.topic(1), unique()
	m := c.consumer(c.newGroup())
	m.beat(subscribe(p.topic, later))
	m.gets(p, 1)
	c.expect("grow", c.grow(p.topic, 3, false), nil)
	m.gets(p, 3)
	c.expect("create", c.create(createRequest(later, 2)).ErrorCode, nil)
	m.gets(c.led(later, 2), 2)
	c.expect("delete", c.deleteTopic(p.topic), nil)
	m.gets(p, 0)
}

func TestRegexMatchesWholeNames(t *testing.T) {
	c := start(t)
	prefix := unique()
	for _, suffix := range []string{"-1", "-12", "-12x"} {
		c.expect("create", c.create(createRequest(prefix+suffix, 1)).ErrorCode, nil)
	}
	one, twelve, _ := c.led(prefix+"-1", 1), c.led(prefix+"-12", 1), c.led(prefix+"-12x", 1)
	m := c.consumer(c.newGroup())
	m.beat(func(req *consumerHeartbeat) { req.SubscribedTopicRegex = new(prefix + "-(1|12)") })
	m.gets(one, 1)
	equal(c, "assignment", m.assigned, map[[16]byte][]int32{one.id: {0}, twelve.id: {0}})
}

func TestStaticConsumerKeepsItsPartitions(t *testing.T) {
	c := start(t)
	group, p := c.newGroup(), c.topic(2)
	old, next := c.consumer(group), c.consumer(group)
	old.instance, next.instance = new("a"), new("a")
	old.beat(subscribe(p.topic))
	old.gets(p, 2)
	before := old.generation
	c.expect("a second process", next.tryBeat(subscribe(p.topic)), kerr.UnreleasedInstanceID)
	old.beat(epoch(-2))
	next.beat(subscribe(p.topic))
	equal(c, "epoch and assignment", []any{next.generation, next.assigned}, []any{before, old.assigned})
	c.expect("the old process", old.tryBeat(epoch(before)), kerr.FencedInstanceID)
	c.expect("an operator removes it", c.leave(claim{group: group, instance: old.instance}), nil)
	equal(c, "state", c.describeConsumers(group).State, "Empty")
}

func TestConsumerThatKeepsPartitionsTooLongIsPutOut(t *testing.T) {
	c := start(t)
	group, p := c.newGroup(), c.topic(2)
	slow, other := c.consumer(group), c.consumer(group)
	slow.beat(subscribe(p.topic), func(req *consumerHeartbeat) { req.RebalanceTimeoutMillis = 500 })
	slow.gets(p, 2)
	other.beat(subscribe(p.topic))
	becomes(c, "its heartbeat's answer", func() int16 { return slow.tryBeat() }, kerr.UnknownMemberID.Code)
	other.gets(p, 2)
}

func TestConsumerGroupDescribe(t *testing.T) {
	c := start(t)
	group, p := c.newGroup(), c.topic(1)
	c.expect("an unknown group", c.describeConsumers(group).ErrorCode, kerr.GroupIDNotFound)
	m := c.consumer(group)
	m.beat(subscribe(p.topic), func(req *consumerHeartbeat) { req.RackID = new("east") })
	m.gets(p, 1)
	c.expect("as a classic group", c.describeGroup(group).ErrorCode, kerr.GroupIDNotFound)
	equal(c, "listed", c.listed(group, &kmsg.ListGroupsRequest{}), []kmsg.ListGroupsResponseGroup{{Group: group, ProtocolType: "consumer", GroupState: "Stable", GroupType: "consumer"}})
	c.eachVersion(kmsg.ConsumerGroupDescribe, func(c conn, version int16) {
		got := c.describeConsumers(group)
		equal(c, "group", []any{got.State, got.Epoch, got.AssignmentEpoch, got.AssignorName}, []any{"Stable", m.generation, m.generation, "uniform"})
		all := kmsg.Assignment{TopicPartitions: []kmsg.AssignmentTopicPartition{{TopicID: p.id, Topic: p.topic, Partitions: []int32{0}}}}
		equal(c, "members", got.Members, []kmsg.ConsumerGroupDescribeResponseGroupMember{{MemberID: m.id, RackID: new("east"), MemberEpoch: m.generation,
			ClientID: clientID, ClientHost: got.Members[0].ClientHost, SubscribedTopics: []string{p.topic}, SubscribedTopicRegex: new(""),
			Assignment: all, TargetAssignment: all, MemberType: []int8{-1, 1}[version]}})
	})
}

func TestEmptyGroupMayChangeProtocol(t *testing.T) {
	c := start(t)
	group, p := c.newGroup(), c.topic(1)
	classic, modern := c.member(group, "a"), c.consumer(group)
	form(classic)
	c.expect("commit", c.commitOffset(classic.claim, p, 7), nil)
	c.expect("the new protocol, while it has members", modern.tryBeat(subscribe(p.topic)), kerr.GroupIDNotFound)
	c.leave(classic.claim)

	modern.beat(subscribe(p.topic))
	equal(c, "offset", c.committed(group, p), 7)
	c.expect("what is no consumer, while it has members", c.member(group, "b").tryJoin().ErrorCode, kerr.InconsistentGroupProtocol)
	modern.beat(epoch(-1))

	form(c.member(group, "b"))
	equal(c, "offset", c.committed(group, p), 7)
}
