package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/intake"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// Versions 0 to 2 carry older message formats, and librdkafka compresses only if they are advertised.
// Version 4 knows KAFKA_STORAGE_ERROR, 11 knows TRANSACTION_ABORTABLE, 12 adds its partitions to the
// transaction by itself, and 13 names topics by id. acks=1 waits for the same as acks=all.

const (
	// minProduceTimeout is the least that a request waits, whatever it asks: an upload takes longer
	// than the write to memory that such a time-out was chosen for.
	minProduceTimeout = 10 * time.Second
	// rewrittenStepBytes is how many converted or recompressed bytes are gathered before room is asked for them.
	rewrittenStepBytes = 1 << 20
)

// production is a Produce request on its way.
type production struct {
	call     *Call
	request  *kmsg.ProduceRequest
	response *kmsg.ProduceResponse

	// seen is the place before its topics were looked up.
	seen uint64

	writes  []*intake.Write
	answers []pendingAnswer
	size    requestSize
	// submitted counts the writes that intake has, and rewritten the bytes of the others that lie outside the request.
	submitted int
	rewritten int64
	// submissions has a channel for each call to intake, closed when its writes are done.
	submissions []chan struct{}
	// abandoned is set once writes were dropped because the connection had been given up.
	abandoned bool
	// badRecords counts those that the answer names.
	badRecords int
}

// pendingAnswer is where the outcome of the write with the same index goes.
type pendingAnswer struct {
	partition  *kmsg.ProduceResponseTopicPartition
	appendTime bool
}

// serveProduce puts a request's batches in the buffer, in wire order, and leaves the answer to follow.
func serveProduce(ctx context.Context, c *Call) Answer {
	request := c.Request.(*kmsg.ProduceRequest)
	p := &production{call: c, request: request, response: request.ResponseKind().(*kmsg.ProduceResponse)}
	asks := make([]topicAsk, len(request.Topics))
	for i, t := range request.Topics {
		asks[i].topicRef = topicRef{name: t.Topic, id: t.TopicID, byID: request.Version >= 13}
		for _, partition := range t.Partitions {
			asks[i].highest = max(asks[i].highest, partition.Partition)
		}
	}
	if tagged.Copy.In(&request.UnknownTags) {
		return p.produceCopies(ctx, asks)
	}
	c.route()
	p.seen = c.Journal.Count()
	p.response.Topics = make([]kmsg.ProduceResponseTopic, len(request.Topics))
	for i, topic := range c.viewTopics(ctx, asks, opWrite, p.storageError()) {
		p.addTopic(ctx, &request.Topics[i], &topic, &p.response.Topics[i])
	}
	p.watchWindow()
	p.submit(ctx)
	return func() kmsg.Response { return p.answer(ctx) }
}

func (p *production) addTopic(ctx context.Context, asked *kmsg.ProduceRequestTopic, topic *topicView, answer *kmsg.ProduceResponseTopic) {
	*answer = kmsg.ProduceResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: make([]kmsg.ProduceResponseTopicPartition, len(asked.Partitions))}
	settings, quick, clock := topic.settings(), topic.quick(), p.call.Journal.ReadClock()
	rules := record.Rules{
		ProduceVersion: p.request.Version, NowMs: clock.Now.UnixMilli(), RivalMs: clock.Rival.Milliseconds(), MaxMessageBytes: settings.MaxMessageBytes,
		Compression: settings.Compression, Levels: record.Levels{Gzip: settings.GzipLevel, LZ4: settings.LZ4Level, Zstd: settings.ZstdLevel},
		LogAppendTime: settings.LogAppendTime, Compacted: settings.Compact,
		TimestampBeforeMaxMs: settings.TimestampBeforeMaxMs, TimestampAfterMaxMs: settings.TimestampAfterMaxMs,
	}
	checks := p.checksFor(topic, settings.SchemaCheck, rules)
	described := &segment.Topic{Name: topic.name, ID: topic.id, Partitions: topic.partitions, Configs: topic.configs}
	if topic.code == p.storageError() {
		p.call.Client.StopReading() // a later batch for this topic must not overtake the retry
	}
	for i, partition := range asked.Partitions {
		out := &answer.Partitions[i]
		out.Default()
		out.Partition, out.BaseOffset = partition.Partition, -1
		write, why := p.check(ctx, topic, partition, checks, out)
		asked.Partitions[i].Records = nil // or an answer that waits would keep the body alive
		if why.failed() {
			out.ErrorCode, out.ErrorMessage = why.fields()
			continue
		}
		write.Topic, write.Seen, write.Quick = described, p.seen, quick
		p.writes, p.answers = append(p.writes, write), append(p.answers, pendingAnswer{out, rules.LogAppendTime})
		p.call.countCrossZone(len(partition.Records))
		p.size.add(topic.name, quick, len(partition.Records))
		if &write.Batch[0] != &partition.Records[0] {
			if p.rewritten += int64(len(write.Batch)); p.rewritten >= rewrittenStepBytes {
				p.submit(ctx)
			}
		}
	}
}

func (p *production) check(ctx context.Context, topic *topicView, partition kmsg.ProduceRequestTopicPartition, rules checks, out *kmsg.ProduceResponseTopicPartition) (*intake.Write, problem) {
	c, request := p.call, p.request
	id, code := topic.partition(partition.Partition)
	switch {
	case request.TransactionID != nil && !c.mayTransaction(opWrite, *request.TransactionID):
		return nil, problem{code: kerr.TransactionalIDAuthorizationFailed.Code}
	case code == readOnly.code:
		return nil, readOnly
	case code != 0:
		return nil, problem{code: code}
	case request.Acks < -1 || request.Acks > 1:
		return nil, problem{code: kerr.InvalidRequiredAcks.Code}
	case request.Acks != 0 && !c.serves(id, p.call.Arrived):
		return nil, problem{code: kerr.NotLeaderForPartition.Code}
	}
	batch, why := p.prepare(ctx, partition.Records, rules, out)
	if why.failed() {
		return nil, why
	}
	write := &intake.Write{Partition: id, Batch: batch}
	if batch.Transactional() {
		write.TransactionalID, write.AddsPartition = valueOf(request.TransactionID), request.Version >= 12
		if write.TransactionalID == "" {
			return nil, problem{code: kerr.TransactionalIDAuthorizationFailed.Code}
		}
		if len(write.TransactionalID) > maxTransactionalIDBytes {
			return nil, problem{code: kerr.InvalidProducerIDMapping.Code}
		}
	}
	return write, problem{}
}

func batchError(err error) *kerr.Error {
	switch {
	case errors.Is(err, record.ErrTooLarge):
		return kerr.MessageTooLarge
	case errors.Is(err, record.ErrTimestamp):
		return kerr.InvalidTimestamp
	case errors.Is(err, record.ErrUnsupportedCompression):
		return kerr.UnsupportedCompressionType
	case errors.Is(err, record.ErrCorrupt):
		return kerr.CorruptMessage
	}
	return kerr.InvalidRecord
}

// submit hands the writes gathered so far to intake, which holds the request's memory until they are done.
// That may be after the server has stopped, so nothing here is the server's to wait for.
func (p *production) submit(ctx context.Context) {
	c, writes, rewritten := p.call, p.writes[p.submitted:], p.rewritten
	p.submitted, p.rewritten = len(p.writes), 0
	if len(writes) == 0 || p.abandoned {
		return
	}
	free, err := c.rewritten.Take(ctx, rewritten)
	if p.abandoned = err != nil; p.abandoned {
		return
	}
	done := make(chan struct{})
	p.submissions = append(p.submissions, done)
	c.Body.Hold()
	c.Intake.Add(&c.Client.lane, writes, func() {
		free()
		c.Body.Release()
		close(done)
	})
}

// answer waits for the request's writes, and tells the client what became of them.
func (p *production) answer(ctx context.Context) kmsg.Response {
	c := p.call
	finished := !p.abandoned && p.await(ctx)
	failed := false
	for i, pending := range p.answers {
		if finished {
			p.fill(pending, p.writes[i].Outcome)
		} else {
			pending.partition.ErrorCode = kerr.RequestTimedOut.Code
		}
	}
	c.Journal.View(func(s *state.State) {
		for i, pending := range p.answers {
			if partition := s.Partition(p.writes[i].Partition); partition != nil {
				pending.partition.LogStartOffset = partition.Start
			}
		}
	})
	for _, t := range p.response.Topics {
		for i := range t.Partitions {
			failed = failed || t.Partitions[i].ErrorCode != 0
		}
	}
	c.Client.window.answered(time.Now())
	if !failed {
		c.Metrics.Acknowledge.Observe(time.Since(p.call.Arrived).Seconds())
	}
	// With acks=0, closing the connection is the only way to tell the client anything.
	if c.Client.lane.Failed() || !finished || failed && p.request.Acks == 0 {
		c.Client.StopReading()
	}
	if p.request.Acks == 0 {
		return nil
	}
	return p.response
}

func (p *production) await(ctx context.Context) bool {
	timeout := max(time.Duration(p.request.TimeoutMillis)*time.Millisecond, minProduceTimeout)
	deadline := time.NewTimer(time.Until(p.call.Arrived.Add(timeout)))
	defer deadline.Stop()
	for _, done := range p.submissions {
		select {
		case <-done:
			continue
		default:
		}
		select {
		case <-done:
		case <-deadline.C:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (p *production) fill(pending pendingAnswer, outcome intake.Outcome) {
	out := pending.partition
	switch {
	case errors.Is(outcome.Err, metadata.ErrOutcomeUnknown):
		out.ErrorCode = kerr.RequestTimedOut.Code
	case errors.Is(outcome.Err, intake.ErrHeld):
		out.ErrorCode, out.ErrorMessage = p.storageError(), new(outcome.Err.Error())
	case outcome.Err != nil:
		out.ErrorCode, out.ErrorMessage = p.storageError(), new("the agent cannot reach its bucket or etcd, and has not stored the batch")
	case outcome.Refusal == state.InvalidTransactionState && p.request.Version >= 11 && p.request.TransactionID != nil:
		out.ErrorCode = kerr.TransactionAbortable.Code
	case outcome.Refusal != "":
		out.ErrorCode, out.ErrorMessage = refused(outcome.Refusal).fields()
	default:
		out.BaseOffset = outcome.Offset
		if pending.appendTime {
			out.LogAppendTime = outcome.Timestamp
		}
	}
}

// storageError says that a batch was not stored and never will be, and that the client may retry.
func (p *production) storageError() int16 {
	if p.request.Version < 4 {
		return kerr.NotLeaderForPartition.Code
	}
	return kerr.KafkaStorageError.Code
}
