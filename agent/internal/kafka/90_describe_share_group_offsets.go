package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/metadata/state"
)

// A null list of topics means all that the group has fetched from. Without a place, offset and lag are -1. Version 1 adds the lag.

func serveDescribeShareGroupOffsets(ctx context.Context, c *Call, req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	resp, ids := req.ResponseKind().(*kmsg.DescribeShareGroupOffsetsResponse), make([]string, len(req.Groups))
	for i, g := range req.Groups {
		ids[i] = g.GroupID
	}
	var codes []int16
	c.viewGroups(ctx, ids, func(_ int, _ *state.State, _ *state.Group, code int16) { codes = append(codes, code) })
	for i, asked := range req.Groups {
		out := kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: asked.GroupID}
		if out.ErrorCode, out.ErrorMessage = explained(codes[i]).fields(); out.ErrorCode == 0 {
			if c.listsTopics = asked.Topics == nil; c.listsTopics {
				asked.Topics = queuedTopics(c, asked.GroupID)
			}
			for _, t := range asked.Topics {
				out.Topics = append(out.Topics, describeQueues(c, asked.GroupID, t))
			}
		}
		resp.Groups = append(resp.Groups, out)
	}
	return resp
}

func queuedTopics(c *Call, group string) (topics []kmsg.DescribeShareGroupOffsetsRequestGroupTopic) {
	var partitions []state.PartitionID
	c.Journal.View(func(s *state.State) {
		for id := range s.QueuesOf(group) {
			partitions = append(partitions, id.Partition)
		}
	})
	slices.SortFunc(partitions, state.PartitionID.Compare)
	c.Journal.View(func(s *state.State) {
		for t, indexes := range groups.ByTopic(s, partitions) {
			topics = append(topics, kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: t.Name, Partitions: indexes})
		}
	})
	return slices.DeleteFunc(topics, func(t kmsg.DescribeShareGroupOffsetsRequestGroupTopic) bool { return !c.seesTopic(t.Topic) })
}

func describeQueues(c *Call, group string, asked kmsg.DescribeShareGroupOffsetsRequestGroupTopic) kmsg.DescribeShareGroupOffsetsResponseGroupTopic {
	topic := c.viewTopicNow(asked.Topic, opDescribe)
	out := kmsg.DescribeShareGroupOffsetsResponseGroupTopic{Topic: asked.Topic, TopicID: topic.id}
	for _, index := range asked.Partitions {
		answer := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: index, StartOffset: -1, Lag: -1}
		if id, code := topic.partition(index); !c.mayTopic(opDescribe, asked.Topic) {
			answer.ErrorCode, answer.ErrorMessage = explained(code).fields()
		} else if code == 0 {
			c.Journal.View(func(s *state.State) {
				if q, p := s.Queues[state.QueueID{Group: group, Partition: id}], s.Partition(id); q != nil {
					answer.StartOffset, answer.LeaderEpoch, answer.Lag = q.Start, topic.epoch, q.Lag(p)
				}
			})
		}
		out.Partitions = append(out.Partitions, answer)
	}
	return out
}

func shareOffsetsCost(_ *Call, s *state.State, req *kmsg.DescribeShareGroupOffsetsRequest) (cost int) {
	for _, g := range req.Groups {
		if g.Topics == nil {
			cost += topicBytes * s.QueueCount(g.GroupID)
		}
	}
	return cost
}
