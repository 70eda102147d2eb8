//go:build bench

package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// flood has a producer send as much as the agent reads, with no limit on its requests in flight.
func (s *system) flood(ctx context.Context, topic string, written *atomic.Int64) {
	values := s.sample(topic)
	client := s.client(kgo.DefaultProduceTopic(topic), kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(1000),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(256<<10))
	defer client.Close()
	for i := 0; ctx.Err() == nil; i++ {
		client.Produce(ctx, &kgo.Record{Value: values[i%len(values)]}, func(_ *kgo.Record, err error) {
			if err == nil {
				written.Add(1)
			}
		})
	}
}

// sample returns some of the values in a topic.
func (s *system) sample(topic string) (values [][]byte) {
	client := s.client(kgo.ConsumeTopics(topic))
	defer client.Close()
	for len(values) < 8<<10 {
		client.PollFetches(s.Context()).EachRecord(func(r *kgo.Record) { values = append(values, r.Value) })
	}
	return values
}

// replay reads a topic from its start, over and over.
func (s *system) replay(ctx context.Context, topic string, count int, read *atomic.Int64) {
	for ctx.Err() == nil {
		client := s.client(kgo.ConsumeTopics(topic))
		for left := count; left > 0 && ctx.Err() == nil; {
			n := client.PollFetches(ctx).NumRecords()
			left -= n
			read.Add(int64(n))
		}
		client.Close()
	}
}

func TestBesideGreedyClients(t *testing.T) {
	const backlog = 4 * records // several times the cache
	tb := newTable(t, "fairness", "beside", "acknowledged, p50 ms", "p99", "at a tail consumer, p99", "flood, MiB/s", "replay, MiB/s")
	s := millrace(t, true)
	s.withTopic(16, func(old string) {
		s.bench("--topic", old, "--records", backlog, "--read", "none")
		measure := func(beside string, greedy bool) {
			m := medians(func() (figures []float64) {
				s.withTopic(16, func(flooded string) {
					s.bench("--topic", flooded, "--records", 8<<10, "--read", "none")
					var written, read atomic.Int64
					var others sync.WaitGroup
					ctx, stop := context.WithCancel(t.Context())
					if greedy {
						others.Go(func() { s.flood(ctx, flooded, &written) })
						others.Go(func() { s.replay(ctx, old, backlog, &read) })
					}
					began := time.Now()
					r, _ := s.steady(8)
					perSecond := 1 / time.Since(began).Seconds() / 1024
					figures = []float64{r.Ack.P50, r.Ack.P99, r.EndToEnd.P99, float64(written.Load()) * perSecond, float64(read.Load()) * perSecond}
					stop()
					others.Wait()
				})
				t.Logf("%.0f", figures)
				return figures
			})
			tb.row("%s | %.0f | %.0f | %.0f | %.0f | %.0f", beside, m[0], m[1], m[2], m[3], m[4])
		}
		measure("nobody", false)
		measure("a flood and a replay", true)
	})
}
