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

// This is for classic groups. Any other is "Dead", and from version 6 also GROUP_ID_NOT_FOUND. Members'
// metadata and assignments are shown only while the group is stable.
func serveDescribeGroups(ctx context.Context, c *Call, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp, ids := req.ResponseKind().(*kmsg.DescribeGroupsResponse), distinct(req.Groups)
	c.viewGroups(ctx, ids, func(i int, _ *state.State, g *state.Group, code int16) {
		answer := kmsg.DescribeGroupsResponseGroup{Group: ids[i], ErrorCode: code, AuthorizedOperations: math.MinInt32}
		switch {
		case code != 0:
		case g != nil && !g.Incremental:
			describeClassicGroup(g, &answer)
		case req.Version >= 6:
			answer.State = "Dead"
			answer.ErrorCode, answer.ErrorMessage = noSuchGroup(g, "classic").fields()
		default:
			answer.State = "Dead"
		}
		if answer.ErrorCode == 0 {
			answer.AuthorizedOperations = c.authorizedOperations(req.IncludeAuthorizedOperations, kmsg.ACLResourceTypeGroup, ids[i])
		}
		resp.Groups = append(resp.Groups, answer)
	})
	return resp
}

func noSuchGroup(g *state.Group, kind string) problem {
	if g == nil {
		return fail(kerr.GroupIDNotFound, "the group does not exist")
	}
	return fail(kerr.GroupIDNotFound, "the group is not a %s group", kind)
}

func describeClassicGroup(g *state.Group, answer *kmsg.DescribeGroupsResponseGroup) {
	answer.State, answer.ProtocolType = g.StateName(), g.ProtocolType
	for _, id := range slices.Sorted(maps.Keys(g.Members)) {
		m := g.Members[id]
		member := kmsg.DescribeGroupsResponseGroupMember{MemberID: id, InstanceID: groups.OrNull(m.InstanceID), ClientID: m.ClientID, ClientHost: m.ClientHost}
		if g.Phase == state.Settled {
			answer.Protocol, member.MemberAssignment = g.Protocol, m.Assignment
			member.ProtocolMetadata, _ = m.Metadata(g.Protocol)
		}
		answer.Members = append(answer.Members, member)
	}
}
