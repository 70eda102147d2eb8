package groups

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// A share group's members do not own their partitions, so each has its target at once.

const (
	// maxShareMembers is the most that Kafka can be set to allow. Past it, GROUP_MAX_SIZE_REACHED.
	maxShareMembers = 1000
	// ShareAssignor is what Kafka calls its one assignor for share groups.
	ShareAssignor = "simple"
)

// ShareGroupHeartbeat joins, leaves and subscribes, and tells the member where to fetch. A null field means "as before".
func (c *Coordinator) ShareGroupHeartbeat(ctx context.Context, from Client, req *kmsg.ShareGroupHeartbeatRequest) *kmsg.ShareGroupHeartbeatResponse {
	resp := req.ResponseKind().(*kmsg.ShareGroupHeartbeatResponse)
	like := &heartbeatRequest{Version: 1, Group: req.GroupID, MemberID: req.MemberID, MemberEpoch: req.MemberEpoch, RackID: req.RackID,
		SubscribedTopicNames: req.SubscribedTopicNames, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{}}
	code, problem := checkHeartbeat(like)
	if req.MemberEpoch == joinEpoch && len(req.SubscribedTopicNames) == 0 {
		code, problem = kerr.InvalidRequest.Code, "joining needs a subscription"
	}
	if code == 0 {
		code = c.serve(ctx, req.GroupID, func(g *group, done reply) {
			var code int16
			code, problem = g.shareHeartbeat(from, like, resp)
			g.answer(done, code)
		})
	}
	if code != 0 {
		return &kmsg.ShareGroupHeartbeatResponse{Version: req.Version, ErrorCode: code, ErrorMessage: OrNull(problem)}
	}
	return resp
}

func (g *group) shareHeartbeat(from Client, req *heartbeatRequest, resp *kmsg.ShareGroupHeartbeatResponse) (code int16, problem string) {
	var exists bool
	g.c.journal.View(func(s *state.State) { exists = s.Groups[g.id] != nil })
	m := g.members[req.MemberID]
	switch joins := req.MemberEpoch == joinEpoch; {
	case !g.Shares() && (exists || len(g.members)+len(g.invited) > 0):
		return kerr.GroupIDNotFound.Code, "the id belongs to a group that is not a share group: choose another, or delete that one"
	case joins && m == nil && len(g.members) >= maxShareMembers:
		return kerr.GroupMaxSizeReached.Code, "the group has as many members as it may: use fewer, each with more threads"
	case joins:
	case m == nil:
		return kerr.UnknownMemberID.Code, ""
	case req.MemberEpoch == leaveEpoch:
		g.depart(m, leaveEpoch)
		resp.MemberID, resp.MemberEpoch = &req.MemberID, leaveEpoch
		return 0, ""
	case req.MemberEpoch != m.Epoch && req.MemberEpoch != m.PreviousEpoch:
		return kerr.FencedMemberEpoch.Code, "the member must join again"
	}
	settings := g.settings()
	g.followTopics()
	to := g.asRequested(m, from, req)
	to.SessionTimeoutMs = settings.Number(topicconfig.ShareSession)
	if code := g.admits(m, &to); code != 0 {
		return code, "the group has as many subscriptions as it may: use several groups"
	}
	g.Incremental, g.ProtocolType = true, state.ShareProtocolType
	m = g.enrol(m, to, req)
	g.retarget()
	if to = m.GroupMember; m.Epoch != g.TargetEpoch {
		to.PreviousEpoch, to.Epoch, to.Assigned = m.Epoch, g.TargetEpoch, map[state.PartitionID]int32{}
		for _, id := range m.Target {
			to.Assigned[id] = 0
		}
		g.set(m, to)
	}
	g.keepAlive(m)

	resp.MemberID, resp.MemberEpoch, resp.HeartbeatIntervalMillis = &m.id, m.Epoch, settings.Number(topicconfig.ShareHeartbeat)
	if req.MemberEpoch != m.Epoch || req.SubscribedTopicNames != nil {
		resp.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{}
		for _, t := range g.assignmentOf(m).Topics {
			resp.Assignment.TopicPartitions = append(resp.Assignment.TopicPartitions, kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition(t))
		}
	}
	return 0, ""
}

// assignShares pairs each topic's subscribers with its partitions in turn, until every one of both has been paired.
func assignShares(subscribers []subscriber, sizes map[uint32]int32) [][]state.PartitionID {
	shares, readers := make([][]state.PartitionID, len(subscribers)), readersOf(subscribers)
	for _, topic := range slices.Sorted(maps.Keys(readers)) {
		members, size := readers[topic], int(sizes[topic])
		for turn := range max(len(members), size) {
			i := members[turn%len(members)]
			shares[i] = append(shares[i], state.PartitionID{Topic: topic, Index: int32(turn % size)})
		}
	}
	return shares
}
