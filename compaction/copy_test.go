package compaction_test

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func TestBatchesOfEveryPackingSurviveMergesAndSeals(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		c, random := sim.NewCluster(t), rand.New(rand.NewPCG(seed, 0))
		c.Finalize()
		ids := c.CreateTopic("t", 2, "segment.bytes=4000000")
		var text []byte
		for len(text) < 1<<20 {
			text = append(text, jsonRecord(random)...)
		}
		for flush := range 120 {
			txn := c.Begin("t")
			var batches []sim.Sent
			for range 1 + random.IntN(3) {
				size := []int{10, 3000, 40_000, 150_000, 600_000}[random.IntN(3+int(seed)%3)]
				value := bytes.Clone(text[random.IntN(len(text)-size):][:size])
				codec := []record.Codec{record.None, record.None, record.None, record.LZ4}[random.IntN(4)]
				batches = append(batches, c.BatchOf(ids[random.IntN(2)], txn, codec, record.Record{Timestamp: c.NowMs(), Value: value}))
			}
			c.Flush(batches...)
			if c.End(txn, flush%5 > 0); flush == 50 { // so that a merge meets a chunk of which only a part lives
				c.Front.Take(c.Front.Merge)
				c.Apply(&state.DeleteRecords{Partition: ids[0], Before: 7})
			}
			if flush%20 == 19 {
				c.Advance(3 * time.Minute)
				c.Front.Take(c.Front.Merge)
			}
		}
		c.Check()
		c.Advance(7 * time.Hour)
		c.Front.Settle()
		for _, id := range ids {
			rig.Same(t, state.Segment, c.Kinds(id)[0])
		}
		c.Check()
	}
}
