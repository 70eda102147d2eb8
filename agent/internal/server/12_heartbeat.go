package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *conn) heartbeat(ctx context.Context, req *kmsg.HeartbeatRequest) kmsg.Response {
	resp := &kmsg.HeartbeatResponse{Version: req.Version, ErrorCode: kerr.GroupAuthorizationFailed.Code}
	if c.mayGroup(opRead, req.Group) {
		resp.ErrorCode = c.groups.Heartbeat(ctx, req)
	}
	return resp
}
