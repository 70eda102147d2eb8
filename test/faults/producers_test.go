//go:build faults

package faults

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// source makes one producer's records.
type source struct {
	name   string
	random *rand.Rand
	serial int
}

func (r *run) source(name string) *source {
	return &source{name: name, random: rand.New(rand.NewPCG(r.seed, uint64(crc32.ChecksumIEEE([]byte(name)))))}
}

func (s *source) next(p Partition) *kgo.Record {
	s.serial++
	record := &kgo.Record{
		Topic: p.Topic, Partition: p.Index, Key: fmt.Append(nil, "key-", s.random.IntN(40)), Value: make([]byte, 1+s.random.IntN(1000)),
		Headers: []kgo.RecordHeader{{Key: "id", Value: fmt.Appendf(nil, "%s#%d", s.name, s.serial)}},
	}
	for i := range record.Value {
		record.Value[i] = byte('0' + s.random.IntN(64))
	}
	if p.Topic == keyedTopic && s.random.IntN(5) == 0 {
		record.Value = nil
	}
	return record
}

// inTurn goes round the partitions, so that luck plays no part in how soon each is tried after the faults.
func (s *source) inTurn(partitions []Partition) *kgo.Record {
	return s.next(partitions[s.serial%len(partitions)])
}

// produce records an error as Unknown, since it may follow a try that landed.
func (r *run) produce(ctx context.Context, client *kgo.Client, producer, transaction string, record *kgo.Record, then func(error)) {
	settle := r.send(Send{Producer: producer, Transaction: transaction}, record)
	client.Produce(ctx, record, func(record *kgo.Record, err error) {
		if err == nil {
			settle(Done, record.Offset)
		} else {
			r.note("%s: %v", producer, err)
		}
		then(err)
	})
}

// produceIdempotently never waits for an answer, so that several requests are in flight.
func (r *run) produceIdempotently(ctx context.Context, d dialect) {
	s, partitions := r.source("idempotent-"+d.name), partitionsOf(inputTopic, plainTopic, keyedTopic, trimmedTopic)
	r.expect(s.name, partitions)
	client, drop := connect(r.addrs(), d.options...)
	defer drop()
	for rest(ctx, tick) {
		for range 12 {
			r.produce(context.Background(), client, s.name, "", s.inTurn(partitions), func(error) {})
		}
	}
	flushing, cancel := context.WithTimeout(context.Background(), RecoveryLimit)
	defer cancel()
	if err := client.Flush(flushing); err != nil {
		r.t.Errorf("%s cannot send its last records: %v", s.name, err)
	}
}

// transact commits most transactions, aborts some, and walks away from a few.
func (r *run) transact(ctx context.Context, d dialect, number int) {
	s, partitions := r.source(fmt.Sprint("transactional-", d.name, number)), partitionsOf(plainTopic, keyedTopic)
	r.expect(s.name, partitions)
	for id := 0; ctx.Err() == nil; {
		client, drop := connect(r.addrs(), append(d.options, kgo.TransactionalID(fmt.Sprint(s.name, "-", id)))...)
		var err error
		for err == nil && rest(ctx, tick) {
			err = r.oneTransaction(client, s, partitions)
		}
		r.note("%s ends a client: %v", s.name, err)
		drop()
		// Under the same id the next client aborts what was left open. Under another, the time-out must.
		if !r.healed() && s.random.IntN(4) == 0 {
			id++
		}
	}
}

func (r *run) oneTransaction(client *kgo.Client, s *source, partitions []Partition) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	name := fmt.Sprint(s.name, " from ", s.serial+1)
	conclude := func(outcome Outcome) { r.locked(func() { r.history.Transactions[name] = outcome }) }
	conclude(Failed)
	var failed atomic.Bool
	var records []Record
	flushes := []int{1 + s.random.IntN(6), 1 + s.random.IntN(6)}
	if r.healed() {
		flushes = []int{len(partitions)} // one transaction shows that all of them are served
	}
	for _, size := range flushes {
		for range size {
			record := s.inTurn(partitions)
			records = append(records, recordOf(record))
			r.produce(ctx, client, s.name, name, record, func(err error) { failed.CompareAndSwap(false, err != nil) })
		}
		if err := client.Flush(ctx); err != nil {
			return err
		}
		if failed.Load() { // franz-go would give its sequence to the next record, which no broker can tell from a retry
			break
		}
	}
	choice := s.random.IntN(30)
	if choice == 0 && !r.healed() {
		return fmt.Errorf("abandoned %s", name)
	}
	if choice < 6 && !r.healed() || failed.Load() {
		return client.EndTransaction(ctx, kgo.TryAbort)
	}
	conclude(Unknown)
	if err := client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return err
	}
	conclude(Done)
	r.locked(func() {
		for _, record := range records {
			r.served(s.name, record.Partition, record.ID)
		}
	})
	return nil
}

// produceOnce sends each record to one agent, leader or not, and never again. So it alone can tell a
// definite failure from an unknown outcome.
func (r *run) produceOnce(ctx context.Context, agent int) {
	s, partitions := r.source(fmt.Sprint("once-", agent)), partitionsOf(plainTopic)
	r.expect(s.name, partitions)
	var inFlight sync.WaitGroup
	defer inFlight.Wait()
	for rest(ctx, 2*tick) {
		record := s.inTurn(partitions)
		settle := r.send(Send{Producer: s.name, Unordered: true}, record)
		inFlight.Go(func() {
			// It waits longer than the agent does, to hear what that says.
			client, drop := connect(r.addrs()[agent:agent+1], kgo.MaxVersions(kversion.V2_8_0()), kgo.RequestTimeoutOverhead(callTimeout))
			defer drop()
			response, err := produceRequest(record).RequestWith(context.Background(), client.SeedBrokers()[0])
			if err != nil {
				return
			}
			switch answer := response.Topics[0].Partitions[0]; answer.ErrorCode {
			case 0:
				settle(Done, answer.BaseOffset)
			case kerr.RequestTimedOut.Code:
			default:
				settle(Failed, -1)
			}
		})
	}
}

func produceRequest(r *kgo.Record) *kmsg.ProduceRequest {
	record := kmsg.Record{Key: r.Key, Value: r.Value, Headers: []kmsg.Header{kmsg.Header(r.Headers[0])}}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		Magic: 2, FirstTimestamp: now, MaxTimestamp: now, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: record.AppendTo(nil),
	}
	const lengthEnd, crcEnd = 12, 21
	draft := batch.AppendTo(nil)
	batch.Length, batch.CRC = int32(len(draft)-lengthEnd), int32(crc32.Checksum(draft[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{{
		Topic: r.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: r.Partition, Records: batch.AppendTo(nil)}},
	}}}
}
