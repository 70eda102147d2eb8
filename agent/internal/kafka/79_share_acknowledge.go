package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/share"
	"github.com/millrace/millrace/internal/topicconfig"
)

// Version 2 adds renewals. An agent takes acknowledgements for any partition, also one that it no longer leads.
func serveShareAcknowledge(ctx context.Context, c *Call, req *kmsg.ShareAcknowledgeRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ShareAcknowledgeResponse)
	visit := shareVisit(c, req.GroupID, req.MemberID, req.ShareSessionEpoch)
	var why problem
	if visit.Epoch == share.OpeningEpoch {
		why = fail(kerr.InvalidShareSessionEpoch, "only a fetch opens a session")
	}
	session, _, why := enterShareSession(c, visit, why)
	if resp.ErrorCode, resp.ErrorMessage = why.fields(); why.failed() {
		return resp
	}
	defer c.Share.Leave(session, visit.Epoch)
	resp.AcquisitionLockTimeoutMillis = c.Share.Settings(visit.Group).Number(topicconfig.ShareLockTime)
	var acks []shareAck
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			ack := shareAck{Partition: share.Partition{Topic: t.TopicID, Index: p.Partition}}
			for _, b := range p.AcknowledgementBatches {
				ack.batches = append(ack.batches, ackBatch(b))
			}
			acks = append(acks, ack)
		}
	}
	acknowledge(ctx, c, visit.Group, session, acks, req.IsRenewAck)
	for _, t := range req.Topics {
		out := kmsg.ShareAcknowledgeResponseTopic{TopicID: t.TopicID}
		for _, ack := range acks[:len(t.Partitions)] {
			out.Partitions = append(out.Partitions, kmsg.ShareAcknowledgeResponseTopicPartition{
				Partition: ack.Index, ErrorCode: ack.why.code, ErrorMessage: ack.why.message,
				CurrentLeader: kmsg.ShareAcknowledgeResponseTopicPartitionCurrentLeader{LeaderID: -1, LeaderEpoch: -1},
			})
		}
		acks, resp.Topics = acks[len(t.Partitions):], append(resp.Topics, out)
	}
	return resp
}
