package kafka

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/metadata/state"
)

// memberTypes is what version 1 says of a member, by whether it speaks the classic protocol.
var memberTypes = map[bool]int8{true: 0, false: 1}

// This is for groups on the protocol of KIP-848. On GROUP_ID_NOT_FOUND clients try DescribeGroups.
func serveConsumerGroupDescribe(ctx context.Context, c *Call, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	resp, ids := req.ResponseKind().(*kmsg.ConsumerGroupDescribeResponse), distinct(req.Groups)
	c.viewGroups(ctx, ids, func(i int, s *state.State, g *state.Group, code int16) {
		answer := kmsg.ConsumerGroupDescribeResponseGroup{Group: ids[i], ErrorCode: code, AuthorizedOperations: math.MinInt32}
		if code == 0 && (g == nil || g.Type() != "consumer") {
			answer.ErrorCode, answer.ErrorMessage = noSuchGroup(g, "consumer").fields()
		} else if code == 0 {
			if members, visible := describeConsumers(c, s, g); visible {
				answer.State, answer.Epoch, answer.AssignmentEpoch, answer.AssignorName, answer.Members = g.StateName(), g.Generation, g.TargetEpoch, g.Protocol, members
				answer.AuthorizedOperations = c.authorizedOperations(req.IncludeAuthorizedOperations, kmsg.ACLResourceTypeGroup, ids[i])
			} else {
				answer.ErrorCode, answer.ErrorMessage = fail(kerr.TopicAuthorizationFailed, "the group reads topics that you may not describe").fields()
			}
		}
		resp.Groups = append(resp.Groups, answer)
	})
	return resp
}

func describeConsumers(c *Call, s *state.State, g *state.Group) (members []kmsg.ConsumerGroupDescribeResponseGroupMember, visible bool) {
	visible = true
	assignment := func(partitions []state.PartitionID) (a kmsg.Assignment) {
		for t, indexes := range groups.ByTopic(s, partitions) {
			visible = visible && c.mayTopic(opDescribe, t.Name)
			a.TopicPartitions = append(a.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: t.ID, Topic: t.Name, Partitions: indexes})
		}
		return a
	}
	for _, id := range slices.Sorted(maps.Keys(g.Members)) {
		m := g.Members[id]
		members = append(members, kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: id, InstanceID: groups.OrNull(m.InstanceID), RackID: groups.OrNull(m.Rack), MemberEpoch: m.Epoch,
			ClientID: m.ClientID, ClientHost: m.ClientHost, SubscribedTopics: m.Topics, SubscribedTopicRegex: new(m.Regex),
			Assignment: assignment(state.SortedPartitions(m.Assigned)), TargetAssignment: assignment(m.Target), MemberType: memberTypes[m.Classic()],
		})
	}
	return members, visible
}
