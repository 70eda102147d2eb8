package migrate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/sdk"
)

// Rescue copies what retention or DeleteRecords has dropped from a topic, within the grace, into a new one of the same cluster.
// Its committed records keep their partitions and offsets. If it is cut short, another goes on from there.
type Rescue struct {
	Topic, As string
	// Dropped is by partition.
	Dropped []report.Offsets
	// Copied counts offsets, and Missed those whose grace ended before their turn.
	Copied, Missed atomic.Int64

	m        *Migration
	from, to *side
}

// Run returns once the new topic is open.
func (r *Rescue) Run(ctx context.Context, options []sdk.Option) (err error) {
	if r.m, err = Connect(ctx, Config{Here: options}); err != nil {
		return err
	}
	defer r.m.Close()
	if err := r.prepare(ctx); err != nil {
		return err
	}
	partitions, copying := errgroup.WithContext(ctx)
	partitions.SetLimit(atOnce)
	for index, offsets := range r.Dropped {
		partitions.Go(func() error { return inPartition(index, r.copyPartition(copying, int32(index), offsets)) })
	}
	if err := partitions.Wait(); err != nil {
		return fmt.Errorf("%w; run the command again to go on", err)
	}
	troubles := map[string]error{}
	r.m.open(ctx, []string{r.As}, troubles)
	return troubles[r.As]
}

// prepare makes the new topic, unless an earlier rescue has. Nothing in it expires or is compacted.
func (r *Rescue) prepare(ctx context.Context) error {
	here, source := r.m.here, "what was dropped"
	sides, err := here.topics(ctx, func(string) bool { return true }, r.Topic, r.As)
	if err != nil {
		return err
	}
	if r.from, r.to = sides[r.Topic], sides[r.As]; r.from == nil || r.from.err != nil {
		return cmp.Or(cmp.Or(r.from, new(side)).err, error(kerr.UnknownTopicOrPartition))
	}
	source += fmt.Sprintf(" from topic %x", r.from.id)
	if r.to != nil && r.to.err == nil {
		here.fillSettings(ctx, map[string]*side{r.As: r.to})
		if r.to.err == nil && (r.to.setting(topicconfig.CopyOf) != source || len(r.to.logs) != len(r.Dropped)) {
			return fmt.Errorf("topic %s exists: choose another name for --as", r.As)
		}
		return r.to.err
	}
	r.to = new(side)
	_, _ = rand.Read(r.to.id[:])
	r.to.id[0] &= 0x7f // so that Kafka's tools do not take it for a flag
	asked := kmsg.CreateTopicsRequestTopic{Topic: r.As, NumPartitions: int32(len(r.Dropped)), ReplicationFactor: -1}
	for name, value := range map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"} {
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return here.beginCopy(ctx, asked, r.to.id, source, false)
}

func (r *Rescue) copyPartition(ctx context.Context, index int32, offsets report.Offsets) error {
	for next := offsets.From; ; {
		err := persist(ctx, func(ctx context.Context) (err error) {
			next, err = r.step(ctx, index, next, offsets.To)
			return err
		})
		if err != nil || next >= offsets.To {
			return err
		}
	}
}

// step copies one fetch, and returns where the next is to begin.
func (r *Rescue) step(ctx context.Context, index int32, next, end int64) (int64, error) {
	here := r.m.here
	batches, upTo := []byte(nil), next
	if next < end {
		answer, err := r.read(ctx, index, next)
		if errors.Is(err, kerr.OffsetOutOfRange) {
			return r.skipLost(ctx, index, next, end)
		}
		if err == nil {
			batches, upTo, err = convert(answer, next)
		}
		if err == nil && upTo > end {
			batches, err = cutAt(batches, end)
		}
		if upTo = min(upTo, end); err != nil || upTo == next {
			return next, here.fault("read it", cmp.Or(err, errors.New("a transaction that wrote there is still open")))
		}
	}
	err := error(kerr.OffsetOutOfRange)
	if len(batches) > 0 {
		err = r.write(ctx, index, batches)
	}
	if errors.Is(err, kerr.OffsetOutOfRange) { // the copy ends elsewhere: it is new, or has been written to before
		return r.align(ctx, index, next)
	} else if err != nil {
		return next, here.fault("write it", err)
	}
	r.Copied.Add(upTo - next)
	return upTo, nil
}

func (r *Rescue) read(ctx context.Context, index int32, from int64) (*kmsg.FetchResponseTopicPartition, error) {
	request, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = index, from, fetchBytes
	request.MaxBytes, request.IsolationLevel, request.UnknownTags = fetchBytes, 1, tagged.Undo.Mark(nil)
	request.Topics = []kmsg.FetchRequestTopic{{Topic: r.Topic, TopicID: r.from.id, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	response, err := request.RequestWith(ctx, r.m.here.bulk.Broker(r.m.here.anyBroker()))
	if err != nil || len(response.Topics) == 0 {
		return nil, cmp.Or(err, kerr.ErrorForCode(cmp.Or(response, new(kmsg.FetchResponse)).ErrorCode))
	}
	answer := &response.Topics[0].Partitions[0]
	return answer, kerr.ErrorForCode(answer.ErrorCode)
}

func (r *Rescue) write(ctx context.Context, index int32, batches []byte) error {
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: requestTimeoutMs, UnknownTags: tagged.Copy.Mark(nil), Topics: []kmsg.ProduceRequestTopic{
		{Topic: r.As, TopicID: r.to.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: index, Records: batches}}},
	}}
	response, err := request.RequestWith(ctx, r.m.here.bulk.Broker(r.m.here.anyBroker()))
	if err != nil {
		return err
	}
	return answered(response.Topics[0].Partitions[0].ErrorCode, response.Topics[0].Partitions[0].ErrorMessage)
}

// align returns where the copy's partition ends, once that is at next or later.
func (r *Rescue) align(ctx context.Context, index int32, next int64) (int64, error) {
	here, l := r.m.here, &side{logs: make([]log, index+1)}
	for other := range index {
		l.logs[other].err = errors.ErrUnsupported // so it is not asked for
	}
	here.fillOffsets(ctx, map[string]*side{r.As: l}, starts, ends)
	switch copied := l.logs[index]; {
	case copied.err != nil:
		return next, copied.err
	case copied.end >= next:
		r.Copied.Add(copied.end - next)
		return copied.end, nil
	case copied.end == copied.start:
		return next, r.m.followStarts(ctx, r.As, map[int32]int64{index: next})
	default:
		batches, err := gap(copied.end, next)
		return next, here.fault("write it", cmp.Or(err, r.write(ctx, index, batches)))
	}
}

// skipLost goes on from what is still held.
func (r *Rescue) skipLost(ctx context.Context, index int32, next, end int64) (int64, error) {
	var now report.Restorable
	if err := report.Ask(ctx, r.m.here.client, report.Question{About: report.OfUndo, Name: r.Topic}, &now); err != nil {
		return next, err
	}
	if int(index) < len(now.Dropped) {
		end = min(end, max(now.Dropped[index].From, next))
	}
	r.Missed.Add(end - next)
	return end, nil
}

// cutAt leaves out the records of the last batch from an offset on.
func cutAt(batches []byte, end int64) (kept []byte, err error) {
	for b, err := range record.Split(batches) {
		if err != nil || b.BaseOffset() >= end {
			return kept, err
		}
		if base := b.BaseOffset(); b.EndOffset() > end {
			if b, err = b.Filter(func(r record.Record) bool { return r.Offset < end }, record.NoHorizon); err != nil {
				return nil, err
			} else if b == nil {
				b = record.Empty(base, end)
			}
			b.Disown(end)
		}
		kept = append(kept, b...)
	}
	return kept, nil
}
