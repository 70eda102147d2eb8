package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// Version 5 is transaction version 2: every end bumps the epoch, so a delayed one is fenced.
//
// Before that, nothing in the request tells one transaction from the next. So a connection may end
// only the transaction that it has been told of: by its own AddPartitionsToTxn or AddOffsetsToTxn, or by
// CONCURRENT_TRANSACTIONS in answer to an EndTxn. A live client retries that; a delayed request cannot.

// maxNotedTransactions bounds what a connection remembers. Past it, an end costs one more round trip.
const maxNotedTransactions = 1024

func serveEndTxn(ctx context.Context, c *Call, req *kmsg.EndTxnRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.EndTxnResponse)
	if !c.mayTransaction(opWrite, req.TransactionalID) {
		resp.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
		return resp
	}
	command := &state.EndTransaction{
		ID: req.TransactionalID, Producer: state.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
		Commit: req.Commit, BumpsEpoch: req.Version >= 5, Number: c.Client.transactions[req.TransactionalID],
	}
	outcome := c.appendEnd(ctx, command.ID, command)
	ended := command.Answer(outcome.Result)
	if outcome.Refusal == state.OtherTransactionOpen {
		c.Client.noteTransaction(req.TransactionalID, ended.Open)
	}
	if resp.ErrorCode = coordinatorCode(outcome, req.Version >= 2); resp.ErrorCode == 0 {
		resp.ProducerID, resp.ProducerEpoch = ended.Producer.ID, ended.Producer.Epoch
	}
	return resp
}

func (c *Client) noteTransaction(id string, number uint64) {
	if c.transactions == nil || len(c.transactions) >= maxNotedTransactions {
		c.transactions = map[string]uint64{}
	}
	c.transactions[id] = number
}
