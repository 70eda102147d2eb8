package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

func serveDeleteRecords(ctx context.Context, c *Call, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	if tagged.Copy.In(&req.UnknownTags) {
		return followStarts(ctx, c, req)
	}
	resp := req.ResponseKind().(*kmsg.DeleteRecordsResponse)
	current := c.barrier(ctx) == nil
	var ch changes
	for _, t := range req.Topics {
		topic := c.viewTopicNow(t.Topic, opDelete)
		if !current {
			topic.code = kerr.NotLeaderForPartition.Code
		}
		settings := topic.settings()
		outs := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: outs})
		for i, p := range t.Partitions {
			id, code := topic.partition(p.Partition)
			if code == 0 && (settings.Compact && !settings.Delete || topic.isCopy()) {
				code = kerr.PolicyViolation.Code
			}
			outs[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: -1, ErrorCode: code}
			if code != 0 {
				continue
			}
			command := &state.DeleteRecords{Partition: id, Before: p.Offset}
			ch.add(command, func(o metadata.Outcome) {
				if outs[i].ErrorCode = problemOf(o).code; outs[i].ErrorCode == 0 {
					outs[i].LowWatermark = command.Answer(o.Result)
				}
			})
		}
	}
	c.commit(ctx, ch)
	return resp
}
