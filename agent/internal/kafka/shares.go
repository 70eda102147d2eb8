package kafka

import (
	"context"
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/agent/internal/share"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// What ShareFetch and ShareAcknowledge have in common.

// maxVerdicts caps the runs of one verdict that a request has for a partition. No window has as many records.
const maxVerdicts = 16_384

func shareVisit(c *Call, group, member *string, epoch int32) share.Visit {
	return share.Visit{User: c.caller.User, Group: valueOf(group), Member: valueOf(member), Epoch: epoch, Connection: c.Client.Reading}
}

// enterShareSession gives malformed, if that is a failure, to a caller who may use the group.
func enterShareSession(c *Call, visit share.Visit, malformed problem) (*share.Session, []share.Partition, problem) {
	switch {
	case visit.Group == "" || max(len(visit.Group), len(visit.Member)) > groups.MaxNameBytes:
		return nil, nil, fail(kerr.InvalidRequest, "the group id and the member id have 1 to %d bytes", groups.MaxNameBytes)
	case !c.mayGroup(opRead, visit.Group):
		return nil, nil, explained(kerr.GroupAuthorizationFailed.Code)
	case visit.Member == "":
		return nil, nil, fail(kerr.InvalidRequest, "the member id cannot be empty")
	case malformed.failed():
		return nil, nil, malformed
	}
	session, partitions, code := c.Share.Enter(visit)
	return session, partitions, explained(code)
}

// viewShareTopics returns the topic of each partition, for reading.
func (c *Call) viewShareTopics(ctx context.Context, partitions []share.Partition) []*topicView {
	var asks []topicAsk
	at := map[state.TopicID]int{}
	for _, p := range partitions {
		if _, known := at[p.Topic]; !known {
			at[p.Topic], asks = len(asks), append(asks, topicAsk{topicRef: topicRef{id: p.Topic, byID: true}})
		}
		asks[at[p.Topic]].highest = max(asks[at[p.Topic]].highest, p.Index)
	}
	topics, views := c.viewTopics(ctx, asks, opRead, kerr.NotLeaderForPartition.Code), make([]*topicView, len(partitions))
	for i, p := range partitions {
		views[i] = &topics[at[p.Topic]]
	}
	return views
}

type ackBatch = kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch

// shareAck is a request's acknowledgements in one partition, and what became of them.
type shareAck struct {
	share.Partition
	batches []ackBatch
	why     problem
}

func acknowledge(ctx context.Context, c *Call, group string, session *share.Session, acks []shareAck, renews bool) {
	if len(acks) == 0 {
		return
	}
	partitions := make([]share.Partition, len(acks))
	for i := range acks {
		partitions[i] = acks[i].Partition
	}
	mayRenew := c.Share.Settings(group).Is(topicconfig.ShareRenewal)
	var ch changes
	for i, topic := range c.viewShareTopics(ctx, partitions) {
		ack := &acks[i]
		id, code := topic.partition(ack.Index)
		verdicts, why := verdictsOf(ack.batches, renews, mayRenew)
		if ack.why = why; code != 0 {
			ack.why = explained(code)
		}
		if !ack.why.failed() && len(verdicts) > 0 {
			command := &state.AcknowledgeRecords{Queue: state.QueueID{Group: group, Partition: id}, Member: session.Member, Verdicts: verdicts}
			ch.add(command, func(o metadata.Outcome) { ack.why = acknowledgementProblem(o) })
		}
	}
	c.commit(ctx, ch)
}

func acknowledgementProblem(o metadata.Outcome) problem {
	switch {
	case errors.Is(o.Err, metadata.ErrNotAppended):
		return fail(kerr.NotLeaderForPartition, "the agent cannot reach etcd, and has not stored the acknowledgement")
	case o.Refusal == state.NotHeld:
		return fail(kerr.InvalidRecordState, "the member does not hold these records: their locks may have run out")
	}
	return problemOf(o)
}

// verdictsOf checks batches, each of which has one verdict, or one for each offset.
func verdictsOf(batches []ackBatch, renews, mayRenew bool) (verdicts []state.Acknowledgement, why problem) {
	var end int64
	for _, b := range batches {
		types := int64(len(b.AcknowledgeTypes))
		if b.FirstOffset < end || b.LastOffset < b.FirstOffset || b.LastOffset == math.MaxInt64 || types != 1 && types != b.LastOffset-b.FirstOffset+1 {
			return nil, fail(kerr.InvalidRequest, "acknowledgements must be in the order of their offsets, with one type for a batch or one for each offset")
		}
		end = b.LastOffset + 1
		for i, number := range b.AcknowledgeTypes {
			next := state.Acknowledgement{OffsetRange: state.OffsetRange{Base: b.FirstOffset + int64(i), End: b.FirstOffset + int64(i) + 1}, Verdict: state.Verdict(number)}
			if types == 1 {
				next.End = end
			}
			switch n := len(verdicts); {
			case next.Verdict < state.NoRecord || next.Verdict > state.Renew || next.Verdict == state.Renew && !renews:
				return nil, fail(kerr.InvalidRequest, "acknowledgement type %d is not allowed in this request", number)
			case next.Verdict == state.Renew && !mayRenew:
				return nil, fail(kerr.InvalidRecordState, "the group has %s=false", topicconfig.ShareRenewal.Name)
			case n > 0 && verdicts[n-1].End == next.Base && verdicts[n-1].Verdict == next.Verdict:
				verdicts[n-1].End = next.End
			case n == maxVerdicts:
				return nil, fail(kerr.InvalidRequest, "the request acknowledges more records than can be in flight")
			default:
				verdicts = append(verdicts, next)
			}
		}
	}
	return verdicts, problem{}
}
