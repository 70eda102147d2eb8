package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/metadata/state"
)

// Metadata in pages, by topic name and then partition. An empty list of topics means all.

// maxPartitionsPerPage is Kafka's max.request.partition.size.limit.
const maxPartitionsPerPage = 2000

func serveDescribeTopicPartitions(ctx context.Context, c *Call, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeTopicPartitionsResponse)
	c.Client.routes.spreads = true
	if c.barrier(ctx) != nil || len(c.route().roster.Members) == 0 {
		return c.hangUp() // as for Metadata
	}
	var names []string
	for _, t := range req.Topics {
		names = append(names, t.Topic)
	}
	if len(names) == 0 {
		for _, ref := range c.describableTopics() {
			names = append(names, ref.name)
		}
	}
	slices.Sort(names)
	var cursor kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		cursor = *req.Cursor
	}
	leaders, room := c.Client.routes.replicaLists(), min(max(req.ResponsePartitionLimit, 1), maxPartitionsPerPage)
	for _, name := range slices.Compact(names) {
		if name < cursor.Topic {
			continue
		}
		if room == 0 {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		topic := c.viewTopicNow(name, opDescribe)
		out := kmsg.DescribeTopicPartitionsResponseTopic{ErrorCode: topic.code, Topic: &name, TopicID: topic.id, IsInternal: topic.internal()}
		out.AuthorizedOperations = c.authorizedOperations(topic.code == 0, kmsg.ACLResourceTypeTopic, name)
		if topic.code == kerr.UnknownTopicOrPartition.Code && admin.CheckTopicName(name) != nil {
			out.ErrorCode = kerr.InvalidTopicException.Code
		}
		index := int32(0)
		if name == cursor.Topic {
			index = max(cursor.Partition, 0)
		}
		for ; index < topic.partitions && room > 0; index, room = index+1, room-1 {
			replicas := leaders[state.PartitionID{Topic: topic.number, Index: index}.Slot()]
			out.Partitions = append(out.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
				Partition: index, LeaderID: replicas[0], LeaderEpoch: topic.epoch, Replicas: replicas, ISR: replicas,
				EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
			})
		}
		if resp.Topics = append(resp.Topics, out); index < topic.partitions {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: index}
			break
		}
	}
	return resp
}
