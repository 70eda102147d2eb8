package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/errcode"
	"github.com/millrace/millrace/metadata/state"
)

// A group with members keeps its offsets in the topics that they subscribe to.
func serveOffsetDelete(ctx context.Context, c *Call, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetDeleteResponse)
	if resp.ErrorCode = c.checkGroup(opDelete, req.Group); resp.ErrorCode != 0 {
		return resp
	}
	if c.barrier(ctx) != nil {
		resp.ErrorCode = kerr.CoordinatorNotAvailable.Code
		return resp
	}
	command := &state.DeleteOffsets{Group: req.Group}
	var codes []*int16 // of the command's partitions
	for _, t := range req.Topics {
		view := c.viewTopicNow(t.Topic, opRead)
		answers := make([]kmsg.OffsetDeleteResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			id, code := view.partition(p.Partition)
			if answers[i].Partition, answers[i].ErrorCode = p.Partition, code; code == 0 {
				command.Partitions, codes = append(command.Partitions, id), append(codes, &answers[i].ErrorCode)
			}
		}
		resp.Topics = append(resp.Topics, kmsg.OffsetDeleteResponseTopic{Topic: t.Topic, Partitions: answers})
	}
	outcome := c.append(ctx, command)
	if resp.ErrorCode = coordinatorCode(outcome, true); resp.ErrorCode != 0 {
		resp.Topics = nil
	}
	for i, part := range command.Answer(outcome.Result) {
		*codes[i] = errcode.Of(part)
	}
	return resp
}
