package conformance

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Helpers that take part in groups, step by step.

const shortestSession = 6000

// newGroup returns the name of a new one, once its coordinator is ready.
func (c conn) newGroup() string {
	c.Helper()
	name := unique()
	c.findCoordinator(groupCoordinator, name)
	c.settled(func() int16 { return c.describeGroup(name).ErrorCode })
	return name
}

func (c conn) describeGroup(name string) kmsg.DescribeGroupsResponseGroup {
	c.Helper()
	return call[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{Groups: []string{name}}).Groups[0]
}

// claim is who a request says it is from.
type claim struct {
	group, id  string
	instance   *string
	generation int32
}

func outsider(group string) claim { return claim{group: group, generation: -1} }

// member is a client on the classic protocol, with a connection of its own.
type member struct {
	conn
	claim
	request kmsg.JoinGroupRequest
}

// member supports one protocol, "first", with its name as the metadata.
func (c conn) member(group, name string) *member {
	return &member{c.redial(), claim{group: group}, kmsg.JoinGroupRequest{Group: group, SessionTimeoutMillis: longWait, RebalanceTimeoutMillis: longWait,
		ProtocolType: "opaque", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "first", Metadata: []byte(name)}}}}
}

// reader is a member that is a consumer of a topic.
func (c conn) reader(group, topic string) *member {
	m := c.member(group, string((&kmsg.ConsumerMemberMetadata{Topics: []string{topic}}).AppendTo(nil)))
	m.request.ProtocolType = "consumer"
	return m
}

func (m *member) tryJoin() *kmsg.JoinGroupResponse {
	m.Helper()
	m.request.MemberID, m.request.InstanceID = m.id, m.instance
	return call[*kmsg.JoinGroupResponse](m.conn, &m.request)
}

// beginJoin gets a member id where the version needs one, and sends the JoinGroup that may have to wait.
func (m *member) beginJoin() {
	m.Helper()
	if m.id == "" && m.instance == nil && m.versions[kmsg.JoinGroup] >= 4 {
		resp := m.tryJoin()
		m.expect("the first JoinGroup", resp.ErrorCode, kerr.MemberIDRequired)
		m.id = resp.MemberID
	}
	m.request.MemberID, m.request.InstanceID = m.id, m.instance
	m.send(&m.request)
}

func (m *member) endJoin() *kmsg.JoinGroupResponse {
	m.Helper()
	resp := receive[*kmsg.JoinGroupResponse](m.conn, &m.request)
	m.expect("JoinGroup", resp.ErrorCode, nil)
	m.id, m.generation = resp.MemberID, resp.Generation
	return resp
}

func (m *member) join() *kmsg.JoinGroupResponse {
	m.Helper()
	m.beginJoin()
	return m.endJoin()
}

// syncRequest assigns each of these members its own id.
func (m *member) syncRequest(to ...*member) *kmsg.SyncGroupRequest {
	return &kmsg.SyncGroupRequest{Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance,
		ProtocolType: &m.request.ProtocolType, Protocol: new("first"),
		GroupAssignment: each(to, func(other *member) kmsg.SyncGroupRequestGroupAssignment {
			return kmsg.SyncGroupRequestGroupAssignment{MemberID: other.id, MemberAssignment: []byte(other.id)}
		})}
}

func (m *member) sync(to ...*member) *kmsg.SyncGroupResponse {
	m.Helper()
	return call[*kmsg.SyncGroupResponse](m.conn, m.syncRequest(to...))
}

func (c conn) heartbeat(who claim) int16 {
	c.Helper()
	return call[*kmsg.HeartbeatResponse](c, &kmsg.HeartbeatRequest{Group: who.group, Generation: who.generation, MemberID: who.id, InstanceID: who.instance}).ErrorCode
}

func (m *member) learnsOfRebalance() {
	m.Helper()
	becomes(m.conn, "a heartbeat's answer", func() int16 { return m.heartbeat(m.claim) }, kerr.RebalanceInProgress.Code)
}

func (c conn) leave(who claim) int16 {
	c.Helper()
	resp := call[*kmsg.LeaveGroupResponse](c, &kmsg.LeaveGroupRequest{Group: who.group, MemberID: who.id,
		Members: []kmsg.LeaveGroupRequestMember{{MemberID: who.id, InstanceID: who.instance}}})
	if len(resp.Members) == 1 {
		return resp.Members[0].ErrorCode
	}
	return resp.ErrorCode
}

// form makes a stable group, in which the first leads.
func form(members ...*member) {
	leader := members[0]
	leader.Helper()
	leader.join()
	for _, m := range members[1:] {
		m.beginJoin()
	}
	if len(members) > 1 {
		becomes(leader.conn, "members", func() int { return len(leader.describeGroup(leader.group).Members) }, len(members))
		leader.join()
	}
	for _, m := range members[1:] {
		m.endJoin()
	}
	for _, m := range members {
		equal(m.conn, "assignment", string(m.sync(members...).MemberAssignment), m.id)
	}
}

// consumer is a client on the protocol of KIP-848.
type consumer struct {
	conn
	claim
	// assigned is what it was last told to read, by topic id.
	assigned map[[16]byte][]int32
}

type consumerHeartbeat = kmsg.ConsumerGroupHeartbeatRequest

func (c conn) consumer(group string) *consumer {
	return &consumer{conn: c, claim: claim{group: group, id: unique()}}
}

func (m *consumer) tryBeat(changes ...func(*consumerHeartbeat)) int16 {
	m.Helper()
	req := &consumerHeartbeat{Group: m.group, MemberID: m.id, MemberEpoch: m.generation, InstanceID: m.instance, RebalanceTimeoutMillis: -1}
	if m.generation == 0 {
		req.RebalanceTimeoutMillis, req.Topics = longWait, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	}
	resp := call[*kmsg.ConsumerGroupHeartbeatResponse](m.conn, with(req, changes))
	if resp.ErrorCode == 0 {
		m.generation = resp.MemberEpoch
		m.check("it is told when to call again", resp.MemberEpoch < 0 || resp.HeartbeatIntervalMillis > 0)
	}
	if resp.Assignment != nil {
		m.assigned = map[[16]byte][]int32{}
		for _, topic := range resp.Assignment.Topics {
			m.assigned[topic.TopicID] = slices.Sorted(slices.Values(topic.Partitions))
		}
	}
	return resp.ErrorCode
}

func (m *consumer) beat(changes ...func(*consumerHeartbeat)) {
	m.Helper()
	m.expect("ConsumerGroupHeartbeat", m.tryBeat(changes...), nil)
}

// acknowledge says that it now reads just what it was told to.
func (m *consumer) acknowledge(req *consumerHeartbeat) {
	req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for id, partitions := range m.assigned {
		req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: id, Partitions: partitions})
	}
}

// gets calls until it has been told to read that many partitions of a topic. It acknowledges nothing.
func (m *consumer) gets(p partition, count int) {
	m.Helper()
	becomes(m.conn, "the number of partitions", func() int {
		m.beat()
		return len(m.assigned[p.id])
	}, count)
}

func subscribe(topics ...string) func(*consumerHeartbeat) {
	return func(req *consumerHeartbeat) { req.SubscribedTopicNames = topics }
}

func epoch(n int32) func(*consumerHeartbeat) {
	return func(req *consumerHeartbeat) { req.MemberEpoch = n }
}

func (c conn) commitOffset(who claim, p partition, offset int64, changes ...func(*kmsg.OffsetCommitRequestTopicPartition)) int16 {
	c.Helper()
	entry := with(&kmsg.OffsetCommitRequestTopicPartition{Partition: p.index, Offset: offset, Timestamp: -1, LeaderEpoch: -1}, changes)
	req := &kmsg.OffsetCommitRequest{Group: who.group, Generation: who.generation, MemberID: who.id, InstanceID: who.instance, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: p.topic, TopicID: p.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{*entry}}}}
	return call[*kmsg.OffsetCommitResponse](c, req).Topics[0].Partitions[0].ErrorCode
}

type fetchedOffset = kmsg.OffsetFetchResponseGroupTopicPartition

// fetchOffsets asks for partitions of one topic, or for everything if there are none.
func (c conn) fetchOffsets(who claim, stable bool, partitions ...partition) (offsets []fetchedOffset, code int16) {
	c.Helper()
	req := &kmsg.OffsetFetchRequest{Group: who.group, RequireStable: stable, Groups: []kmsg.OffsetFetchRequestGroup{{Group: who.group, MemberEpoch: who.generation}}}
	if who.id != "" {
		req.Groups[0].MemberID = &who.id
	}
	if len(partitions) > 0 {
		indexes := each(partitions, func(p partition) int32 { return p.index })
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: partitions[0].topic, Partitions: indexes}}
		req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: partitions[0].topic, TopicID: partitions[0].id, Partitions: indexes}}
	}
	resp := call[*kmsg.OffsetFetchResponse](c, req)
	for _, topic := range resp.Topics {
		offsets = append(offsets, each(topic.Partitions, func(p kmsg.OffsetFetchResponseTopicPartition) fetchedOffset { return fetchedOffset(p) })...)
	}
	for _, group := range resp.Groups {
		for _, topic := range group.Topics {
			offsets = append(offsets, topic.Partitions...)
		}
		resp.ErrorCode = group.ErrorCode
	}
	return offsets, resp.ErrorCode
}

func (c conn) committed(group string, p partition) int64 {
	c.Helper()
	offsets, code := c.fetchOffsets(outsider(group), false, p)
	c.expect("OffsetFetch", code, nil)
	c.expect("OffsetFetch of the partition", offsets[0].ErrorCode, nil)
	return offsets[0].Offset
}
