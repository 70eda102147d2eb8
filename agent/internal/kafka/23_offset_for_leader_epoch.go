package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// Consumers ask where an epoch ended to learn whether the log changed under them, which here only a
// recovery can do. A stale answer would look like such a change, hence the barrier.

func serveOffsetForLeaderEpoch(ctx context.Context, c *Call, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
	current := c.barrier(ctx) == nil
	c.Journal.View(func(s *state.State) {
		for _, t := range req.Topics {
			topic := c.viewTopic(s, topicRef{name: t.Topic}, opDescribe)
			if !current {
				topic.code = kerr.NotLeaderForPartition.Code
			}
			answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				out := kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
				id, code := topic.partitionAt(p.Partition, p.CurrentLeaderEpoch)
				out.Partition, out.ErrorCode = p.Partition, code
				if code == 0 && p.LeaderEpoch >= 0 && p.LeaderEpoch <= topic.epoch {
					out.LeaderEpoch, out.EndOffset = p.LeaderEpoch, s.Partition(id).EndOfEpoch(p.LeaderEpoch)
				}
				answer.Partitions = append(answer.Partitions, out)
			}
			resp.Topics = append(resp.Topics, answer)
		}
	})
	return resp
}
