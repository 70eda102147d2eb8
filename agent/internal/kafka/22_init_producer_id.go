package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// From version 3 a client may send the id and epoch that it holds, to ask for a bump (KIP-360).
// Version 4 knows PRODUCER_FENCED. Any agent can answer: the journal is the coordinator.

// maxTransactionalIDBytes caps an id, which every agent holds in memory.
const maxTransactionalIDBytes = 1024

func serveInitProducerID(ctx context.Context, c *Call, req *kmsg.InitProducerIDRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.InitProducerIDResponse)
	resp.ProducerEpoch = -1
	command, code := planInit(c, req)
	if code == 0 {
		outcome := c.appendEnd(ctx, valueOf(req.TransactionalID), command)
		if code = coordinatorCode(outcome, req.Version >= 4); code == 0 {
			producer := command.Answer(outcome.Result)
			resp.ProducerID, resp.ProducerEpoch = producer.ID, producer.Epoch
		} else if req.TransactionalID == nil {
			code = kerr.CoordinatorLoadInProgress.Code // such a client has no coordinator to look for
		}
	}
	resp.ErrorCode = code
	return resp
}

func planInit(c *Call, req *kmsg.InitProducerIDRequest) (state.Asking[state.Producer], int16) {
	id, timeout := valueOf(req.TransactionalID), time.Duration(req.TransactionTimeoutMillis)*time.Millisecond
	switch {
	case req.TransactionalID != nil && !c.mayTransaction(opWrite, id):
		return nil, kerr.TransactionalIDAuthorizationFailed.Code
	case req.TransactionalID == nil && !c.rules.GrantsAny(c.caller, opWrite, kmsg.ACLResourceTypeTopic) && !c.mayCluster(kmsg.ACLOperationIdempotentWrite):
		return nil, kerr.ClusterAuthorizationFailed.Code
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1):
		return nil, kerr.InvalidRequest.Code
	case req.TransactionalID == nil:
		return &state.NewProducer{}, 0
	case id == "" || len(id) > maxTransactionalIDBytes:
		return nil, kerr.InvalidRequest.Code
	case timeout <= 0 || timeout > c.MaxTransactionTimeout:
		return nil, kerr.InvalidTransactionTimeout.Code
	}
	return &state.InitTransactions{ID: id, TimeoutMs: req.TransactionTimeoutMillis, Current: state.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}}, 0
}
