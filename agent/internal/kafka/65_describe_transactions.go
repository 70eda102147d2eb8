package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// A transaction ends at one instant, so none is ever in one of Kafka's "Prepare" states.

func serveDescribeTransactions(ctx context.Context, c *Call, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeTransactionsResponse)
	current := c.barrier(ctx) == nil
	described := map[string]bool{}
	c.Journal.View(func(s *state.State) {
		for _, id := range req.TransactionalIDs {
			out := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id}
			switch t := s.Transactions[id]; {
			case described[id]:
				continue
			case !c.mayTransaction(opDescribe, id):
				out.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
			case !current:
				out.ErrorCode = kerr.CoordinatorNotAvailable.Code
			case t == nil:
				out.ErrorCode = kerr.TransactionalIDNotFound.Code
			default:
				out.State, out.TimeoutMillis, out.StartTimestamp = transactionState(t), t.TimeoutMs, -1
				out.ProducerID, out.ProducerEpoch = t.Producer.ID, t.Producer.Epoch
				if t.Open != nil {
					out.StartTimestamp, out.Topics = t.Open.StartedMs, transactionTopics(c, s, t.Open)
				}
			}
			described[id], resp.TransactionStates = true, append(resp.TransactionStates, out)
		}
	})
	return resp
}

func transactionState(t *state.Transaction) string {
	switch {
	case t.Open != nil:
		return "Ongoing"
	case t.Ended == state.Committed:
		return "CompleteCommit"
	case t.Ended == state.Aborted:
		return "CompleteAbort"
	}
	return "Empty"
}

func transactionTopics(c *Call, s *state.State, open *state.OpenTransaction) (topics []kmsg.DescribeTransactionsResponseTransactionStateTopic) {
	for _, id := range slices.SortedFunc(maps.Keys(open.Partitions), state.PartitionID.Compare) {
		topic := s.Topics[id.Topic]
		if topic == nil || !c.seesTopic(topic.Name) {
			continue
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != topic.Name {
			topics = append(topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic.Name})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, id.Index)
	}
	return topics
}
