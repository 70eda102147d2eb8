package kafka

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

func serveDescribeProducers(ctx context.Context, c *Call, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeProducersResponse)
	current := c.barrier(ctx) == nil
	described := map[state.PartitionID]bool{}
	c.walk(func(s *state.State) {
		for _, t := range req.Topics {
			topic := c.viewTopic(s, topicRef{name: t.Topic}, opRead)
			if !current {
				topic.code = kerr.NotLeaderForPartition.Code
			}
			answer := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				id, code := topic.partition(index)
				out := kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: code}
				if c.pause(); code == 0 && described[id] {
					continue
				} else if p := s.Partition(id); code == 0 && p != nil {
					described[id], out.ActiveProducers = true, activeProducers(p, c.pause)
				}
				answer.Partitions = append(answer.Partitions, out)
			}
			resp.Topics = append(resp.Topics, answer)
		}
	})
	return resp
}

func activeProducers(p *state.Partition, pause func()) (active []kmsg.DescribeProducersResponseTopicPartitionActiveProducer) {
	for id, log := range p.Producers {
		first, open := p.Unstable[id]
		if !open {
			first = -1
		}
		active = append(active, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: id, ProducerEpoch: int32(log.Epoch), LastSequence: log.LastSequence(), LastTimestamp: log.LastTimestamp,
			CoordinatorEpoch: -1, CurrentTxnStartOffset: first,
		})
		pause()
	}
	slices.SortFunc(active, func(a, b kmsg.DescribeProducersResponseTopicPartitionActiveProducer) int {
		pause()
		return cmp.Compare(a.ProducerID, b.ProducerID)
	})
	return active
}
