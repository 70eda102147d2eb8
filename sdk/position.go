package sdk

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Position is a place in a partition. The zero value is [Earliest].
type Position struct {
	kind  positionKind
	value int64
}

type positionKind int

const (
	atEarliest positionKind = iota
	atLatest
	atOffset
	atTime
)

// Earliest is the oldest record that is still kept.
func Earliest() Position { return Position{kind: atEarliest} }

// Latest is the end, where the next record will go.
func Latest() Position { return Position{kind: atLatest} }

// AtOffset is the given offset, or the nearer end if it lies outside the partition.
func AtOffset(offset int64) Position { return Position{atOffset, offset} }

// AtTime is the first record stamped t or later, or the end if there is none.
func AtTime(t time.Time) Position { return Position{atTime, max(t.UnixMilli(), 0)} }

// The timestamps by which ListOffsets names a partition's ends.
const (
	listLatest   = -1
	listEarliest = -2
)

// resolve turns a position into an offset in each partition.
func (c *config) resolve(ctx context.Context, client *kgo.Client, at Position, partitions []TopicPartition) (map[TopicPartition]int64, error) {
	if at.kind == atEarliest {
		return c.listOffsets(ctx, client, listEarliest, partitions)
	}
	// The end comes first, so that a record written meanwhile is not jumped over.
	ends, err := c.listOffsets(ctx, client, listLatest, partitions)
	if err != nil || at.kind == atLatest {
		return ends, err
	}
	timestamp := at.value
	if at.kind == atOffset {
		timestamp = listEarliest
	}
	offsets, err := c.listOffsets(ctx, client, timestamp, partitions)
	for tp, offset := range offsets {
		if at.kind == atOffset {
			offsets[tp] = max(offset, min(at.value, ends[tp]))
		} else if offset < 0 {
			offsets[tp] = ends[tp]
		}
	}
	return offsets, err
}

func (c *config) isolationByte() int8 {
	if c.isolation == ReadCommitted {
		return 1
	}
	return 0
}

func (c *config) listOffsets(ctx context.Context, client *kgo.Client, timestamp int64, partitions []TopicPartition) (map[TopicPartition]int64, error) {
	offsets := map[TopicPartition]int64{}
	if len(partitions) == 0 {
		return offsets, nil
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = c.isolationByte()
	for name, numbers := range byTopic(partitions) {
		topic := kmsg.NewListOffsetsRequestTopic()
		topic.Topic = name
		for _, number := range numbers {
			partition := kmsg.NewListOffsetsRequestTopicPartition()
			partition.Partition, partition.Timestamp = number, timestamp
			topic.Partitions = append(topic.Partitions, partition)
		}
		req.Topics = append(req.Topics, topic)
	}
	return offsets, c.retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, client)
		if err != nil {
			return wrap("list offsets", err)
		}
		for _, topic := range resp.Topics {
			for _, partition := range topic.Partitions {
				tp := TopicPartition{topic.Topic, partition.Partition}
				if partition.ErrorCode != 0 {
					return wrap("list offsets of "+tp.label(), kerr.ErrorForCode(partition.ErrorCode))
				}
				offsets[tp] = partition.Offset
			}
		}
		for _, tp := range partitions {
			if _, ok := offsets[tp]; !ok {
				return failure("list offsets of "+tp.label(), ErrLeaderNotAvailable, "no broker answered for it")
			}
		}
		return nil
	})
}

// metadata asks a broker afresh. Nil topics means all of them.
func metadata(ctx context.Context, client *kgo.Client, topics []string) (*kmsg.MetadataResponse, error) {
	resp, err := metadataRequest(topics).RequestWith(ctx, client)
	return resp, wrap("reach a broker", err)
}

func metadataRequest(topics []string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	if topics != nil {
		req.Topics = []kmsg.MetadataRequestTopic{}
	}
	for _, name := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func partitionsOf(topic kmsg.MetadataResponseTopic) []TopicPartition {
	found := map[TopicPartition]bool{}
	for _, partition := range topic.Partitions {
		found[TopicPartition{deref(topic.Topic), partition.Partition}] = true
	}
	return sortedPartitions(found)
}

func deref(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
