package conformance

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

// Helpers that write to and read from partitions.

const (
	latest       = -1
	earliest     = -2
	maxTimestamp = -3

	readUncommitted = 0
	readCommitted   = 1

	codecBits         = 0x07
	logAppendTimeFlag = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
)

var codecs = map[string]kgo.CompressionCodec{
	"uncompressed": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

// now is the timestamp of the tests' records: fixed, yet too recent for retention.
var now = time.Now().UnixMilli()

// partition names a partition both ways, so that a request can go out at any version.
type partition struct {
	topic string
	id    [16]byte
	index int32
}

func (p partition) sibling(index int32) partition { return partition{p.topic, p.id, index} }

// batch is a record batch that a test can spoil before bytes seals it.
type batch kmsg.RecordBatch

func values(texts ...string) batch {
	return records(each(texts, func(text string) kmsg.Record { return kmsg.Record{Value: []byte(text)} })...)
}

// records numbers them in order, but for those that come with an offset delta.
func records(list ...kmsg.Record) batch {
	b := batch{Magic: 2, PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(len(list)), LastOffsetDelta: int32(len(list) - 1), FirstTimestamp: now, MaxTimestamp: now}
	for i, r := range list {
		if r.OffsetDelta == 0 {
			r.OffsetDelta = int32(i)
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
		b.MaxTimestamp = max(b.MaxTimestamp, now+r.TimestampDelta64)
	}
	return b
}

func compress(codec string, plain []byte) ([]byte, int16) {
	compressor, _ := kgo.DefaultCompressor(codecs[codec]) // it fails only on an unknown codec
	if compressor == nil {
		return plain, 0
	}
	packed, bits := compressor.Compress(new(bytes.Buffer), plain)
	return packed, int16(bits)
}

func (b batch) compressed(codec string) batch {
	packed, bits := compress(codec, b.Records)
	b.Records, b.Attributes = packed, b.Attributes|bits
	return b
}

func (b batch) from(id int64, epoch int16, sequence int32) batch {
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = id, epoch, sequence
	return b
}

func (b batch) but(change func(*batch)) batch {
	change(&b)
	return b
}

func (b batch) bytes() []byte {
	raw := (*kmsg.RecordBatch)(&b).AppendTo(nil)
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-12))
	binary.BigEndian.PutUint32(raw[17:], crc32.Checksum(raw[21:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

// message encodes one record in the formats before batches, magic 0 and 1.
func message(magic, attributes int8, offset int64, value []byte) []byte {
	raw := (&kmsg.MessageV0{Offset: offset, Attributes: attributes, Value: value}).AppendTo(nil)
	if magic == 1 {
		raw = (&kmsg.MessageV1{Offset: offset, Magic: 1, Attributes: attributes, Timestamp: now, Value: value}).AppendTo(nil)
	}
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-12))
	binary.BigEndian.PutUint32(raw[12:], crc32.ChecksumIEEE(raw[16:]))
	return raw
}

func produceRequest(p partition, raw []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: longWait, Topics: []kmsg.ProduceRequestTopic{{
		Topic: p.topic, TopicID: p.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: p.index, Records: raw}},
	}}}
}

func (c conn) produce(p partition, raw []byte, changes ...func(*kmsg.ProduceRequest)) kmsg.ProduceResponseTopicPartition {
	c.Helper()
	return call[*kmsg.ProduceResponse](c, with(produceRequest(p, raw), changes)).Topics[0].Partitions[0]
}

// write produces a batch that must be accepted, and returns its offset.
func (c conn) write(p partition, b batch) int64 {
	c.Helper()
	answer := c.produce(p, b.bytes())
	c.expect("produce", answer.ErrorCode, nil)
	return answer.BaseOffset
}

// fetchRequest reads each partition, all of one topic, from the same offset.
func fetchRequest(offset int64, partitions ...partition) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Topics = []kmsg.FetchRequestTopic{{Topic: partitions[0].topic, TopicID: partitions[0].id}}
	for _, p := range partitions {
		from := kmsg.NewFetchRequestTopicPartition()
		from.Partition, from.FetchOffset, from.PartitionMaxBytes = p.index, offset, 1<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, from)
	}
	return req
}

func isolation(level int8) func(*kmsg.FetchRequest) {
	return func(req *kmsg.FetchRequest) { req.IsolationLevel = level }
}

func (c conn) fetch(p partition, offset int64, changes ...func(*kmsg.FetchRequest)) kmsg.FetchResponseTopicPartition {
	c.Helper()
	resp := call[*kmsg.FetchResponse](c, with(fetchRequest(offset, p), changes))
	c.expect("fetch", resp.ErrorCode, nil)
	return resp.Topics[0].Partitions[0]
}

// batches splits fetched bytes. Kafka may end them with part of a batch; Millrace never does, since
// some clients choke on that.
func (c conn) batches(raw []byte) (list []kmsg.RecordBatch) {
	c.Helper()
	for len(raw) > 0 {
		var b kmsg.RecordBatch
		if b.ReadFrom(raw) != nil {
			c.check("a fetch holds only whole batches", !onMillrace)
			break
		}
		list, raw = append(list, b), raw[12+b.Length:]
	}
	return list
}

// consume returns the records that a consumer is given from offset to the end, with checksums verified.
func (c conn) consume(p partition, offset int64, level int8) (all []*kgo.Record) {
	c.Helper()
	opts := kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadUncommitted()}
	if level == readCommitted {
		opts.IsolationLevel = kgo.ReadCommitted()
	}
	for {
		answer := c.fetch(p, opts.Offset, isolation(level))
		fetched, next := kgo.ProcessFetchPartition(opts, &answer, kgo.DefaultDecompressor(), nil)
		rig.Must(c, fetched.Err)
		if next == opts.Offset {
			return all
		}
		all, opts.Offset = append(all, fetched.Records...), next
	}
}

// holds checks all that a consumer sees in a partition, each record as "offset:value".
func (c conn) holds(p partition, level int8, want ...string) {
	c.Helper()
	seen := c.consume(p, c.offset(p, earliest), level)
	equal(c, "records", each(seen, func(r *kgo.Record) string { return fmt.Sprintf("%d:%s", r.Offset, r.Value) }), want)
}

func (c conn) listOffset(p partition, timestamp int64, changes ...func(*kmsg.ListOffsetsRequest)) kmsg.ListOffsetsResponseTopicPartition {
	c.Helper()
	req := &kmsg.ListOffsetsRequest{ReplicaID: -1, TimeoutMillis: longWait, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: p.topic,
		Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: p.index, CurrentLeaderEpoch: -1, Timestamp: timestamp, MaxNumOffsets: 1}},
	}}}
	return call[*kmsg.ListOffsetsResponse](c, with(req, changes)).Topics[0].Partitions[0]
}

func (c conn) offset(p partition, timestamp int64, changes ...func(*kmsg.ListOffsetsRequest)) int64 {
	c.Helper()
	answer := c.listOffset(p, timestamp, changes...)
	c.expect("list offsets", answer.ErrorCode, nil)
	return answer.Offset
}

// poll returns once a client has been given at least count records.
func (c conn) poll(ctx context.Context, client *kgo.Client, count int) (all []*kgo.Record) {
	c.Helper()
	for len(all) < count {
		fetches := client.PollFetches(ctx)
		rig.Must(c, fetches.Err())
		all = append(all, fetches.Records()...)
	}
	return all
}
