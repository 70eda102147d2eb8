package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// The group must have no members. In these topics it then starts by its settings again.
func serveDeleteShareGroupOffsets(ctx context.Context, c *Call, req *kmsg.DeleteShareGroupOffsetsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteShareGroupOffsetsResponse)
	why := c.mayChangeShareGroup(ctx, opDelete, req.GroupID)
	if resp.ErrorCode, resp.ErrorMessage = why.fields(); why.failed() {
		return resp
	}
	resp.Topics = make([]kmsg.DeleteShareGroupOffsetsResponseTopic, len(req.Topics))
	var ch changes
	for i, t := range req.Topics {
		topic, out := c.viewTopicNow(t.Topic, opRead), &resp.Topics[i]
		out.Topic, out.TopicID = t.Topic, topic.id
		if out.ErrorCode, out.ErrorMessage = explained(topic.code).fields(); topic.code != 0 {
			continue
		}
		command := &state.DeleteQueues{Group: req.GroupID, Topic: topic.number}
		ch.add(command, func(o metadata.Outcome) {
			if failure := shareGroupProblem(o); failure.failed() {
				why = failure
			} else if command.Answer(o.Result) == 0 {
				out.ErrorCode, out.ErrorMessage = fail(kerr.UnknownTopicOrPartition, "the group has no offsets in this topic").fields()
			}
		})
	}
	c.commit(ctx, ch)
	if resp.ErrorCode, resp.ErrorMessage = why.fields(); why.failed() {
		resp.Topics = nil
	}
	return resp
}
