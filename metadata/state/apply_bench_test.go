package state_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/millrace/millrace/metadata/state"
)

// oneBatchEach is a flush with the round's batch for each partition of topic 1.
func oneBatchEach(partitions int32, batch state.Batch) state.Produce {
	command := state.Produce{TransactionalIDs: []string{"app"}[:batch.Transaction]}
	for i := range partitions {
		command.Runs = append(command.Runs, state.Run{
			Partition: state.PartitionID{Topic: 1, Index: i}, Position: int64(i) * 4000, Length: 4000, Batches: []state.Batch{batch},
		})
	}
	return command
}

// BenchmarkApply decodes and applies flushes of one idempotent batch a partition.
func BenchmarkApply(b *testing.B) {
	for _, partitions := range []int32{1, 16, 1000} {
		b.Run(fmt.Sprint(partitions, " partitions"), func(b *testing.B) {
			var m *machine
			var entries [][]byte
			var size int
			b.ReportAllocs()
			for b.Loop() {
				if len(entries) == 0 {
					b.StopTimer()
					m = newMachine(b)
					m.topic("orders", partitions)
					for round := range int32(200) {
						batch := state.Batch{Records: 16, Bytes: 16 << 10, MaxTimestamp: 1_800_000_000_000, Producer: state.Producer{ID: 1000}, Sequence: 16 * round}
						entries = append(entries, m.encode(m.flush(oneBatchEach(partitions, batch))))
					}
					size = len(entries[len(entries)-1])
					b.StartTimer()
				}
				if r := m.applyRaw(entries[0])[0]; new(state.Produce).Answer(r)[0].Refusal != "" {
					b.Fatal(r)
				}
				entries = entries[1:]
			}
			b.ReportMetric(float64(size)/float64(partitions), "journal-B/batch")
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/float64(partitions), "ns/batch")
		})
	}
}

// BenchmarkIdleTransactionalIDs measures the heap that a million ids in Flink's style take.
func BenchmarkIdleTransactionalIDs(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapInuse) / (1 << 20)
	}
	for b.Loop() {
		before, m := heap(), newMachine(b)
		for checkpoint := range 10_000 {
			var commands []state.Command
			for subtask := range 100 {
				commands = append(commands, &state.InitTransactions{ID: fmt.Sprintf("orders-enrichment-sink-%d-%d", subtask, checkpoint), Current: state.NoProducer})
			}
			m.apply(commands...)
		}
		took := heap() - before
		if b.ReportMetric(took, "heap-MiB"); took > 200 {
			b.Errorf("a million idle ids take %.0f MiB", took)
		}
		b.ReportMetric(float64(len(m.Checkpoint()))/(1<<20), "checkpoint-MiB")
	}
}
