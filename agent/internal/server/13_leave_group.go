package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Version 3 names many members, by member id or by instance id.
func (c *conn) leaveGroup(ctx context.Context, req *kmsg.LeaveGroupRequest) kmsg.Response {
	if !c.mayGroup(opRead, req.Group) {
		return &kmsg.LeaveGroupResponse{Version: req.Version, ErrorCode: kerr.GroupAuthorizationFailed.Code}
	}
	return c.groups.LeaveGroup(ctx, req)
}
