package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

func serveAddOffsetsToTxn(ctx context.Context, c *Call, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AddOffsetsToTxnResponse)
	switch {
	case !c.mayTransaction(opWrite, req.TransactionalID):
		resp.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
	case !c.mayGroup(opRead, req.Group):
		resp.ErrorCode = kerr.GroupAuthorizationFailed.Code
	default:
		producer := state.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
		resp.ErrorCode = addToTransaction(ctx, c, &state.AddToTransaction{ID: req.TransactionalID, Producer: producer, Groups: []string{req.Group}}, req.Version >= 2)
	}
	return resp
}
