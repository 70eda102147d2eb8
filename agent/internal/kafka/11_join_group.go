package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/groups"
)

// Version 1 adds the rebalance time-out, 4 MEMBER_ID_REQUIRED, 5 static members, and 9 a leader that is
// told to skip the assignment. The connection waits for as long as the rebalance does.
func serveJoinGroup(ctx context.Context, c *Call, req *kmsg.JoinGroupRequest) kmsg.Response {
	if !c.mayGroup(opRead, req.Group) {
		return groups.RefuseJoin(req, kerr.GroupAuthorizationFailed.Code, "")
	}
	from := groupClient(c)
	from.Parked = func() {
		*req = kmsg.JoinGroupRequest{Version: req.Version, Group: req.Group, MemberID: req.MemberID}
		c.Tab.Settle() // or those who have joined could keep the rest out
	}
	return c.Groups.JoinGroup(ctx, from, req)
}
