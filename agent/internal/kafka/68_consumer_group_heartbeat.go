package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Version 1 adds regex subscriptions, and has the client make its own member id.
func serveConsumerGroupHeartbeat(ctx context.Context, c *Call, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	switch {
	case !c.mayGroup(opRead, req.Group):
		return &kmsg.ConsumerGroupHeartbeatResponse{Version: req.Version, ErrorCode: kerr.GroupAuthorizationFailed.Code}
	case slices.ContainsFunc(req.SubscribedTopicNames, func(topic string) bool { return !c.mayTopic(opDescribe, topic) }):
		return &kmsg.ConsumerGroupHeartbeatResponse{Version: req.Version, ErrorCode: kerr.TopicAuthorizationFailed.Code}
	}
	return c.Groups.ConsumerGroupHeartbeat(ctx, groupClient(c), req)
}
