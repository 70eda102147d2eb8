//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

// quickRun is the length of a run that counts what is done in it.
const quickRun = time.Second

func quick(t *testing.T, etcd *rig.Etcd) *system {
	s := millraceOn(t, etcd, true, "--zone", "a", "--group-initial-rebalance-delay-ms=0")
	s.settings = map[string]*string{"millrace.ack.after": new("etcd")}
	return s
}

func kib(topic string) *kgo.Record { return &kgo.Record{Topic: topic, Value: make([]byte, 1024)} }

// withWarmTopic is withTopic, once the topic has taken a record and a quick one has become so.
func (s *system) withWarmTopic(partitions int, use func(topic string)) {
	s.withTopic(partitions, func(topic string) {
		client := s.client()
		defer client.Close()
		rig.Must(s, client.ProduceSync(s.Context(), kib(topic)).FirstErr())
		time.Sleep(time.Second)
		use(topic)
	})
}

// perSecond is the median rate at which some workers, each with a step of its own, take it.
func perSecond(steps ...func()) float64 {
	for _, step := range steps {
		step()
	}
	return medians(func() []float64 {
		var count atomic.Int64
		var workers sync.WaitGroup
		began := time.Now()
		for _, step := range steps {
			workers.Go(func() {
				for ; time.Since(began) < quickRun; count.Add(1) {
					step()
				}
			})
		}
		workers.Wait()
		return []float64{float64(count.Load()) / time.Since(began).Seconds()}
	})[0]
}

func (s *system) oneAtATime() (rate float64) {
	s.withWarmTopic(1, func(topic string) {
		client := s.client()
		defer client.Close()
		rate = perSecond(func() { rig.Must(s, client.ProduceSync(s.Context(), kib(topic)).FirstErr()) })
	})
	return rate
}

// fill writes that many small records to each partition.
func (s *system) fill(topic string, partitions, count int) {
	client := s.client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	for i := range partitions * count {
		client.Produce(s.Context(), &kgo.Record{Topic: topic, Partition: int32(i % partitions), Value: []byte("v")}, nil)
	}
	rig.Must(s, client.Flush(s.Context()))
}

func (s *system) transactions() (rate float64) {
	s.withWarmTopic(1, func(output string) {
		s.withTopic(1, func(input string) {
			s.fill(input, 1, 20_000)
			session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(s.addr), kgo.TransactionalID(input), kgo.ConsumerGroup(input),
				kgo.ConsumeTopics(input), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
			rig.Must(s, err)
			defer session.Close()
			rate = perSecond(func() {
				rig.Must(s, session.PollRecords(s.Context(), 1).Err())
				rig.Must(s, session.Begin())
				rig.Must(s, session.ProduceSync(s.Context(), kib(output)).FirstErr())
				committed, err := session.End(s.Context(), kgo.TryCommit)
				rig.Must(s, err)
				rig.Same(s, true, committed)
			})
		})
	})
	return rate
}

// commits has workers that each read a partition in a group of their own, and commit after every record.
func (s *system) commits(workers int) (rate float64) {
	s.withTopic(1, func(topic string) {
		s.fill(topic, 1, 100_000)
		var steps []func()
		for i := range workers {
			client := s.client(kgo.ConsumerGroup(fmt.Sprint(topic, "-", i)), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
			defer client.Close()
			steps = append(steps, func() {
				rig.Must(s, client.CommitRecords(s.Context(), client.PollRecords(s.Context(), 1).Records()...))
			})
		}
		rate = perSecond(steps...)
	})
	return rate
}

func p99(took []time.Duration) float64 {
	slices.Sort(took)
	return took[len(took)*99/100].Seconds() * 1000
}

// trickle sends 1,000 records a second, and returns the p99 in ms of their acknowledgements and of their arrival in zone b.
func (s *system) trickle() (figures []float64) {
	const count = 3000
	s.withWarmTopic(16, func(topic string) {
		producer, consumer := s.client(kgo.ClientID("az=a"), kgo.RecordPartitioner(kgo.RoundRobinPartitioner())), s.client(kgo.ClientID("az=b"), kgo.ConsumeTopics(topic))
		defer producer.Close()
		defer consumer.Close()
		rig.Must(s, consumer.PollFetches(s.Context()).Err())
		rig.Must(s, producer.ProduceSync(s.Context(), kib(topic)).FirstErr())
		rig.Must(s, consumer.PollFetches(s.Context()).Err())
		figures = medians(func() []float64 {
			acked, arrived := make([]time.Duration, count), make([]time.Duration, 0, count)
			began, all := time.Now(), sync.WaitGroup{}
			all.Go(func() {
				for len(arrived) < count {
					for r := range consumer.PollFetches(s.Context()).RecordsAll() {
						due, _ := time.ParseDuration(string(r.Key))
						arrived = append(arrived, time.Since(began)-due)
					}
				}
			})
			for i := range count {
				due, r := time.Duration(i)*time.Millisecond, kib(topic)
				time.Sleep(due - time.Since(began))
				r.Key = []byte(due.String())
				all.Add(1)
				producer.Produce(s.Context(), r, func(_ *kgo.Record, err error) {
					rig.Must(s, err)
					acked[i] = time.Since(began) - due
					all.Done()
				})
			}
			all.Wait()
			return []float64{p99(acked), p99(arrived)}
		})
	})
	return figures
}

// perfTest is Kafka's producer at its defaults, on one partition. Each run has the whole burst of a new agent.
func (s *system) perfTest(payloads string, count, times int) float64 {
	var rates []float64
	for range times {
		if s.agent != nil {
			s.agent.Terminate()
			s.agent.Restart()
		}
		s.withWarmTopic(1, func(topic string) { rates = append(rates, s.java(topic, payloads, count)) })
	}
	slices.Sort(rates)
	return rates[times/2]
}

func TestQuickTopicsBesideKafka(t *testing.T) {
	rows := []string{
		"one record at a time, a second", "the same, with `flush.messages=1` on Kafka", "Java's `producer-perf-test`, 60 MB on one partition, MiB/s",
		"transactions of one record, a second", "commits of 2 workers, a second", "commits of 6 workers, a second",
		"1,000 records a second: acknowledged, p99 ms", "the same, at a consumer on another agent", "the same, PUTs a second",
	}
	tb := newTable(t, "quick", "what", "Millrace, one etcd member", "Kafka, one node", "Millrace, three members", "Kafka, three replicas")
	payloads, _ := jsonLines(t, 20_000)
	for _, nodes := range []int{1, 3} {
		for _, ours := range []bool{true, false} {
			t.Run(fmt.Sprint(nodes, ours), func(t *testing.T) {
				var s *system
				if ours {
					s = quick(t, rig.StartEtcd(t, nodes))
				} else {
					s = kafka(t, nodes, false)
					s.perfTest(payloads, 100_000, 1) // these warm the JVM
					s.oneAtATime()
				}
				figures := []float64{s.oneAtATime(), 0, s.perfTest(payloads, 60_000, 3), s.transactions(), s.commits(2), s.commits(6)}
				if ours {
					other := s.another("--zone", "b")
					before, began := s.puts()+other.Metric(putsSeries), time.Now()
					figures = append(figures, s.trickle()...)
					figures = append(figures, (s.puts()+other.Metric(putsSeries)-before)/time.Since(began).Seconds())
				} else {
					figures = append(append(figures, s.trickle()...), 0)
					s.settings = map[string]*string{"flush.messages": new("1")}
					figures[1] = s.oneAtATime()
				}
				t.Log(figures)
				for i, figure := range figures {
					rows[i] += " | " + round(figure)
				}
			})
		}
	}
	for _, row := range rows {
		tb.row("%s", row)
	}
}

func round(figure float64) string {
	switch {
	case figure == 0:
		return ""
	case figure < 10:
		return fmt.Sprintf("%.1f", figure)
	}
	return fmt.Sprintf("%.0f", figure)
}

func TestWhatQuickTopicsCost(t *testing.T) {
	tb := newTable(t, "quick cost", "load", "MiB/s", "share through etcd", "PUTs a second", "MiB/s that etcd takes in and gives out")
	etcd := rig.StartEtcd(t, 1)
	s, member := quick(t, etcd), etcd.Members[0]
	agents := []*rig.Agent{s.agent}
	sum := func(series string) (total float64) {
		for _, a := range agents {
			total += a.Metric(series)
		}
		return total
	}
	read := func() []float64 {
		page := rig.Get(t, "http://"+member.Addr+"/metrics")
		return []float64{
			sum("millrace_produced_bytes_total") / (1 << 20), sum(`millrace_quick_bytes_total{reason="",way="etcd"}`) / (1 << 20), sum(putsSeries),
			numberAfter(page, "\netcd_network_client_grpc_received_bytes_total ") / (1 << 20), numberAfter(page, "\netcd_network_client_grpc_sent_bytes_total ") / (1 << 20),
		}
	}
	measure := func(name string, load func()) {
		before, began := read(), time.Now()
		load()
		d, seconds := read(), time.Since(began).Seconds()
		for i := range d {
			d[i] = (d[i] - before[i]) / seconds
		}
		tb.row("%s | %.1f | %.0f%% | %.1f | %.2f, %.2f", name, d[0], 100*d[1]/d[0], d[2], d[3], d[4])
	}
	payloads, _ := jsonLines(t, 20_000)
	s.withWarmTopic(1, func(topic string) {
		s.java(topic, payloads, 90_000) // which spends the burst
		measure("Java on one partition, past the burst", func() { s.java(topic, payloads, 80_000) })
	})
	agents = append(agents, s.another("--zone", "b"), s.another("--zone", "c"))
	s.withWarmTopic(16, func(topic string) {
		time.Sleep(5 * time.Second)
		measure("three agents, with a consumer", func() { s.bench("--topic", topic, "--rate", 1024, "--duration", "20s") })
	})
}

// TestFloodingQuickTopics offers far more than the budget, while a group's member heartbeats.
func TestFloodingQuickTopics(t *testing.T) {
	const rounds, round = 20, "30s"
	tb := newTable(t, "quick flood", "topic", "minutes", "MiB/s", "etcd's file, MiB", "its memory, MiB", "slowest heartbeat, ms", "sessions lost")
	for _, way := range []string{"bucket", "etcd"} {
		t.Run(way, func(t *testing.T) {
			etcd := rig.StartEtcd(t, 1)
			s, times := quick(t, etcd), map[string]int{"bucket": 1, "etcd": rounds}[way]
			s.settings = map[string]*string{"millrace.ack.after": &way, "retention.bytes": new("16777216")}
			var mib float64
			var slowest heartbeats
			s.withWarmTopic(16, func(topic string) {
				s.withTopic(1, func(idle string) {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					member := s.client(kgo.ConsumerGroup("idle"), kgo.ConsumeTopics(idle), kgo.WithHooks(&slowest))
					defer member.Close()
					go member.PollFetches(ctx)
					for range times {
						mib += s.bench("--topic", topic, "--rate", 50<<10, "--duration", round, "--read", "none").Produce.MiB / float64(times)
					}
				})
			})
			file, err := os.Stat(filepath.Join(etcd.Members[0].Flag("--data-dir"), "member/snap/db")) // which never shrinks
			rig.Must(t, err)
			tb.row("`%s` | %.1f | %.0f | %d | %.0f | %d | %d", way, float64(times)/2, mib, file.Size()>>20, peakMiB(t, etcd.Members[0].Process),
				slowest.Load(), strings.Count(s.agent.Log(), "lost the etcd session"))
		})
	}
}

// heartbeats holds the slowest, in ms.
type heartbeats struct{ atomic.Int64 }

func (h *heartbeats) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e kgo.BrokerE2E) {
	if key == kmsg.Heartbeat.Int16() {
		h.Store(max(h.Load(), e.DurationE2E().Milliseconds()))
	}
}
