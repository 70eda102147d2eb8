package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Data never moves between agents, so there are none. kafka-topics asks before it describes a topic.

func serveListPartitionReassignments(ctx context.Context, c *Call, req *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListPartitionReassignmentsResponse)
	resp.ErrorCode, resp.ErrorMessage = c.mayManage(ctx, opDescribe).fields()
	return resp
}
