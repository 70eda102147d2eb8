package kafka

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// Tools ask every broker and add the answers up, so an agent answers for its own slots. Version 4 adds a
// filter by state, and version 5 by type.
func serveListGroups(ctx context.Context, c *Call, req *kmsg.ListGroupsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
	if c.barrier(ctx) != nil {
		resp.ErrorCode = kerr.CoordinatorNotAvailable.Code
		return resp
	}
	c.walk(func(s *state.State) {
		for id, g := range s.Groups {
			c.pause()
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{Group: id, ProtocolType: g.ProtocolType, GroupState: g.StateName(), GroupType: g.Type()})
		}
	})
	inState, ofType, all := nameFilter(req.StatesFilter), nameFilter(req.TypesFilter), c.seesCluster()
	resp.Groups = slices.DeleteFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool {
		return !c.owns(state.SlotOf(g.Group)) || !inState(g.GroupState) || !ofType(g.GroupType) || !all && !c.allows(opDescribe, kmsg.ACLResourceTypeGroup, g.Group)
	})
	slices.SortFunc(resp.Groups, func(a, b kmsg.ListGroupsResponseGroup) int { return strings.Compare(a.Group, b.Group) })
	return resp
}

// nameFilter passes the names given, in any case, or everything if there are none.
func nameFilter(names []string) func(string) bool {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[strings.ToLower(strings.TrimSpace(name))] = true
	}
	return func(name string) bool { return len(wanted) == 0 || wanted[strings.ToLower(name)] }
}
