package conformance

import (
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c conn) initProducer(changes ...func(*kmsg.InitProducerIDRequest)) (resp *kmsg.InitProducerIDResponse) {
	c.Helper()
	c.settled(func() int16 {
		resp = call[*kmsg.InitProducerIDResponse](c, with(kmsg.NewPtrInitProducerIDRequest(), changes))
		return resp.ErrorCode
	})
	return resp
}

func TestVersionsOfInitProducerID(t *testing.T) {
	seen := map[int64]bool{}
	start(t).eachVersion(kmsg.InitProducerID, func(c conn, _ int16) {
		resp := c.initProducer()
		c.expect("InitProducerID", resp.ErrorCode, nil)
		c.check("the id is new, at epoch 0", resp.ProducerID >= 0 && !seen[resp.ProducerID] && resp.ProducerEpoch == 0)
		seen[resp.ProducerID] = true
	})
}

func TestSequences(t *testing.T) {
	c := start(t)
	// Each step sends a batch of two records.
	type step struct {
		epoch    int16
		sequence int32
		offset   int64
		want     *kerr.Error
	}
	gap, stale := kerr.OutOfOrderSequenceNumber, kerr.InvalidProducerEpoch
	for name, steps := range map[string][]step{
		"a retry gets its first offset": {{0, 0, 1, nil}, {0, 2, 3, nil}, {0, 0, 1, nil}, {0, 2, 3, nil}, {0, 4, 5, nil}},
		"a gap is refused":              {{0, 0, 1, nil}, {0, 3, -1, gap}, {0, 2, 3, nil}},
		"an overlap is no retry":        {{0, 0, 1, nil}, {0, 1, -1, gap}},
		"five batches are remembered": {{0, 0, 1, nil}, {0, 2, 3, nil}, {0, 4, 5, nil}, {0, 6, 7, nil}, {0, 8, 9, nil}, {0, 10, 11, nil},
			{0, 2, 3, nil}, {0, 0, -1, gap}},
		"a new epoch starts at 0":           {{0, 0, 1, nil}, {1, 2, -1, gap}, {1, 0, 3, nil}, {1, 2, 5, nil}},
		"an old epoch is fenced":            {{0, 0, 1, nil}, {1, 0, 3, nil}, {0, 2, -1, stale}, {0, 0, -1, stale}},
		"an unknown producer starts freely": {{3, 40, 1, nil}, {3, 42, 3, nil}},
		"sequences wrap between batches":    {{0, math.MaxInt32 - 1, 1, nil}, {0, 0, 3, nil}},
		"sequences wrap inside a batch":     {{0, math.MaxInt32, 1, nil}, {0, math.MaxInt32, 1, nil}, {0, 1, 3, nil}},
	} {
		c.run(name, func(c conn) {
			p, id := c.topic(1), c.initProducer().ProducerID
			end := c.write(p, values("another producer's")) + 1
			for _, step := range steps {
				answer := c.produce(p, values("a", "b").from(id, step.epoch, step.sequence).bytes())
				c.expect("produce", answer.ErrorCode, step.want)
				equal(c, "offset", answer.BaseOffset, step.offset)
				end = max(end, step.offset+2)
				equal(c, "end of the log", c.offset(p, latest), end)
			}
		})
	}
}

// sarama may leave a batch's max timestamp unset, and mending that changes the checksum.
func TestRetryOfAMendedBatchIsADuplicate(t *testing.T) {
	c := start(t)
	p, b := c.topic(1), values("a").from(c.initProducer().ProducerID, 0, 0).but(func(b *batch) { b.MaxTimestamp = -1 })
	equal(c, "offsets", []int64{c.write(p, b), c.write(p, b)}, []int64{0, 0})
	c.holds(p, readUncommitted, "0:a")
}

// Otherwise the second batch could overtake a first that was refused while the partition was being made.
// Kafka 4.3 still allows that.
func TestUnwrittenPartitionNeedsSequenceZero(t *testing.T) {
	c := start(t)
	p, id := c.topic(3), c.initProducer().ProducerID
	c.write(p, values("a").from(id, 0, 0))
	equal(c, "sequence 0, since each partition counts for itself", c.write(p.sibling(1), values("b").from(id, 0, 0)), 0)
	c.expect("sequence 1", c.produce(p.sibling(2), values("b").from(id, 0, 1).bytes()).ErrorCode, differs(nil, kerr.OutOfOrderSequenceNumber))
}
