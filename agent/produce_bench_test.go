package agent_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

// BenchmarkProducePath sends ready-made requests of 1,000 JSON records from socket to journal, 16 at a time.
func BenchmarkProducePath(b *testing.B) {
	n := newFleet(b).start(func(c *agent.Config) { c.Linger = 100 * time.Millisecond })
	n.createTopic("orders", 1)
	records := make([]record.Record, 1000)
	for i := range records {
		for len(records[i].Value) < 950 {
			records[i].Value = fmt.Appendf(records[i].Value, `{"item":%d,"quantity":%d,"state":"open"},`, i*7919+len(records[i].Value), i%13)
		}
	}
	batch, err := record.Build(record.Anonymous, record.None, records...)
	rig.Must(b, err)
	request := produceRequest(b, "orders", 0, record.Anonymous, nil)
	request.Topics[0].Partitions[0].Records = batch
	w := n.dial()
	frame := w.frames(request)
	b.SetBytes(int64(len(batch)))
	b.ReportAllocs()
	inFlight := 0
	settle := func(down int) {
		for ; inFlight > down; inFlight-- {
			_, err := produced(w.receive(request))
			rig.Must(b, err)
		}
	}
	b.ResetTimer()
	for range b.N {
		_, err := w.Write(frame)
		rig.Must(b, err)
		inFlight++
		settle(15)
	}
	settle(0)
}

// BenchmarkEndTransaction counts what a commit costs, whatever its number of partitions.
func BenchmarkEndTransaction(b *testing.B) {
	for _, partitions := range []int32{1, 1000} {
		b.Run(fmt.Sprint(partitions, " partitions"), func(b *testing.B) {
			n := newFleet(b).start()
			n.createTopic("orders", partitions)
			client := n.client(kgo.TransactionalID("app"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
			cost := func() (entries, puts float64) {
				return n.metric("millrace_journal_appends_total"), n.metric("millrace_flushes_total")
			}
			var entries, puts float64
			for b.Loop() {
				b.StopTimer()
				rig.Must(b, client.BeginTransaction())
				var records []*kgo.Record
				for partition := range partitions {
					records = append(records, &kgo.Record{Topic: "orders", Partition: partition})
				}
				rig.Must(b, client.ProduceSync(b.Context(), records...).FirstErr())
				entriesBefore, putsBefore := cost()
				b.StartTimer()
				rig.Must(b, client.EndTransaction(b.Context(), kgo.TryCommit))
				b.StopTimer()
				entriesAfter, putsAfter := cost()
				entries, puts = entries+entriesAfter-entriesBefore, puts+putsAfter-putsBefore
				b.StartTimer()
			}
			b.ReportMetric(entries/float64(b.N), "entries/op")
			b.ReportMetric(puts/float64(b.N), "PUTs/op")
		})
	}
}
