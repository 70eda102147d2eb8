package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/share"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// A request acknowledges first, and then fetches from all partitions of its session. Version 2 adds the exact
// limit on records, and requests that only renew. The first record to come ends the wait, whatever the minimum of bytes.

// recordLimitMode is the acquire mode that keeps to the number of records exactly.
const recordLimitMode = 1

// shareAnswers lays a response out as partitions turn out to have something to say.
type shareAnswers struct {
	resp       *kmsg.ShareFetchResponse
	topics     map[state.TopicID]int
	partitions map[share.Partition]int
}

// of is valid until the next call.
func (a *shareAnswers) of(p share.Partition) *kmsg.ShareFetchResponseTopicPartition {
	if _, known := a.topics[p.Topic]; !known {
		a.topics[p.Topic], a.resp.Topics = len(a.resp.Topics), append(a.resp.Topics, kmsg.ShareFetchResponseTopic{TopicID: p.Topic})
	}
	t := &a.resp.Topics[a.topics[p.Topic]]
	if _, known := a.partitions[p]; !known {
		a.partitions[p], t.Partitions = len(t.Partitions), append(t.Partitions, kmsg.ShareFetchResponseTopicPartition{
			Partition: p.Index, Records: []byte{}, CurrentLeader: kmsg.ShareFetchResponseTopicPartitionCurrentLeader{LeaderID: -1, LeaderEpoch: -1},
		})
	}
	return &t.Partitions[a.partitions[p]]
}

func serveShareFetch(ctx context.Context, c *Call, req *kmsg.ShareFetchRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ShareFetchResponse)
	visit, acks := shareVisit(c, req.GroupID, req.MemberID, req.ShareSessionEpoch), []shareAck(nil)
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			at := share.Partition{Topic: t.TopicID, Index: p.Partition}
			if visit.Add = append(visit.Add, at); len(p.AcknowledgementBatches) > 0 {
				acks = append(acks, shareAck{Partition: at, batches: p.AcknowledgementBatches})
			}
		}
	}
	for _, t := range req.ForgottenTopicsData {
		for _, index := range t.Partitions {
			visit.Forget = append(visit.Forget, share.Partition{Topic: t.TopicID, Index: index})
		}
	}
	var why problem
	switch {
	case visit.Epoch == share.OpeningEpoch && len(acks) > 0:
		why = fail(kerr.InvalidRequest, "the request that opens a session cannot acknowledge")
	case req.IsRenewAck && (req.MaxBytes != 0 || req.MinBytes != 0 || req.MaxRecords != 0 || req.MaxWaitMillis != 0):
		why = fail(kerr.InvalidRequest, "a request that renews must ask for no bytes, no records and no wait")
	}
	session, partitions, why := enterShareSession(c, visit, why)
	if resp.ErrorCode, resp.ErrorMessage = why.fields(); why.failed() {
		return resp
	}
	defer c.Share.Leave(session, visit.Epoch)
	resp.AcquisitionLockTimeoutMillis = c.Share.Settings(visit.Group).Number(topicconfig.ShareLockTime)
	answers := &shareAnswers{resp, map[state.TopicID]int{}, map[share.Partition]int{}}
	acknowledge(ctx, c, visit.Group, session, acks, req.IsRenewAck)
	for _, ack := range acks {
		out := answers.of(ack.Partition)
		out.AcknowledgeErrorCode, out.AcknowledgeErrorMessage = ack.why.fields()
	}
	if visit.Epoch != share.ClosingEpoch && !req.IsRenewAck {
		for _, p := range visit.Add {
			answers.of(p)
		}
		fetchShares(ctx, c, req, session, partitions, answers)
	}
	return resp
}

func fetchShares(ctx context.Context, c *Call, req *kmsg.ShareFetchRequest, session *share.Session, partitions []share.Partition, answers *shareAnswers) {
	waiting, hurry := context.WithCancel(c.Client.Reading)
	defer hurry()
	c.Tab.WhenContended(func() { time.AfterFunc(contendedFetchWait, hurry) })
	read := &share.Request{
		MaxRecords: int(req.MaxRecords), MaxBytes: int(req.MaxBytes), Exact: req.ShareAcquireMode == recordLimitMode,
		MaxWait: min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxFetchWait), Hurry: waiting.Done(),
	}
	var wanted []share.Partition
	c.route()
	now, healthy := time.Now(), c.Journal.Healthy()
	for i, topic := range c.viewShareTopics(ctx, partitions) {
		id, code := topic.partition(partitions[i].Index)
		if code == 0 && (!healthy || !c.serves(id, now)) {
			code = kerr.NotLeaderForPartition.Code
		}
		if code != 0 {
			answers.of(partitions[i]).ErrorCode, read.MaxWait = code, min(read.MaxWait, contendedFetchWait)
			continue
		}
		wanted, read.Wants = append(wanted, partitions[i]), append(read.Wants, share.Want{Partition: id})
	}
	c.Tab.OnSettle(c.Share.Fetch(ctx, session, read))
	bytes := 0
	for i, w := range read.Wants {
		switch {
		case w.Err != nil:
			answers.of(wanted[i]).ErrorCode = readErrorCode(w.Err, true)
		case w.Refusal == state.OverCap:
			out := answers.of(wanted[i])
			out.ErrorCode, out.ErrorMessage = refused(w.Refusal).fields()
		case w.Refusal != "":
			answers.of(wanted[i]).ErrorCode = kerr.UnknownTopicOrPartition.Code
		case len(w.Acquired) > 0:
			out := answers.of(wanted[i])
			out.Records, out.AcquiredRecords, bytes = w.Records, acquiredRecords(w.Acquired), bytes+len(w.Records)
			var records int64
			for _, a := range w.Acquired {
				records += a.End - a.Base
			}
			c.Metrics.CountFetched(w.Partition.Topic, len(w.Records), records)
		}
	}
	c.countCrossZone(bytes)
}

func acquiredRecords(acquired []state.Acquired) (out []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord) {
	for _, a := range acquired {
		out = append(out, kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{FirstOffset: a.Base, LastOffset: a.End - 1, DeliveryCount: a.Deliveries})
	}
	return out
}
