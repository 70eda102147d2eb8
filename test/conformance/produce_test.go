package conformance

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func acks(n int16) func(*kmsg.ProduceRequest) { return func(req *kmsg.ProduceRequest) { req.Acks = n } }

func TestVersionsOfProduce(t *testing.T) {
	start(t).eachVersion(kmsg.Produce, func(c conn, version int16) {
		p, raw := c.topic(1), values("a").bytes()
		if version < 3 {
			raw = message(int8(version/2), 0, 0, []byte("a"))
		}
		for i, n := range []int16{1, -1} {
			answer := c.produce(p, raw, acks(n))
			c.expect("produce", answer.ErrorCode, nil)
			equal(c, "offset", answer.BaseOffset, int64(i))
			equal(c, "append time, on a topic that does not stamp it", answer.LogAppendTime, -1)
		}
		c.holds(p, readUncommitted, "0:a", "1:a")
		c.expect("an unknown partition", c.produce(p.sibling(1), raw).ErrorCode, kerr.UnknownTopicOrPartition)
		unknown := map[bool]*kerr.Error{false: kerr.UnknownTopicOrPartition, true: kerr.UnknownTopicID}[version >= 13]
		c.expect("an unknown topic", c.produce(partition{topic: unique(), id: [16]byte{9}}, raw).ErrorCode, unknown)
		if version >= 3 && version < 7 {
			c.expect("zstd before v7", c.produce(p, values("z").compressed("zstd").bytes()).ErrorCode, kerr.UnsupportedCompressionType)
		}
	})
}

func TestVersionsOfMessagesBeforeBatches(t *testing.T) {
	if target == "kafka" {
		t.Skip("Kafka 4 dropped these formats; the suite on kafka3 covers them")
	}
	c := start(t).at(kmsg.Produce, 2)
	for magic, names := range [][]string{{"uncompressed", "gzip", "snappy"}, {"uncompressed", "gzip", "snappy", "lz4"}} {
		for _, codec := range names {
			c.run(fmt.Sprintf("magic %d %s", magic, codec), func(c conn) {
				p, magic := c.topic(1), int8(magic)
				raw := slices.Concat(message(magic, 0, 0, []byte("a")), message(magic, 0, 1, []byte("b")))
				if packed, bits := compress(codec, raw); bits != 0 {
					raw = message(magic, int8(bits), 1, packed)
				}
				c.expect("produce", c.produce(p, raw).ErrorCode, nil)
				raw[len(raw)-1]++
				c.expect("with a wrong checksum", c.produce(p, raw).ErrorCode, kerr.CorruptMessage)
				c.holds(p, readUncommitted, "0:a", "1:b")
				equal(c, "timestamp", c.consume(p, 0, readUncommitted)[0].Timestamp.UnixMilli(), []int64{-1, now}[magic])
			})
		}
	}
}

func TestRecordsComeBackAsTheyWereSent(t *testing.T) {
	c := start(t)
	sent := []kmsg.Record{
		{Key: []byte("k"), Value: []byte(strings.Repeat("v", 100_000)), TimestampDelta64: 5},
		{Key: []byte{}, Value: nil, TimestampDelta64: -5},
		{Key: nil, Value: []byte{}, Headers: []kmsg.Header{{Key: "h", Value: []byte{0, 255}}, {Key: "h"}, {Key: "", Value: []byte{}}}},
	}
	want := each(sent, func(r kmsg.Record) string { return showRecord(r.Key, r.Value, now+r.TimestampDelta64, r.Headers) })
	for _, stored := range []string{"producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		p := c.topic(1, "compression.type="+stored)
		for codec := range codecs {
			c.run(codec+" into "+stored, func(c conn) {
				offset := c.write(p, records(sent...).compressed(codec))
				equal(c, "records", each(c.consume(p, offset, readUncommitted), func(r *kgo.Record) string {
					headers := each(r.Headers, func(h kgo.RecordHeader) kmsg.Header { return kmsg.Header{Key: h.Key, Value: h.Value} })
					return showRecord(r.Key, r.Value, r.Timestamp.UnixMilli(), headers)
				}), want)

				fetched := c.batches(c.fetch(p, offset).RecordBatches)[0]
				_, bits := compress(strings.Replace(stored, "producer", codec, 1), nil)
				equal(c, "codec", fetched.Attributes&codecBits, bits)
				if stored == "snappy" && codec != stored {
					equal(c, "the header that Java needs", string(fetched.Records[:16]), xerialHeader)
				}
				if stored == "lz4" && codec != stored {
					c.check("the blocks are independent, as Java needs", fetched.Records[4]&0x20 != 0)
				}
			})
		}
	}
}

// showRecord tells null from empty.
func showRecord(key, value []byte, timestamp int64, headers []kmsg.Header) string {
	return fmt.Sprintf("%#v %t %q %d %#v", key, value == nil, value, timestamp, each(headers, func(h kmsg.Header) []any { return []any{h.Key, h.Value} }))
}

const xerialHeader = "\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01"

func TestProduceAcceptsTheQuirksOfClients(t *testing.T) {
	c := start(t)
	p := c.topic(1)
	c.write(p, values("framed snappy").compressed("snappy").but(func(b *batch) {
		b.Records = append(binary.BigEndian.AppendUint32([]byte(xerialHeader), uint32(len(b.Records))), b.Records...)
	}))
	c.write(p, values("any leader epoch").but(func(b *batch) { b.PartitionLeaderEpoch = 77 }))
	c.write(p, records(kmsg.Record{Value: []byte("no max timestamp"), TimestampDelta64: 9}).but(func(b *batch) { b.MaxTimestamp = -1 }))
	c.holds(p, readUncommitted, "0:framed snappy", "1:any leader epoch", "2:no max timestamp")
	epoch := c.metadata(p.topic).Topics[0].Partitions[0].LeaderEpoch
	equal(c, "leader epoch", c.batches(c.fetch(p, 1).RecordBatches)[0].PartitionLeaderEpoch, epoch)
	equal(c, "max timestamp", c.batches(c.fetch(p, 2).RecordBatches)[0].MaxTimestamp, now+9)
	equal(c, "seek to it", c.offset(p, now+9), 2)
}

func TestBadBatchIsRefusedAloneAndStoresNothing(t *testing.T) {
	c := start(t)
	good := values("a", "b")
	spoil := func(change func(*batch)) []byte { return good.but(change).bytes() }
	flipped := good.bytes()
	flipped[len(flipped)-2]++
	for name, test := range map[string]struct {
		raw  []byte
		want *kerr.Error
	}{
		"wrong checksum":       {flipped, kerr.CorruptMessage},
		"cut short":            {good.bytes()[:len(flipped)-3], kerr.InvalidRecord},
		"no bytes":             {[]byte{}, kerr.InvalidRecord},
		"no records":           {values().bytes(), kerr.InvalidRecord},
		"two batches":          {slices.Concat(good.bytes(), good.bytes()), kerr.InvalidRecord},
		"old format":           {message(1, 0, 0, []byte("a")), kerr.InvalidRecord},
		"counts too many":      {spoil(func(b *batch) { b.NumRecords, b.LastOffsetDelta = 3, 2 }), kerr.InvalidRecord},
		"counts too few":       {spoil(func(b *batch) { b.NumRecords, b.LastOffsetDelta = 1, 0 }), kerr.InvalidRecord},
		"wrong last delta":     {spoil(func(b *batch) { b.LastOffsetDelta = 5 }), kerr.InvalidRecord},
		"control batch":        {spoil(func(b *batch) { b.Attributes = controlFlag }), kerr.InvalidRecord},
		"negative sequence":    {good.from(5, 0, -1).bytes(), kerr.InvalidRecord},
		"compressed miscount":  {good.compressed("gzip").but(func(b *batch) { b.NumRecords, b.LastOffsetDelta = 3, 2 }).bytes(), kerr.InvalidRecord},
		"over the topic limit": {values(strings.Repeat("x", 2000)).bytes(), kerr.MessageTooLarge},
		"far in the future":    {records(kmsg.Record{TimestampDelta64: (48 * time.Hour).Milliseconds()}).bytes(), kerr.InvalidTimestamp},
	} {
		c.run(name, func(c conn) {
			p := c.topic(2, "max.message.bytes=1000", "message.timestamp.after.max.ms=3600000")
			req := produceRequest(p, test.raw)
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: 1, Records: good.bytes()})
			for _, answer := range call[*kmsg.ProduceResponse](c, req).Topics[0].Partitions {
				c.expect(fmt.Sprint("partition ", answer.Partition), answer.ErrorCode, []*kerr.Error{test.want, nil}[answer.Partition])
			}
			c.holds(p, readUncommitted)
			c.holds(p.sibling(1), readUncommitted, "0:a", "1:b")
		})
	}
}

func TestCompactedTopicNeedsKeys(t *testing.T) {
	c := start(t)
	p := c.topic(1, "cleanup.policy=compact")
	c.expect("no key", c.produce(p, records(kmsg.Record{Key: []byte("k")}, kmsg.Record{}).bytes()).ErrorCode, kerr.InvalidRecord)
	equal(c, "an empty key", c.write(p, records(kmsg.Record{Key: []byte{}})), 0)
}

func TestEachBadRecordIsNamed(t *testing.T) {
	c := start(t)
	p, key := c.topic(1, "cleanup.policy=compact", "message.timestamp.after.max.ms=60000"), []byte("k")
	for code, last := range map[*kerr.Error]kmsg.Record{kerr.InvalidRecord: {}, kerr.InvalidTimestamp: {Key: key, TimestampDelta64: 3_600_000}} {
		answer := c.produce(p, records(kmsg.Record{Key: key}, kmsg.Record{}, kmsg.Record{Key: key}, last).bytes())
		c.expect("the batch", answer.ErrorCode, code)
		named := each(answer.ErrorRecords, func(r kmsg.ProduceResponseTopicPartitionErrorRecord) string {
			return fmt.Sprint(r.RelativeOffset, r.ErrorMessage != nil)
		})
		equal(c, "its bad records", strings.Join(named, ", "), "1 true, 3 true")
	}
}

func TestSizeLimitCountsCompressedBytes(t *testing.T) {
	c := start(t)
	large := values(strings.Repeat("x", 50_000)).compressed("gzip")
	c.write(c.topic(1, "max.message.bytes=1000"), large)
	inflated := c.topic(1, "max.message.bytes=1000", "compression.type=uncompressed")
	c.expect("too large once the broker has inflated it", c.produce(inflated, large.bytes()).ErrorCode, kerr.MessageTooLarge)
}

func TestLogAppendTime(t *testing.T) {
	c := start(t)
	p := c.topic(1, "message.timestamp.type=LogAppendTime")
	for _, codec := range []string{"uncompressed", "lz4"} {
		answer := c.produce(p, values("a").but(func(b *batch) { b.FirstTimestamp, b.MaxTimestamp = 5, 5 }).compressed(codec).bytes())
		c.check("the answer has the broker's time", answer.LogAppendTime >= now)
		equal(c, "timestamp", c.consume(p, answer.BaseOffset, readUncommitted)[0].Timestamp.UnixMilli(), answer.LogAppendTime)
		c.check("the batch is marked", c.batches(c.fetch(p, answer.BaseOffset).RecordBatches)[0].Attributes&logAppendTimeFlag != 0)
	}
	equal(c, "seek by the broker's time", c.offset(p, now), 0)
}

func TestAcks(t *testing.T) {
	c := start(t)
	p := c.topic(1)
	c.expect("acks=2", c.produce(p, values("refused").bytes(), acks(2)).ErrorCode, kerr.InvalidRequiredAcks)

	unanswered := func(p partition) {
		req := produceRequest(p, values("unanswered").bytes())
		req.Acks = 0
		c.send(req)
		c.received++ // an answer would be met as a wrong correlation id
	}
	unanswered(p)
	c.write(p, values("answered"))
	c.holds(p, readUncommitted, "0:unanswered", "1:answered")

	unanswered(p.sibling(1)) // hanging up is the only way to tell of the failure
	c.expectHangUp()
}

func TestOverlappingRequestsKeepTheirOrder(t *testing.T) {
	c := start(t)
	p := c.topic(1)
	var reqs []kmsg.Request
	var want []string
	for i := range 500 {
		reqs, want = append(reqs, produceRequest(p, values(strconv.Itoa(i)).bytes())), append(want, fmt.Sprintf("%d:%d", i, i))
	}
	fetch := fetchRequest(499, p)
	c.send(append(reqs, fetch)...)
	for i, req := range reqs {
		equal(c, "offset", receive[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0].BaseOffset, int64(i))
	}
	equal(c, "the end that a request behind them sees", receive[*kmsg.FetchResponse](c, fetch).Topics[0].Partitions[0].HighWatermark, 500)
	c.holds(p, readUncommitted, want...)
}
