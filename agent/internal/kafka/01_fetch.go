package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/errcode"
	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/metadata/state"
)

// Versions 0 to 3 get older message formats. Version 6 knows KAFKA_STORAGE_ERROR, 7 sessions, 10 knows zstd, 11 racks, and 13
// names topics by id. Records are never null: librdkafka cannot parse that.

const (
	// maxFetchWait caps a long poll, and so how long the connection of a client that has gone stays open.
	maxFetchWait = time.Minute
	// contendedFetchWait is how long one goes on once others wait for the memory that it holds.
	contendedFetchWait = 50 * time.Millisecond
)

// newRead returns a fetch's terms, without partitions.
func (c *Call) newRead(req *kmsg.FetchRequest) *fetch.Request {
	waiting, hurry := context.WithCancel(c.Client.Reading)
	c.Tab.OnSettle(hurry)
	c.Tab.WhenContended(func() { time.AfterFunc(contendedFetchWait, hurry) })
	return &fetch.Request{
		MinBytes: int(req.MinBytes), MaxBytes: int(req.MaxBytes), ReadCommitted: req.IsolationLevel == 1, Trimmed: tagged.Undo.In(&req.UnknownTags),
		MaxWait: min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxFetchWait), Hurry: waiting.Done(),
	}
}

// fetchPartitions answers for each partition of a request, and knows nothing of sessions.
func fetchPartitions(ctx context.Context, c *Call, req *kmsg.FetchRequest) *kmsg.FetchResponse {
	resp, read := req.ResponseKind().(*kmsg.FetchResponse), c.newRead(req)
	answers := fetchWants(ctx, c, req, resp, read)
	c.Client.turns.Begin(read)
	c.Tab.OnSettle(c.Reader.Fetch(ctx, read))
	if req.Version < 4 {
		downConvert(ctx, c, read, byte(req.Version/2))
	}
	c.Client.turns.End(read)

	bytes := 0
	for i, out := range answers {
		fillFetched(out, &read.Wants[i], req, read.ReadCommitted)
		bytes += len(out.RecordBatches)
		c.Metrics.CountFetched(read.Wants[i].Partition.Topic, len(out.RecordBatches), read.Wants[i].Count)
	}
	c.countCrossZone(bytes)
	return resp
}

// fetchWants lays the response out, and returns its entry for each partition that is to be read.
func fetchWants(ctx context.Context, c *Call, req *kmsg.FetchRequest, resp *kmsg.FetchResponse, read *fetch.Request) (answers []*kmsg.FetchResponseTopicPartition) {
	asks, partitions := make([]topicAsk, len(req.Topics)), 0
	for i, t := range req.Topics {
		asks[i].topicRef = topicRef{name: t.Topic, id: t.TopicID, byID: req.Version >= 13}
		for _, p := range t.Partitions {
			asks[i].highest = max(asks[i].highest, p.Partition)
		}
		partitions += len(t.Partitions)
	}
	answers, read.Wants = make([]*kmsg.FetchResponseTopicPartition, 0, partitions), make([]fetch.Want, 0, partitions)
	gate := c.newFetchGate(ctx, req, asks)
	for i, asked := range req.Topics {
		outs := make([]kmsg.FetchResponseTopicPartition, len(asked.Partitions))
		resp.Topics = append(resp.Topics, kmsg.FetchResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: outs})
		for j, p := range asked.Partitions {
			out := &outs[j]
			out.Default()
			out.Partition, out.HighWatermark, out.RecordBatches = p.Partition, -1, []byte{}
			var id state.PartitionID
			if id, out.PreferredReadReplica, out.ErrorCode = gate.admit(i, p.Partition, p.CurrentLeaderEpoch); out.ErrorCode != 0 || out.PreferredReadReplica >= 0 {
				read.MaxWait = 0
				continue
			}
			answers = append(answers, out)
			read.Wants = append(read.Wants, fetch.Want{Partition: id, Offset: p.FetchOffset, MaxBytes: int(p.PartitionMaxBytes)})
		}
	}
	return answers
}

// fetchGate decides which of a fetch's partitions are read here.
type fetchGate struct {
	call    *Call
	topics  []topicView
	rack    string
	now     time.Time
	healthy bool
	// anywhere is set for what only one reader asks, and no agent has in its cache.
	anywhere bool
}

func (c *Call) newFetchGate(ctx context.Context, req *kmsg.FetchRequest, asks []topicAsk) fetchGate {
	c.route()
	topics := c.viewTopics(ctx, asks, opRead, kerr.NotLeaderForPartition.Code)
	trimmed := tagged.Undo.In(&req.UnknownTags)
	for i := range topics {
		if t := &topics[i]; t.code == 0 && req.Version < 10 {
			t.code = tooOldToRead(t, req.Version)
		} else if t.code == 0 && trimmed && (c.guardsAuditTopic(opDelete, t.name) || !c.mayTopic(opDelete, t.name)) {
			t.code = kerr.TopicAuthorizationFailed.Code
		}
	}
	return fetchGate{c, topics, req.Rack, time.Now(), c.Journal.Healthy(), trimmed}
}

// admit returns a partition of one of the topics, and the agent to ask instead or -1, or an error code.
func (g *fetchGate) admit(topic int, index, epoch int32) (id state.PartitionID, preferred int32, code int16) {
	switch id, code = g.topics[topic].partitionAt(index, epoch); {
	case code != 0:
		return id, -1, code
	case !g.healthy:
		return id, -1, kerr.NotLeaderForPartition.Code
	case g.anywhere:
		return id, -1, 0
	}
	preferred, code = g.call.readFrom(id, g.rack, g.now)
	return id, preferred, code
}

func tooOldToRead(topic *topicView, version int16) int16 {
	switch settings := topic.settings(); {
	case settings.Compression == record.Zstd.String():
		return kerr.UnsupportedCompressionType.Code
	case version < 4 && !settings.DownConversion:
		return kerr.UnsupportedVersion.Code
	}
	return 0
}

func fillFetched(out *kmsg.FetchResponseTopicPartition, w *fetch.Want, req *kmsg.FetchRequest, readCommitted bool) {
	switch {
	case w.Err != nil:
		out.ErrorCode = readErrorCode(w.Err, req.Version >= 6)
		return
	case w.Refusal == state.UnknownPartition && req.Version >= 13:
		out.ErrorCode = kerr.UnknownTopicID.Code
		return
	case w.Refusal != "":
		out.ErrorCode = errcode.Of(w.Refusal)
		return
	}
	out.HighWatermark, out.LastStableOffset, out.LogStartOffset = w.End, w.Stable, w.Start
	if w.Records != nil {
		out.RecordBatches = w.Records
	}
	if readCommitted {
		out.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(w.Aborted))
		for i, a := range w.Aborted {
			out.AbortedTransactions[i].ProducerID, out.AbortedTransactions[i].FirstOffset = a.ProducerID, a.First
		}
	}
}

// readErrorCode is always one that clients retry on, and never one that makes them skip or reset.
func readErrorCode(err error, knowsStorageError bool) int16 {
	if errors.Is(err, fetch.ErrDamaged) && knowsStorageError {
		return kerr.KafkaStorageError.Code
	}
	return kerr.NotLeaderForPartition.Code
}
