package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/metadata/state"
)

// Version 0 has no member, 6 adds the leader epoch, 9 member epochs, and 10 names topics by id.
// Versions 2 to 4 may carry a retention time. The timestamp of version 1 is passed over: ages are measured here.
func serveOffsetCommit(ctx context.Context, c *Call, req *kmsg.OffsetCommitRequest) kmsg.Response {
	if tagged.Copy.In(&req.UnknownTags) {
		return copyOffsets(ctx, c, req)
	}
	command := &state.CommitOffsets{Group: req.Group, KnowsEpochs: req.Version >= 9,
		Claim: state.Claim{MemberID: req.MemberID, InstanceID: valueOf(req.InstanceID), Generation: req.Generation}}
	var retentionMs int64
	if req.Version >= 2 && req.Version <= 4 && req.RetentionTimeMillis >= 0 {
		retentionMs = max(req.RetentionTimeMillis, 1)
	}
	resp := req.ResponseKind().(*kmsg.OffsetCommitResponse)
	resp.Topics = commitOffsets(ctx, c, command, req.Topics, req.Version >= 10, retentionMs, c.checkGroup(opRead, req.Group))
	return resp
}

// commitOffsets fills a command with the offsets that pass, and commits it. With a code other than 0 it
// only gives that to every partition.
func commitOffsets(ctx context.Context, c *Call, command *state.CommitOffsets, topics []kmsg.OffsetCommitRequestTopic,
	byID bool, retentionMs int64, code int16) []kmsg.OffsetCommitResponseTopic {
	asks := make([]topicAsk, len(topics))
	for i, t := range topics {
		asks[i].topicRef = topicRef{name: t.Topic, id: t.TopicID, byID: byID}
		for _, p := range t.Partitions {
			asks[i].highest = max(asks[i].highest, p.Partition)
		}
	}
	views := c.viewTopics(ctx, asks, opRead, kerr.CoordinatorNotAvailable.Code)
	answers := make([]kmsg.OffsetCommitResponseTopic, len(topics))
	command.Offsets = map[state.PartitionID]state.GroupOffset{}
	for i, t := range topics {
		answers[i] = kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			id, refusal := views[i].partition(p.Partition)
			if refusal = cmp.Or(code, refusal); refusal == 0 && len(valueOf(p.Metadata)) > groups.MaxOffsetMetadataBytes {
				refusal = kerr.OffsetMetadataTooLarge.Code
			}
			if refusal == 0 {
				command.Offsets[id] = state.GroupOffset{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: valueOf(p.Metadata), RetentionMs: retentionMs}
			}
			answers[i].Partitions = append(answers[i].Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: refusal})
		}
	}
	if len(command.Offsets) == 0 {
		return answers
	}
	if command.Generation < 0 && command.In == nil {
		record := c.auditOutsideCommit(command)
		defer func() { record(code) }()
	}
	code = c.Groups.Commit(ctx, command)
	for _, t := range answers {
		for i := range t.Partitions {
			t.Partitions[i].ErrorCode = cmp.Or(t.Partitions[i].ErrorCode, code)
		}
	}
	return answers
}
