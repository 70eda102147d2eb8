package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Version 3 names many members, by member id or by instance id.
func serveLeaveGroup(ctx context.Context, c *Call, req *kmsg.LeaveGroupRequest) kmsg.Response {
	if !c.mayGroup(opRead, req.Group) {
		return &kmsg.LeaveGroupResponse{Version: req.Version, ErrorCode: kerr.GroupAuthorizationFailed.Code}
	}
	return c.Groups.LeaveGroup(ctx, req)
}
