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
	"github.com/millrace/millrace/metadata/state"
)

// Versions 0 to 3 get older message formats. Version 6 knows KAFKA_STORAGE_ERROR, 10 knows zstd, 11 racks, and 13
// names topics by id. Fetch sessions are declined. Records are never null: librdkafka cannot parse that.

const (
	// maxFetchWait caps a long poll, and so how long the connection of a client that has gone stays open.
	maxFetchWait = time.Minute
	// contendedFetchWait is how long one goes on once others wait for the memory that it holds.
	contendedFetchWait = 50 * time.Millisecond
)

func serveFetch(ctx context.Context, c *Call, req *kmsg.FetchRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	if req.SessionEpoch > 0 {
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return resp
	}
	waiting, hurry := context.WithCancel(c.Client.Reading)
	defer hurry()
	c.Tab.WhenContended(func() { time.AfterFunc(contendedFetchWait, hurry) })
	read := &fetch.Request{
		MinBytes: int(req.MinBytes), MaxBytes: int(req.MaxBytes), ReadCommitted: req.IsolationLevel == 1,
		MaxWait: min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxFetchWait), Hurry: waiting.Done(),
	}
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
	}
	c.Metrics.FetchedBytes.Add(float64(bytes))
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
	c.route()
	now, healthy := time.Now(), c.Journal.Healthy()
	for i, topic := range c.viewTopics(ctx, asks, opRead, kerr.NotLeaderForPartition.Code) {
		asked := req.Topics[i]
		outs := make([]kmsg.FetchResponseTopicPartition, len(asked.Partitions))
		resp.Topics = append(resp.Topics, kmsg.FetchResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: outs})
		if topic.code == 0 && req.Version < 10 {
			topic.code = tooOldToRead(&topic, req.Version)
		}
		for j, p := range asked.Partitions {
			out := &outs[j]
			out.Default()
			out.Partition, out.HighWatermark, out.RecordBatches = p.Partition, -1, []byte{}
			id, code := topic.partitionAt(p.Partition, p.CurrentLeaderEpoch)
			if code == 0 && !healthy {
				code = kerr.NotLeaderForPartition.Code
			}
			if code == 0 {
				out.PreferredReadReplica, code = c.readFrom(id, req.Rack, now)
			}
			if out.ErrorCode = code; code != 0 || out.PreferredReadReplica >= 0 {
				read.MaxWait = 0
				continue
			}
			answers = append(answers, out)
			read.Wants = append(read.Wants, fetch.Want{Partition: id, Offset: p.FetchOffset, MaxBytes: int(p.PartitionMaxBytes)})
		}
	}
	return answers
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
