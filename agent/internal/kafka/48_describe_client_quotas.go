package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Quotas cannot be set, so there are none. kafka-configs asks whenever it describes users.

func serveDescribeClientQuotas(ctx context.Context, c *Call, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeClientQuotasResponse)
	resp.ErrorCode, resp.ErrorMessage = c.mayManage(ctx, opDescribeConfigs).fields()
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	return resp
}
