package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// From version 5 a member repeats the protocol that it was told of.
func serveSyncGroup(ctx context.Context, c *Call, req *kmsg.SyncGroupRequest) kmsg.Response {
	switch {
	case req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil):
		return &kmsg.SyncGroupResponse{Version: req.Version, ErrorCode: kerr.InconsistentGroupProtocol.Code}
	case !c.mayGroup(opRead, req.Group):
		return &kmsg.SyncGroupResponse{Version: req.Version, ErrorCode: kerr.GroupAuthorizationFailed.Code}
	}
	from := groupClient(c)
	from.Parked = func() {
		*req = kmsg.SyncGroupRequest{Version: req.Version, Group: req.Group}
		c.Tab.Settle() // or those who wait for the leader could keep it out
	}
	return c.Groups.SyncGroup(ctx, from, req)
}
