package compaction_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/sim"
)

// BenchmarkSteadyLoad has three zones write the same 1,000 partitions for four simulated hours, with an
// hour's retention and a seal every 45 minutes, so that every record goes through every step. It reports
// the peak of each figure in the second hour and in the fourth, which should be level.
func BenchmarkSteadyLoad(b *testing.B) {
	// Batches that come compressed gain nothing from being merged, and others lose the chunks that they shared.
	for _, codec := range []record.Codec{record.None, record.Zstd} {
		b.Run(codec.String(), func(b *testing.B) { steadyLoad(b, codec) })
	}
}

func steadyLoad(b *testing.B, codec record.Codec) {
	const flushInterval, partitionsPerFlush = 2 * time.Second, 100
	const ticksPerHour = int(time.Hour / flushInterval)
	for b.Loop() {
		c := sim.NewClusterOn(b, sim.DirectoryBucket(b))
		c.Logs, c.Front = nil, c.Join(func(c *compaction.Config) { c.MergeAge = compaction.AgentConfig().MergeAge })
		ids := c.CreateTopic("t", 1000, "retention.ms=3600000", "segment.ms=2700000")
		zones, random := []*sim.Agent{c.Front, c.Join(), c.Join()}, rand.New(rand.NewPCG(1, 1))
		var intakeBytes int64
		peaks := map[string]float64{}
		for tick := range 4 * ticksPerHour {
			var batches []sim.Sent
			for range partitionsPerFlush {
				batches = append(batches, c.BatchOf(ids[random.IntN(len(ids))], nil, codec,
					record.Record{Timestamp: c.NowMs(), Value: jsonRecord(random)}))
			}
			before := c.Bucket.Bytes(objectstore.OpPut)
			zones[tick%3].Upload(batches...)()
			intakeBytes += c.Bucket.Bytes(objectstore.OpPut) - before
			if c.Advance(flushInterval); tick%5 == 0 {
				c.Front.Take(c.Front.Steps()...)
			}
			if hour := 1 + tick/ticksPerHour; hour%2 == 0 && tick%100 == 0 {
				var memory runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&memory)
				for unit, value := range map[string]int{
					"state-KiB": len(c.State.Checkpoint()) >> 10, "objects": len(c.Names("")), "heap-MiB": int(memory.HeapAlloc >> 20),
				} {
					unit = fmt.Sprintf("%s@%dh", unit, hour)
					peaks[unit] = max(peaks[unit], float64(value))
				}
			}
		}
		for unit, peak := range peaks {
			b.ReportMetric(peak, unit)
		}
		times := float64(c.Bucket.Bytes(objectstore.OpPut)) / float64(intakeBytes)
		if b.ReportMetric(times, "written/intake"); times > 4 {
			b.Errorf("intake's bytes were written %.1f times", times)
		}
	}
}

// jsonRecord returns about 1 KiB that compresses as JSON does.
func jsonRecord(random *rand.Rand) (value []byte) {
	for len(value) < 1000 {
		value = fmt.Appendf(value, `{"user":%d,"action":"checkout","status":"accepted","amount":%d},`, random.IntN(1e6), random.IntN(1e4))
	}
	return value
}
