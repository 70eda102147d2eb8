package conformance

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

func (c conn) firstOffsets(answer kmsg.FetchResponseTopicPartition) []int64 {
	c.Helper()
	c.expect("fetch", answer.ErrorCode, nil)
	return each(c.batches(answer.RecordBatches), func(b kmsg.RecordBatch) int64 { return b.FirstOffset })
}

func TestVersionsOfFetch(t *testing.T) {
	c := start(t)
	p, zstd := c.topic(1), c.topic(1, "compression.type=zstd")
	c.write(p, values("a", "b"))
	c.write(p, values("c").compressed("gzip"))
	c.write(zstd, values("z"))
	c.eachVersion(kmsg.Fetch, func(c conn, version int16) {
		c.holds(p, readUncommitted, "0:a", "1:b", "2:c")
		answer := c.fetch(p, 0)
		equal(c, "high watermark", answer.HighWatermark, 3)
		equal(c, "the newest format that this version can read", answer.RecordBatches[16], byte(min(version/2, 2)))
		c.check("the last stable offset is there", version < 4 || answer.LastStableOffset == 3)
		c.check("the log start offset is there", version < 5 || answer.LogStartOffset == 0)
		equal(c, "preferred replica", answer.PreferredReadReplica, -1)
		if version < 10 && target != "kafka" { // Kafka 4 sends it anyway, to a client that cannot read it
			c.expect("a zstd topic before v10", c.fetch(zstd, 0).ErrorCode, kerr.UnsupportedCompressionType)
		}

		unknown := map[bool]*kerr.Error{false: kerr.UnknownTopicOrPartition, true: kerr.UnknownTopicID}[version >= 13]
		for _, test := range []struct {
			name   string
			p      partition
			offset int64
			want   *kerr.Error
		}{
			{"at the end", p, 3, nil},
			{"past the end", p, 4, kerr.OffsetOutOfRange},
			{"a negative offset", p, -5, kerr.OffsetOutOfRange},
			{"an unknown partition", p.sibling(1), 0, kerr.UnknownTopicOrPartition},
			{"an unknown topic", partition{topic: unique(), id: [16]byte{9}}, 0, unknown},
		} {
			answer := c.fetch(test.p, test.offset)
			c.expect(test.name, answer.ErrorCode, test.want)
			c.check(test.name+" gives empty records, not null, which librdkafka cannot parse", answer.RecordBatches != nil && len(answer.RecordBatches) == 0)
		}
	})
}

func TestFetchLimits(t *testing.T) {
	c := start(t)
	p := c.topic(2)
	b := values(rand.Text(), rand.Text())
	size := int32(len(b.bytes()))
	for range 4 {
		c.write(p, b)
		c.write(p.sibling(1), b)
	}
	for name, test := range map[string]struct {
		offset            int64
		total, perPart    int32
		wantOne, wantNext []int64
	}{
		"everything":                        {0, 1 << 20, 1 << 20, []int64{0, 2, 4, 6}, []int64{0, 2, 4, 6}},
		"the whole batch around the offset": {5, 1 << 20, 1 << 20, []int64{4, 6}, []int64{4, 6}},
		"partition limit":                   {0, 1 << 20, 2*size + 20, []int64{0, 2}, []int64{0, 2}},
		// Kafka fills one partition after the other. We deal the limit out, so that all read the same objects.
		"response limit":                     {0, 5 * size, 1 << 20, differs([]int64{0, 2, 4, 6}, []int64{0, 2, 4}), differs([]int64{0}, []int64{0, 2})},
		"one batch over the partition limit": {2, 1 << 20, 1, []int64{2}, nil},
		"one batch over the response limit":  {2, 1, 1 << 20, []int64{2}, nil},
	} {
		c.run(name, func(c conn) {
			req := fetchRequest(test.offset, p, p.sibling(1))
			req.MaxBytes, req.Topics[0].Partitions[0].PartitionMaxBytes, req.Topics[0].Partitions[1].PartitionMaxBytes = test.total, test.perPart, test.perPart
			got := each(call[*kmsg.FetchResponse](c, req).Topics[0].Partitions, c.firstOffsets)
			if onMillrace && len(got[0]) < len(got[1]) { // it rotates partitions itself, for clients without a session
				got[0], got[1] = got[1], got[0]
			}
			equal(c, "batches", got, [][]int64{test.wantOne, test.wantNext})
		})
	}
}

func TestLongPoll(t *testing.T) {
	c := start(t)
	p, writer := c.topic(2), dial(t)
	poll := func(offset int64, minBytes, maxWait int32, meanwhile ...batch) (kmsg.FetchResponseTopicPartition, int32) {
		req, began := fetchRequest(offset, p, p.sibling(1)), time.Now()
		req.MinBytes, req.MaxWaitMillis = minBytes, maxWait
		c.send(req)
		for _, b := range meanwhile {
			writer.write(p, b)
		}
		answers := receive[*kmsg.FetchResponse](c, req).Topics[0].Partitions
		equal(c, "order of partitions", answers[0].Partition, 0)
		return answers[0], int32(time.Since(began).Milliseconds())
	}
	answer, waited := poll(0, 1, 300)
	c.check("with nothing to send it waits its time", len(answer.RecordBatches) == 0 && waited >= 290)
	_, waited = poll(0, 0, longWait)
	c.check("with no minimum it does not wait", waited < longWait)
	answer, waited = poll(9, 1, longWait)
	c.check("an error does not wait", answer.ErrorCode != 0 && waited < longWait)

	answer, waited = poll(0, 1000, longWait, values("small"), values(strings.Repeat("large", 300)))
	equal(c, "batches once the minimum is met", c.firstOffsets(answer), []int64{0, 1})
	c.check("a write wakes it", waited < longWait)
	answer, waited = poll(0, 1<<20, 300)
	equal(c, "batches below the minimum", c.firstOffsets(answer), []int64{0, 1})
	c.check("below the minimum it waits its time", waited >= 290)
}

func TestPartitionsTakeTurnsUnderATightLimit(t *testing.T) {
	c := start(t)
	p := c.topic(3)
	partitions := []partition{p, p.sibling(1), p.sibling(2)}
	for _, p := range partitions {
		c.write(p, values("a"))
	}
	req, served := fetchRequest(0, partitions...), make([]int, len(partitions))
	req.MaxBytes = 1
	for range partitions {
		for _, answer := range call[*kmsg.FetchResponse](c, req).Topics[0].Partitions {
			served[answer.Partition] += len(c.firstOffsets(answer))
		}
	}
	// Kafka rotates them only within a session, and we grant none.
	equal(c, "batches by partition", served, differs([]int{3, 0, 0}, []int{1, 1, 1}))
}

func TestVersionsOfListOffsets(t *testing.T) {
	c := start(t)
	p := c.topic(2)
	at := func(deltas ...int64) batch {
		return records(each(deltas, func(delta int64) kmsg.Record { return kmsg.Record{TimestampDelta64: delta} })...)
	}
	c.write(p, at(10, 30, 20))
	c.write(p, at(15))
	c.write(p, at(40, 60, 60, 50).compressed("gzip"))
	epoch := c.metadata(p.topic).Topics[0].Partitions[0].LeaderEpoch
	c.eachVersion(kmsg.ListOffsets, func(c conn, version int16) {
		c.expect("an unknown partition", c.listOffset(p.sibling(2), latest).ErrorCode, kerr.UnknownTopicOrPartition)
		if version == 0 {
			equal(c, "earliest", c.listOffset(p, earliest).OldStyleOffsets, []int64{0})
			equal(c, "latest", c.listOffset(p, latest).OldStyleOffsets, []int64{8})
			return
		}
		for _, test := range []struct {
			name                   string
			since                  int16
			p                      partition
			ask, offset, timestamp int64
		}{
			{"earliest", 1, p, earliest, 0, -1},
			{"latest", 1, p, latest, 8, -1},
			{"before all", 1, p, 0, 0, now + 10},
			{"the first at or after, not the nearest", 1, p, now + 15, 1, now + 30},
			{"inside a compressed batch", 1, p, now + 41, 5, now + 60},
			{"after all", 1, p, now + 61, -1, -1},
			{"the first with the largest time", 7, p, maxTimestamp, 5, now + 60},
			{"earliest local", 8, p, -4, 0, -1},
			{"latest tiered", 9, p, -5, -1, -1},
			{"latest when empty", 1, p.sibling(1), latest, 0, -1},
			{"a time when empty", 1, p.sibling(1), 0, -1, -1},
			{"the largest time when empty", 7, p.sibling(1), maxTimestamp, -1, -1},
		} {
			if version >= test.since {
				answer := c.listOffset(test.p, test.ask)
				c.expect(test.name, answer.ErrorCode, nil)
				equal(c, test.name, []int64{answer.Offset, answer.Timestamp}, []int64{test.offset, test.timestamp})
			}
		}
		c.check("the leader epoch is there", version < 4 || c.listOffset(p, latest).LeaderEpoch == epoch)
	})
}

func TestVersionsOfOffsetForLeaderEpoch(t *testing.T) {
	c := start(t)
	p := c.topic(1)
	c.write(p, values("a", "b"))
	epoch := c.metadata(p.topic).Topics[0].Partitions[0].LeaderEpoch
	c.expect("a fetch from a later epoch", c.fetch(p, 0, func(req *kmsg.FetchRequest) {
		req.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch + 1
	}).ErrorCode, kerr.UnknownLeaderEpoch)
	c.eachVersion(kmsg.OffsetForLeaderEpoch, func(c conn, version int16) {
		ask := func(index, current, asked int32) kmsg.OffsetForLeaderEpochResponseTopicPartition {
			req := &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: p.topic,
				Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: index, CurrentLeaderEpoch: current, LeaderEpoch: asked}}}}}
			return call[*kmsg.OffsetForLeaderEpochResponse](c, req).Topics[0].Partitions[0]
		}
		equal(c, "end of the current epoch", ask(0, epoch, epoch).EndOffset, 2)
		equal(c, "end of an epoch to come", ask(0, -1, epoch+1).EndOffset, -1)
		c.expect("an unknown partition", ask(1, -1, epoch).ErrorCode, kerr.UnknownTopicOrPartition)
		if version >= 2 {
			c.expect("a client from a later epoch", ask(0, epoch+1, epoch).ErrorCode, kerr.UnknownLeaderEpoch)
		}
	})
}

func TestClientReadsWhatItWroteInOrder(t *testing.T) {
	c := start(t)
	const count = 5000
	client, ctx := c.client(kgo.ConsumeTopics(c.topic(8).topic), kgo.ProducerBatchMaxBytes(4096), kgo.FetchMaxBytes(10_000))
	sent, got := map[string][]string{}, map[string][]string{}
	rig.Must(c, client.ProduceSync(ctx, each(make([]int, count), func(int) *kgo.Record {
		value := rand.Text()
		sent[value[:1]] = append(sent[value[:1]], value)
		return &kgo.Record{Topic: client.GetConsumeTopics()[0], Key: []byte(value[:1]), Value: []byte(value)}
	})...).FirstErr())
	for _, r := range c.poll(ctx, client, count) {
		got[string(r.Key)] = append(got[string(r.Key)], string(r.Value))
	}
	equal(c, "values by key", got, sent)
}

func TestPartitionsTakeTurnsWhenTheClientRotatesThem(t *testing.T) {
	c := start(t)
	const turns = 24
	p := c.topic(3)
	all := []partition{p, p.sibling(1), p.sibling(2)}
	for _, p := range all {
		c.write(p, values(strings.Repeat("x", 2000)))
	}
	for _, limits := range [][2]int32{{1 << 20, 1000}, {1000, 1 << 20}} {
		for _, partitions := range [][]partition{all[:2], all} {
			c, served := c.redial(), make([]int, len(partitions))
			for turn := range turns {
				at := turn % len(partitions)
				req := fetchRequest(0, slices.Concat(partitions[at:], partitions[:at])...)
				req.MaxBytes = limits[0]
				for i := range partitions {
					req.Topics[0].Partitions[i].PartitionMaxBytes = limits[1]
				}
				for _, answer := range call[*kmsg.FetchResponse](c, req).Topics[0].Partitions {
					served[answer.Partition] += len(c.firstOffsets(answer))
				}
			}
			equal(c, "batches by partition", served, slices.Repeat([]int{turns / len(partitions)}, len(partitions)))
		}
	}
}

func TestAFetchThatCanHoldNoMoreDoesNotWaitForItsMinimum(t *testing.T) {
	c := start(t)
	large, behind := c.topic(1), c.topic(1, "segment.bytes=1048576")
	c.write(large, values(strings.Repeat("x", 20_000)))
	for range 300 {
		c.write(behind, values(strings.Repeat("x", 4000)))
	}
	for _, p := range []partition{large, behind} {
		began := time.Now()
		answer := c.fetch(p, 0, func(req *kmsg.FetchRequest) {
			req.MinBytes, req.MaxWaitMillis, req.Topics[0].Partitions[0].PartitionMaxBytes = 10_000, longWait, 5000
		})
		equal(c, "batches", c.firstOffsets(answer), []int64{0})
		c.check("it does not wait", time.Since(began).Milliseconds() < int64(longWait))
	}
}
