package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kafka starts a segment when a record's time is segment.ms past the last one's, and never compacts the
// newest. Millrace seals by the clock. So these records are a second apart, and each log ends in a
// key of its own, which makes both arrive at the same result.

var compactSoon = []string{"cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0"}

// keyed makes a batch of "key=value" pairs at that second. A key alone is a tombstone.
func keyed(second int64, pairs ...string) batch {
	return records(each(pairs, func(pair string) kmsg.Record {
		r := kmsg.Record{TimestampDelta64: second * 1000}
		key, value, hasValue := strings.Cut(pair, "=")
		if r.Key = []byte(key); hasValue {
			r.Value = []byte(value)
		}
		return r
	})...)
}

func (c conn) compactsTo(p partition, level int8, want ...string) {
	c.Helper()
	becomes(c, "the compacted log", func() []string {
		return each(c.consume(p, 0, level), func(r *kgo.Record) string { return fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value) })
	}, want)
}

func TestRetentionByTimeMovesTheLogStart(t *testing.T) {
	c := start(t)
	p := c.topic(1, "retention.ms=500")
	c.write(p, values("a", "b"))
	becomes(c, "the log start", func() int64 { return c.offset(p, earliest) }, 2)
	c.expect("a fetch below it", c.fetch(p, 1).ErrorCode, kerr.OffsetOutOfRange)
	equal(c, "the next offset", c.write(p, values("c")), 2)
}

func TestRetentionBySizeKeepsAtLeastThatMuch(t *testing.T) {
	c := start(t)
	p := c.topic(1, "retention.bytes=2500", "segment.ms=60000")
	for minute := range int64(5) {
		c.write(p, keyed(minute*61, "k="+strings.Repeat("v", 1000)))
	}
	becomes(c, "the log start", func() int64 { return c.offset(p, earliest) }, 2)
	equal(c, "records kept", len(c.consume(p, 2, readUncommitted)), 3)
}

func TestCompactionKeepsEachKeysLastRecordAtItsOffset(t *testing.T) {
	c := start(t)
	for codec := range codecs {
		c.run(codec, func(c conn) {
			p := c.topic(1, compactSoon...)
			c.write(p, keyed(0, "a=1", "b=1", "c=1").compressed(codec))
			c.write(p, keyed(0, "a=2").compressed(codec))
			c.write(p, keyed(1, "a=3", "c").compressed(codec))
			c.write(p, keyed(2, "end=."))
			c.compactsTo(p, readUncommitted, "1:b=1", "4:a=3", "5:c=", "6:end=.")
			equal(c, "the log start", c.offset(p, earliest), 0)
			equal(c, "what follows a gap", c.consume(p, 3, readUncommitted)[0].Offset, 4)
			equal(c, "the first record by time", c.offset(p, now), 1)
			equal(c, "a later record by time", c.offset(p, now+500), 4)
		})
	}
}

func TestTombstoneGoesAfterDeleteRetention(t *testing.T) {
	c := start(t)
	p := c.topic(1, append(compactSoon, "delete.retention.ms=100")...)
	c.write(p, keyed(0, "a=1", "b=1"))
	c.write(p, keyed(0, "a"))
	second := int64(0)
	becomes(c, "the keys", func() []string {
		second++
		c.write(p, keyed(second, "tick=.")) // Kafka looks at a log again only once it has grown
		return each(c.consume(p, 0, readUncommitted), func(r *kgo.Record) string { return string(r.Key) })[:2]
	}, []string{"b", "tick"})
}

func TestCompactionDropsAbortedRecords(t *testing.T) {
	c := start(t)
	p, x := c.topic(1, compactSoon...), c.transactor(1, unique(), longWait)
	for sequence, outcome := range []bool{commit, abort} {
		c.expect("AddPartitionsToTxn", x.add(p)[p.index], nil)
		b := keyed(0, fmt.Sprint("a=", outcome)).from(x.id, x.epoch, int32(sequence)).but(func(b *batch) { b.Attributes |= transactionalFlag })
		c.expect("produce", x.settled(func() int16 {
			return x.produce(p, b.bytes(), func(req *kmsg.ProduceRequest) { req.TransactionID = &x.name }).ErrorCode
		}), nil)
		x.end(outcome)
	}
	becomes(c, "the markers", func() int64 { return c.offset(p, latest) }, 4)
	c.write(p, keyed(3000, "end=."))
	c.compactsTo(p, readUncommitted, "0:a=true", "4:end=.")
	c.compactsTo(p, readCommitted, "0:a=true", "4:end=.")
}
