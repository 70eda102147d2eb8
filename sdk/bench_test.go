package sdk_test

import (
	"context"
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
	b.Cleanup(client.Close)
	return client
}

func benchFixture(b *testing.B) *fixture {
	f := setupSerial(b, benchPartitions)
	b.Cleanup(func() { rig.Must(b, f.admin.DeleteTopic(context.Background(), f.topic)) })
	b.SetBytes(benchValueBytes)
	b.ReportAllocs()
	return f
}

func produceBare(b *testing.B, f *fixture) {
	client, value := bare(b), make([]byte, benchValueBytes)
	done := func(_ *kgo.Record, err error) { must(err) }
	b.ResetTimer()
	for range b.N {
		client.Produce(f.ctx, &kgo.Record{Topic: f.topic, Value: value}, done)
	}
	rig.Must(b, client.Flush(f.ctx))
}

func BenchmarkProduce(b *testing.B) {
	b.Run("franz-go", func(b *testing.B) { produceBare(b, benchFixture(b)) })
	b.Run("sdk", func(b *testing.B) {
		f, value := benchFixture(b), make([]byte, benchValueBytes)
		p, err := sdk.NewProducer(sdk.Bytes(), sdk.Bytes(), sdk.Brokers(broker.Addr()))
		rig.Must(b, err)
		done := func(_ sdk.Receipt, err error) { must(err) }
		b.ResetTimer()
		for range b.N {
			p.SendAsync(f.ctx, sdk.Message[[]byte, []byte]{Topic: f.topic, Value: value}, done)
		}
		rig.Must(b, p.Close())
	})
}

func BenchmarkConsume(b *testing.B) {
	b.Run("franz-go", func(b *testing.B) {
		f := benchFixture(b)
		produceBare(b, f)
		b.ResetTimer()
		client := bare(b, kgo.ConsumeTopics(f.topic))
		for n := 0; n < b.N; {
			fetches := client.PollRecords(f.ctx, 500)
			must(fetches.Err())
			n += fetches.NumRecords()
		}
	})
	b.Run("sdk", func(b *testing.B) {
		f := benchFixture(b)
		produceBare(b, f)
		b.ResetTimer()
		c, err := sdk.NewConsumer(sdk.Bytes(), sdk.Bytes(), sdk.Brokers(broker.Addr()), sdk.Topics(f.topic), sdk.StartAt(sdk.Earliest()))
		rig.Must(b, err)
		for n := 0; n < b.N; {
			records, err := c.Poll(f.ctx)
			must(err)
			n += len(records)
		}
		b.StopTimer()
		rig.Must(b, c.Close())
	})
}
