package kafka

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/metadata/state"
)

func serveShareGroupDescribe(ctx context.Context, c *Call, req *kmsg.ShareGroupDescribeRequest) kmsg.Response {
	resp, ids := req.ResponseKind().(*kmsg.ShareGroupDescribeResponse), distinct(req.GroupIDs)
	c.viewGroups(ctx, ids, func(i int, s *state.State, g *state.Group, code int16) {
		answer := kmsg.ShareGroupDescribeResponseGroup{GroupID: ids[i], ErrorCode: code, AuthorizedOperations: math.MinInt32}
		if code == 0 && (g == nil || !g.Shares()) {
			answer.ErrorCode, answer.ErrorMessage = noSuchGroup(g, "share").fields()
		} else if code == 0 {
			if members, visible := describeConsumers(c, s, g); visible {
				answer.GroupState, answer.GroupEpoch, answer.AssignmentEpoch, answer.Assignor = g.StateName(), g.Generation, g.TargetEpoch, groups.ShareAssignor
				answer.Members = shareMembers(members)
				answer.AuthorizedOperations = c.authorizedOperations(req.IncludeAuthorizedOperations, kmsg.ACLResourceTypeGroup, ids[i])
			} else {
				answer.ErrorCode, answer.ErrorMessage = fail(kerr.TopicAuthorizationFailed, "the group reads topics that you may not describe").fields()
			}
		}
		resp.Groups = append(resp.Groups, answer)
	})
	return resp
}

func shareMembers(consumers []kmsg.ConsumerGroupDescribeResponseGroupMember) (members []kmsg.ShareGroupDescribeResponseGroupMember) {
	for _, m := range consumers {
		member := kmsg.ShareGroupDescribeResponseGroupMember{
			MemberID: m.MemberID, RackID: m.RackID, MemberEpoch: m.MemberEpoch, ClientID: m.ClientID, ClientHost: m.ClientHost, SubscribedTopicNames: m.SubscribedTopics,
		}
		for _, t := range m.Assignment.TopicPartitions {
			member.Assignment.TopicPartitions = append(member.Assignment.TopicPartitions, kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition(t))
		}
		members = append(members, member)
	}
	return members
}

func shareGroupDescribeCost(_ *Call, s *state.State, req *kmsg.ShareGroupDescribeRequest) int {
	return membersCost(s, req.GroupIDs)
}
