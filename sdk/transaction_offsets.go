package sdk

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// membership is what lets the broker refuse the offsets of a member that has lost its partitions.
type membership struct {
	group, member, instance string
	generation              int32
}

// sendOffsets makes a group's offsets part of the open transaction.
func (s *sender) sendOffsets(ctx context.Context, from membership, offsets map[TopicPartition]kgo.EpochOffset) error {
	const op = "add offsets to the transaction"
	client := s.current()
	id, epoch, err := client.ProducerID(ctx)
	if err != nil {
		return wrap(op, err)
	}
	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = s.cfg.transactionalID, id, epoch, from.group
	commit := kmsg.NewPtrTxnOffsetCommitRequest()
	commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch = s.cfg.transactionalID, id, epoch
	commit.Group, commit.MemberID, commit.Generation = from.group, from.member, from.generation
	if from.instance != "" {
		commit.InstanceID = &from.instance
	}
	for name, partitions := range nest(offsets) {
		topic := kmsg.NewTxnOffsetCommitRequestTopic()
		topic.Topic = name
		for number, at := range partitions {
			partition := kmsg.NewTxnOffsetCommitRequestTopicPartition()
			partition.Partition, partition.Offset, partition.LeaderEpoch = number, at.Offset, at.Epoch
			topic.Partitions = append(topic.Partitions, partition)
		}
		commit.Topics = append(commit.Topics, topic)
	}

	return s.cfg.retry(ctx, func() error {
		added, err := add.RequestWith(ctx, client)
		if err != nil {
			return wrap(op, err)
		}
		if added.ErrorCode != 0 {
			return wrap(op, kerr.ErrorForCode(added.ErrorCode))
		}
		committed, err := commit.RequestWith(ctx, client)
		if err != nil {
			return wrap(op, err)
		}
		for _, topic := range committed.Topics {
			for _, partition := range topic.Partitions {
				if partition.ErrorCode != 0 {
					return commitFailure(op, partition.ErrorCode)
				}
			}
		}
		return nil
	})
}
