package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/metadata/state"
)

// checkGroup returns an error code unless the caller may do op on a group that this agent coordinates.
func (c *Call) checkGroup(op kmsg.ACLOperation, group string) int16 {
	if !c.mayGroup(op, group) {
		return kerr.GroupAuthorizationFailed.Code
	}
	return c.Groups.Check(group)
}

// viewGroups calls read with each group as it is now, or with an error code. The group is nil if there
// is none. Other entries may be applied between two calls.
func (c *Call) viewGroups(ctx context.Context, ids []string, read func(i int, s *state.State, g *state.Group, code int16)) {
	stale := c.barrier(ctx) != nil
	for i, id := range ids {
		code := c.checkGroup(opDescribe, id)
		if stale && (code == 0 || code == kerr.NotCoordinator.Code) {
			code = kerr.CoordinatorNotAvailable.Code
		}
		c.walk(func(s *state.State) { read(i, s, s.Groups[id], code) })
	}
}

// groupClient gives the host with a slash in front, as Kafka does and as tools that parse it expect.
func groupClient(c *Call) groups.Client {
	return groups.Client{ID: c.Client.ID, Host: "/" + c.caller.Host, MayDescribe: c.seesTopic}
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
