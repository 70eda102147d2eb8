package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func serveHeartbeat(ctx context.Context, c *Call, req *kmsg.HeartbeatRequest) kmsg.Response {
	resp := &kmsg.HeartbeatResponse{Version: req.Version, ErrorCode: kerr.GroupAuthorizationFailed.Code}
	if c.mayGroup(opRead, req.Group) {
		resp.ErrorCode = c.Groups.Heartbeat(ctx, req)
	}
	return resp
}
