package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func serveShareGroupHeartbeat(ctx context.Context, c *Call, req *kmsg.ShareGroupHeartbeatRequest) kmsg.Response {
	switch {
	case !c.mayGroup(opRead, req.GroupID):
		return &kmsg.ShareGroupHeartbeatResponse{Version: req.Version, ErrorCode: kerr.GroupAuthorizationFailed.Code}
	case slices.ContainsFunc(req.SubscribedTopicNames, func(topic string) bool { return !c.mayTopic(opDescribe, topic) }):
		return &kmsg.ShareGroupHeartbeatResponse{Version: req.Version, ErrorCode: kerr.TopicAuthorizationFailed.Code}
	}
	return c.Groups.ShareGroupHeartbeat(ctx, groupClient(c), req)
}
