package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// Version 3 names the group's member, so that a rebalance fences it (KIP-447). Version 5 is transaction
// version 2, and needs no AddOffsetsToTxn before it.
func serveTxnOffsetCommit(ctx context.Context, c *Call, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	in := &state.CommitTransaction{ID: req.TransactionalID, Producer: state.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, AddsGroup: req.Version >= 5}
	code := c.checkGroup(opRead, req.Group)
	if !c.mayTransaction(opWrite, req.TransactionalID) {
		code = kerr.TransactionalIDAuthorizationFailed.Code
	}
	if code == 0 && !in.AddsGroup {
		if c.barrier(ctx) != nil {
			code = kerr.CoordinatorNotAvailable.Code
		}
		in.Seen = c.Journal.Count()
	}
	topics := make([]kmsg.OffsetCommitRequestTopic, len(req.Topics))
	for i, t := range req.Topics {
		topics[i].Topic = t.Topic
		for _, p := range t.Partitions {
			topics[i].Partitions = append(topics[i].Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata})
		}
	}
	command := &state.CommitOffsets{Group: req.Group, In: in,
		Claim: state.Claim{MemberID: req.MemberID, InstanceID: valueOf(req.InstanceID), Generation: req.Generation}}
	resp := req.ResponseKind().(*kmsg.TxnOffsetCommitResponse)
	for _, t := range commitOffsets(ctx, c, command, topics, false, 0, code) {
		answer := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}
