package sdk_test

import (
	"context"
	"crypto/rand"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

const (
	benchPartitions = 16
	benchValueBytes = 1024
)

// bare is franz-go with the SDK's default settings.
func bare(b *testing.B, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(broker.Addr()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(5*time.Millisecond),
		kgo.ProducerBatchMaxBytes(1_000_000), kgo.BrokerMaxWriteBytes(8<<20), kgo.MaxBufferedBytes(64<<20), kgo.MaxBufferedRecords(1<<30),
		kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.FetchMaxPartitionBytes(4<<20), kgo.FetchMaxWait(500*time.Millisecond))...)
	rig.Must(b, err)
	return client
}

func benchFixture(b *testing.B) *fixture {
	f := setupSerial(b, benchPartitions)
	b.Cleanup(func() { rig.Must(b, f.admin.DeleteTopic(context.Background(), f.topic)) })
	return f
}

func produceBare(b *testing.B, f *fixture, n int) {
	client, value := bare(b), make([]byte, benchValueBytes)
	defer client.Close()
	done := func(_ *kgo.Record, err error) { must(err) }
	for range n {
		client.Produce(b.Context(), &kgo.Record{Topic: f.topic, Value: value}, done)
	}
	must(client.Flush(b.Context()))
}

func BenchmarkProduce(b *testing.B) {
	const n = 100_000
	f, value := benchFixture(b), make([]byte, benchValueBytes)
	takeTurns(b, n, map[string]func(string){
		"franz-go": func(string) { produceBare(b, f, n) },
		"SendAsync": func(string) {
			p, err := sdk.NewProducer(sdk.Bytes(), sdk.Bytes(), sdk.Brokers(broker.Addr()))
			must(err)
			done := func(_ sdk.Receipt, err error) { must(err) }
			for range n {
				p.SendAsync(b.Context(), sdk.Message[[]byte, []byte]{Topic: f.topic, Value: value}, done)
			}
			must(p.Close())
		},
	}, func() {})
}

// BenchmarkConsume reads the same records in every way, in turns, so that a machine's other work weighs on all alike.
// An iteration is one turn, and each figure is the median of its speed against that turn's bare franz-go.
func BenchmarkConsume(b *testing.B) {
	const n = 200_000
	f := benchFixture(b)
	produceBare(b, f, n)
	type rawRecord = sdk.Record[[]byte, []byte]
	withSDK := func(read func(*sdk.Consumer[[]byte, []byte])) func(string) {
		return func(group string) {
			c, err := sdk.NewConsumer(sdk.Bytes(), sdk.Bytes(), sdk.Brokers(broker.Addr()), sdk.Topics(f.topic), sdk.Group(group), sdk.StartAt(sdk.Earliest()))
			must(err)
			read(c)
			must(c.Close())
		}
	}
	ctx, left := b.Context(), 0
	ways := map[string]func(group string){
		"franz-go": func(group string) {
			client := bare(b, kgo.ConsumeTopics(f.topic), kgo.ConsumerGroup(group))
			defer client.Close()
			for left > 0 {
				fetches := client.PollRecords(ctx, 500)
				must(fetches.Err())
				fetches.EachRecord(func(*kgo.Record) { left-- })
			}
			must(client.CommitUncommittedOffsets(ctx))
		},
		"Poll": withSDK(func(c *sdk.Consumer[[]byte, []byte]) {
			for left > 0 {
				records, err := c.Poll(ctx)
				must(err)
				left -= len(records)
			}
		}),
		"Records": withSDK(func(c *sdk.Consumer[[]byte, []byte]) {
			for _, err := range c.Records(ctx) {
				must(err)
				if left--; left == 0 {
					break
				}
			}
		}),
		"AtLeastOnce": withSDK(func(c *sdk.Consumer[[]byte, []byte]) {
			must(c.AtLeastOnce(ctx, func(context.Context, rawRecord) error {
				if left--; left == 0 {
					c.Stop()
				}
				return nil
			}))
		}),
	}
	takeTurns(b, n, ways, func() { left = n })
}

// processorTime is what this process, and so its broker too, has used. Other work on the machine adds little to it.
func processorTime() time.Duration {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// takeTurns reports the speed of the way called franz-go, and that of the others as ratios to it: by the
// clock, and by processor time.
func takeTurns(b *testing.B, records int, ways map[string]func(group string), before func()) {
	figures := map[string][]float64{}
	note := func(unit string, figure float64) { figures[unit] = append(figures[unit], figure) }
	for b.Loop() {
		took, used := map[string]float64{}, map[string]float64{}
		for name, way := range ways { // in a random order
			before()
			runtime.GC()
			began, usedBefore := time.Now(), processorTime()
			way(rand.Text())
			took[name], used[name] = time.Since(began).Seconds(), (processorTime() - usedBefore).Seconds()
		}
		note("franz-go-MB/s", float64(records)*benchValueBytes/1e6/took["franz-go"])
		for name := range ways {
			if name != "franz-go" {
				note(name+"/franz-go", took["franz-go"]/took[name])
				note(name+"/franz-go-cpu", used["franz-go"]/used[name])
			}
		}
	}
	for unit, all := range figures {
		b.ReportMetric(slices.Sorted(slices.Values(all))[len(all)/2], unit)
	}
}

// BenchmarkWorkers has a handler that sleeps 10 ms, and 1,000 keys in one partition.
func BenchmarkWorkers(b *testing.B) {
	f := setupSerial(b, 1)
	rate := func(workers, records int) float64 {
		f.topic = f.newTopic(1, nil)
		f.fillKeyed(0, records, 1000)
		c, began := f.member(sdk.Workers(workers, sdk.ByKey), sdk.UntilEnd()), time.Now()
		must(c.AtLeastOnce(f.ctx, func(context.Context, record) error { time.Sleep(10 * time.Millisecond); return nil }))
		return float64(records) / time.Since(began).Seconds()
	}
	var one, many float64
	for b.Loop() {
		one, many = one+rate(1, 200), many+rate(64, 12_800)
	}
	b.ReportMetric(many/float64(b.N), "records/s")
	b.ReportMetric(many/one, "times-one-worker")
	if many/one < 40 {
		b.Errorf("64 workers do only %.1f times the records of one", many/one)
	}
}
