package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

func serveDescribeProducers(ctx context.Context, c *Call, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeProducersResponse)
	current := c.barrier(ctx) == nil
	described := map[state.PartitionID]bool{}
	c.Journal.View(func(s *state.State) {
		for _, t := range req.Topics {
			topic := c.viewTopic(s, topicRef{name: t.Topic}, opRead)
			if !current {
				topic.code = kerr.NotLeaderForPartition.Code
			}
			answer := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				id, code := topic.partition(index)
				out := kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: code}
				if code == 0 && described[id] {
					continue
				} else if code == 0 {
					described[id], out.ActiveProducers = true, activeProducers(s.Partition(id))
				}
				answer.Partitions = append(answer.Partitions, out)
			}
			resp.Topics = append(resp.Topics, answer)
		}
	})
	return resp
}

func activeProducers(p *state.Partition) (active []kmsg.DescribeProducersResponseTopicPartitionActiveProducer) {
	for _, id := range slices.Sorted(maps.Keys(p.Producers)) {
		log := p.Producers[id]
		first, open := p.Unstable[id]
		if !open {
			first = -1
		}
		active = append(active, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: id, ProducerEpoch: int32(log.Epoch), LastSequence: log.LastSequence(), LastTimestamp: log.LastTimestamp,
			CoordinatorEpoch: -1, CurrentTxnStartOffset: first,
		})
	}
	return active
}
