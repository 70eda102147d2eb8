//go:build faults

package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

// One share group reads topics with transactions, compaction and retention. A worker at each agent sends its own
// requests, so that all agents hand out the same partitions, and it knows just what it was told. One more is a real client.

const shareGroup, letterTopic = "workers", "dlq.workers"

var queuedTopics = []string{plainTopic, keyedTopic, trimmedTopic}

func (r *run) createQueues(admin *kadm.Client, client *kgo.Client) {
	r.queueNames = map[[16]byte]string{}
	r.history.Queued = map[string]bool{plainTopic: true, keyedTopic: true}
	settings := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: shareGroup}
	for name, value := range map[string]string{
		"share.auto.offset.reset": "earliest", "share.isolation.level": "read_committed", "share.record.lock.duration.ms": fmt.Sprint(LockTime.Milliseconds()),
		"share.session.timeout.ms": "6000", "share.delivery.count.limit": "3", "errors.deadletterqueue.topic.name": letterTopic, "errors.deadletterqueue.copy.record.enable": "true",
	} {
		settings.Configs = append(settings.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	rig.Eventually(r.t, "the share group's settings", func() error {
		ctx := r.t.Context()
		_, err := admin.CreateTopic(ctx, 1, 1, map[string]*string{"errors.deadletterqueue.group.enable": new("true")}, letterTopic)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return err
		}
		topics, err := admin.ListTopics(ctx, queuedTopics...)
		if err = errors.Join(err, topics.Error()); err != nil {
			return err
		}
		for name, t := range topics {
			r.queueNames[t.ID] = name
		}
		resp, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{settings}}).RequestWith(ctx, client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	})
}

func (r *run) startWorkers(crew *crew) {
	for i := range r.agents {
		crew.start(func(ctx context.Context) {
			random := r.source(fmt.Sprint("worker-", i)).random
			for life := 0; rest(ctx, tick); life++ {
				w := &worker{run: r, random: random, id: fmt.Sprint("worker-", i, "-", life)}
				r.note("%s ends: %v", w.id, w.live(ctx, r.addrs()[i]))
			}
		})
	}
	crew.start(r.workAsClient)
}

func letterOf(record *kgo.Record) (l Letter) {
	index, _ := strconv.ParseInt(string(record.Headers[1].Value), 10, 32)
	l.Partition = Partition{string(record.Headers[0].Value), int32(index)}
	l.Offset, _ = strconv.ParseInt(string(record.Headers[2].Value), 10, 64)
	return l
}

// workAsClient accepts all. Its client fetches ahead and acknowledges in its own time, so little is known of either.
func (r *run) workAsClient(ctx context.Context) {
	client, drop := connect(r.addrs(), kgo.ShareGroup(shareGroup), kgo.ConsumeTopics(queuedTopics...), kgo.ShareMaxRecords(5))
	defer drop()
	for rest(ctx, tick) {
		client.PollFetches(ctx).EachRecord(func(record *kgo.Record) {
			now := r.now()
			d := Delivery{Record: recordOf(record), Count: record.DeliveryCount(), Fetch: Span{max(now-RecoveryLimit, 0), now}, Verdict: Accept, Outcome: Unknown}
			r.locked(func() { r.history.Deliveries = append(r.history.Deliveries, d) })
			record.Ack(kgo.AckAccept)
		})
	}
}

// worker is one share session, which ends at its first error.
type worker struct {
	*run
	random *rand.Rand
	id     string
	broker *kgo.Broker
	epoch  int32
}

var errDied = errors.New("it dies on purpose")

func (w *worker) live(ctx context.Context, addr string) error {
	client, drop := connect([]string{addr})
	defer drop()
	w.broker = client.SeedBrokers()[0]
	for ctx.Err() == nil {
		held, err := w.fetch(ctx)
		switch luck := w.random.IntN(60); {
		case err != nil || len(held) == 0 || w.healed():
		case luck == 0:
			err = errDied
		case luck == 1:
			rest(ctx, 3*LockTime/2)
		default: // which also keeps the workers from taking the machine
			rest(ctx, tick/4)
		}
		if err == nil && len(held) > 0 {
			err = w.acknowledge(ctx, held)
		}
		w.locked(func() { w.history.Deliveries = append(w.history.Deliveries, held...) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) call(ctx context.Context, req kmsg.Request) (kmsg.Response, Span, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	w.epoch++
	began := w.now()
	resp, err := w.broker.Request(ctx, req)
	return resp, Span{began, w.now()}, err
}

func (w *worker) fetch(ctx context.Context) (held []Delivery, err error) {
	req := &kmsg.ShareFetchRequest{GroupID: new(shareGroup), MemberID: &w.id, ShareSessionEpoch: w.epoch, MaxWaitMillis: 500, MinBytes: 1, MaxBytes: 1 << 20,
		MaxRecords: 1 + w.random.Int32N(120), ShareAcquireMode: int8(w.random.IntN(2))}
	for id := range w.queueNames {
		topic := kmsg.ShareFetchRequestTopic{TopicID: id}
		for index := range int32(partitionsPerTopic) {
			topic.Partitions = append(topic.Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: index})
		}
		req.Topics = append(req.Topics, topic)
	}
	answer, span, err := w.call(ctx, req)
	if err != nil {
		return nil, err
	}
	resp := answer.(*kmsg.ShareFetchResponse)
	err = kerr.ErrorForCode(resp.ErrorCode)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			read, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Topic: w.queueNames[t.TopicID], Partition: p.Partition},
				&kmsg.FetchResponseTopicPartition{Partition: p.Partition, RecordBatches: p.Records}, kgo.DefaultDecompressor(), nil)
			err = errors.Join(err, read.Err, kerr.ErrorForCode(p.ErrorCode))
			for _, a := range p.AcquiredRecords {
				for _, record := range read.Records {
					if record.Offset >= a.FirstOffset && record.Offset <= a.LastOffset {
						held = append(held, Delivery{Record: recordOf(record), Count: int32(a.DeliveryCount), Fetch: span})
					}
				}
			}
		}
	}
	return held, err
}

func (w *worker) acknowledge(ctx context.Context, held []Delivery) error {
	req := &kmsg.ShareAcknowledgeRequest{GroupID: new(shareGroup), MemberID: &w.id, ShareSessionEpoch: w.epoch}
	for id, name := range w.queueNames {
		topic := kmsg.ShareAcknowledgeRequestTopic{TopicID: id}
		for index := range int32(partitionsPerTopic) {
			p := kmsg.ShareAcknowledgeRequestTopicPartition{Partition: index}
			for i := range held {
				if d := &held[i]; d.Partition == (Partition{name, index}) {
					d.Verdict = []Verdict{Accept, Accept, Accept, Accept, Accept, Release, Release, Reject}[w.random.IntN(8)]
					p.AcknowledgementBatches = append(p.AcknowledgementBatches, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{
						FirstOffset: d.Offset, LastOffset: d.Offset, AcknowledgeTypes: []int8{int8(d.Verdict)},
					})
				}
			}
			topic.Partitions = append(topic.Partitions, p)
		}
		req.Topics = append(req.Topics, topic)
	}
	answer, span, err := w.call(ctx, req)
	outcomes := map[Partition]Outcome{}
	if resp, ok := answer.(*kmsg.ShareAcknowledgeResponse); ok && err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				outcomes[Partition{w.queueNames[t.TopicID], p.Partition}] = map[int16]Outcome{0: Done, kerr.InvalidRecordState.Code: Failed}[p.ErrorCode]
			}
		}
	}
	for i := range held {
		held[i].Ack, held[i].Outcome = span, cmp.Or(outcomes[held[i].Partition], Unknown)
	}
	return err
}

// finishQueues waits until the share group has settled all that was written, and reads its dead letters.
func (r *run) finishQueues() error {
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*RecoveryLimit)
	defer cancel()
	client, drop := connect(r.addrs(), kgo.ConsumeTopics(letterTopic))
	defer drop()
	var behind []string
	for behind = []string{"all"}; len(behind) > 0; {
		if !rest(ctx, tick) {
			return fmt.Errorf("the share group never got through %v", behind)
		}
		resp, err := (&kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: shareGroup}}}).RequestWith(ctx, client)
		if err != nil || len(resp.Groups[0].Topics) < len(queuedTopics) {
			continue
		}
		behind = nil
		for _, t := range resp.Groups[0].Topics {
			if slices.ContainsFunc(t.Partitions, func(p kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition) bool { return p.Lag != 0 }) {
				behind = append(behind, fmt.Sprint(t.Topic, t.Partitions))
			}
		}
	}
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: letterTopic}).FirstErr(); err != nil {
		return err
	}
	for ctx.Err() == nil {
		for record := range client.PollFetches(ctx).RecordsAll() {
			if len(record.Headers) == 0 {
				return nil
			}
			r.history.Letters = append(r.history.Letters, letterOf(record))
		}
	}
	return errors.New("the dead letters cannot be read to their end")
}
