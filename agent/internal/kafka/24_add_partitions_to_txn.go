package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// Versions above 3 are for brokers to send. If any partition cannot be added, none is.

func serveAddPartitionsToTxn(ctx context.Context, c *Call, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	asks := make([]topicAsk, len(req.Topics))
	for i, t := range req.Topics {
		asks[i].name = t.Topic
		for _, index := range t.Partitions {
			asks[i].highest = max(asks[i].highest, index)
		}
	}
	command := &state.AddToTransaction{ID: req.TransactionalID, Producer: state.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}}
	var rest int16 // the code of the partitions that have none of their own
	views := c.viewTopics(ctx, asks, opWrite, kerr.CoordinatorNotAvailable.Code)
	permitted := c.mayTransaction(opWrite, req.TransactionalID)
	for i, topic := range views {
		answer := kmsg.AddPartitionsToTxnResponseTopic{Topic: req.Topics[i].Topic}
		for _, index := range req.Topics[i].Partitions {
			id, code := topic.partition(index)
			if !permitted {
				code = kerr.TransactionalIDAuthorizationFailed.Code
			}
			if code != 0 {
				rest = kerr.OperationNotAttempted.Code
			}
			command.Partitions = append(command.Partitions, id)
			answer.Partitions = append(answer.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: code})
		}
		resp.Topics = append(resp.Topics, answer)
	}
	if rest == 0 && permitted {
		rest = addToTransaction(ctx, c, command, req.Version >= 2)
	}
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			if t.Partitions[i].ErrorCode == 0 {
				t.Partitions[i].ErrorCode = rest
			}
		}
	}
	return resp
}

func addToTransaction(ctx context.Context, c *Call, command *state.AddToTransaction, knowsFenced bool) int16 {
	outcome := c.append(ctx, command)
	code := coordinatorCode(outcome, knowsFenced)
	if code == 0 {
		c.Client.noteTransaction(command.ID, command.Answer(outcome.Result))
	}
	return code
}
