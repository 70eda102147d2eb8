package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/metadata/state"
)

// groupRequests is the part of the table that the group coordinator serves.
func groupRequests() map[kmsg.Key]request {
	return map[kmsg.Key]request{
		kmsg.OffsetCommit:           {max: 10, serve: typed((*conn).offsetCommit)},
		kmsg.OffsetFetch:            {max: 10, serve: typed((*conn).offsetFetch)},
		kmsg.JoinGroup:              {max: 9, serve: typed((*conn).joinGroup)},
		kmsg.Heartbeat:              {max: 4, serve: typed((*conn).heartbeat)},
		kmsg.LeaveGroup:             {max: 5, serve: typed((*conn).leaveGroup)},
		kmsg.SyncGroup:              {max: 5, serve: typed((*conn).syncGroup)},
		kmsg.DescribeGroups:         {max: 6, serve: typed((*conn).describeGroups)},
		kmsg.ListGroups:             {max: 5, serve: typed((*conn).listGroups)},
		kmsg.TxnOffsetCommit:        {max: 5, serve: typed((*conn).txnOffsetCommit)},
		kmsg.DeleteGroups:           {max: 2, serve: typed((*conn).deleteGroups)},
		kmsg.OffsetDelete:           {max: 0, serve: typed((*conn).offsetDelete)},
		kmsg.ConsumerGroupHeartbeat: {max: 1, serve: typed((*conn).consumerGroupHeartbeat)},
		kmsg.ConsumerGroupDescribe:  {max: 1, serve: typed((*conn).consumerGroupDescribe)},
	}
}

// checkGroup returns an error code unless the caller may do op on a group that this agent coordinates.
func (c *conn) checkGroup(op kmsg.ACLOperation, group string) int16 {
	if !c.mayGroup(op, group) {
		return kerr.GroupAuthorizationFailed.Code
	}
	return c.groups.Check(group)
}

// viewGroups calls read with each group as it is now, or with an error code. The group is nil if there
// is none. Other entries may be applied between two calls.
func (c *conn) viewGroups(ctx context.Context, ids []string, read func(i int, s *state.State, g *state.Group, code int16)) {
	stale := c.barrier(ctx) != nil
	for i, id := range ids {
		code := c.checkGroup(opDescribe, id)
		if code == 0 && stale {
			code = kerr.CoordinatorNotAvailable.Code
		}
		c.Journal.View(func(s *state.State) { read(i, s, s.Groups[id], code) })
	}
}

// groupClient gives the host with a slash in front, as Kafka does and as tools that parse it expect.
func (c *conn) groupClient() groups.Client {
	return groups.Client{ID: c.clientID, Host: "/" + c.caller.Host, MayDescribe: func(topic string) bool { return c.mayTopic(opDescribe, topic) }}
}

// distinct drops repeats, which would let a small request ask for a vast response.
func distinct(ids []string) (once []string) {
	seen := map[string]bool{}
	for _, id := range ids {
		if !seen[id] {
			seen[id], once = true, append(once, id)
		}
	}
	return once
}
