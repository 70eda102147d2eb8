package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// The group must have no members, and is made if need be. What it knew of each record is forgotten.

// maxResets bounds the queues of one command.
const maxResets = 4096

func serveAlterShareGroupOffsets(ctx context.Context, c *Call, req *kmsg.AlterShareGroupOffsetsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterShareGroupOffsetsResponse)
	if resp.ErrorCode, resp.ErrorMessage = c.mayChangeShareGroup(ctx, opRead, req.GroupID).fields(); resp.ErrorCode != 0 {
		return resp
	}
	resets := []*state.ResetQueues{{Group: req.GroupID, Starts: map[state.PartitionID]int64{}}}
	for _, t := range req.Topics {
		topic := c.viewTopicNow(t.Topic, opRead)
		out := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: t.Topic, TopicID: topic.id}
		for _, p := range t.Partitions {
			id, code := topic.partition(p.Partition)
			why := explained(code)
			if code == 0 && p.StartOffset < 0 {
				why = fail(kerr.InvalidRequest, "an offset is 0 or more: delete the topic's offsets to start by the group's settings")
			}
			out.Partitions = append(out.Partitions, kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: why.code, ErrorMessage: why.message})
			if why.failed() {
				continue
			}
			if len(resets[len(resets)-1].Starts) == maxResets {
				resets = append(resets, &state.ResetQueues{Group: req.GroupID, Starts: map[state.PartitionID]int64{}})
			}
			resets[len(resets)-1].Starts[id] = p.StartOffset
		}
		resp.Topics = append(resp.Topics, out)
	}
	for _, reset := range resets {
		if resp.ErrorCode, resp.ErrorMessage = shareGroupProblem(c.append(ctx, reset)).fields(); resp.ErrorCode != 0 {
			resp.Topics = nil
			break
		}
	}
	return resp
}

// mayChangeShareGroup checks a request to a group's coordinator, behind a barrier.
func (c *Call) mayChangeShareGroup(ctx context.Context, op kmsg.ACLOperation, group string) problem {
	if c.barrier(ctx) != nil {
		return explained(kerr.CoordinatorNotAvailable.Code)
	}
	if code := c.checkGroup(op, group); code != 0 || group != "" {
		return explained(code)
	}
	return explained(kerr.InvalidGroupID.Code)
}

func shareGroupProblem(o metadata.Outcome) problem {
	if o.Refusal == state.UnknownGroup {
		return fail(kerr.GroupIDNotFound, "there is no share group with this id")
	}
	return explained(coordinatorCode(o, true))
}
