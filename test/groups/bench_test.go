package groups

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/test/rig"
)

// startAgent runs one in this process, with its own etcd, and with the first rebalance's delay of `millrace agent`.
func startAgent(b *testing.B) *agent.Agent {
	config := agent.DevConfig(b.TempDir())
	config.Listen, config.HTTP, config.InitialRebalanceDelay = []string{"127.0.0.1:0"}, "127.0.0.1:0", agent.DefaultConfig().InitialRebalanceDelay
	a, err := agent.Start(b.Context(), config)
	rig.Must(b, err)
	b.Cleanup(func() { rig.Must(b, a.Close()) })
	return a
}

func etcdWrites(b *testing.B, a *agent.Agent) float64 {
	resp, err := http.Get("http://" + a.HTTPAddr() + "/metrics")
	rig.Must(b, err)
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	rig.Must(b, err)
	writes, err := strconv.ParseFloat(string(regexp.MustCompile(`(?m)^millrace_journal_appends_total (\S+)`).FindSubmatch(page)[1]), 64)
	rig.Must(b, err)
	return writes
}

// BenchmarkCommits has 1,000 groups, each with a client of its own, commit once a second, evenly
// spread. An operation is one such second.
func BenchmarkCommits(b *testing.B) {
	a := startAgent(b)
	_, ctx := withTopic(b, 1, a.Addr())
	admins, took := make([]*kadm.Client, 1000), make([][]time.Duration, 1000)
	for i := range admins {
		client, _ := connect(b, kgo.SeedBrokers(a.Addr()))
		admins[i] = kadm.NewClient(client)
	}
	second := func() {
		var commits sync.WaitGroup
		began := time.Now()
		for i, admin := range admins {
			time.Sleep(time.Until(began.Add(time.Duration(i) * time.Millisecond)))
			commits.Go(func() {
				offsets, sent := kadm.Offsets{}, time.Now()
				offsets.AddOffset(topic, 0, int64(len(took[i])), -1)
				if err := admin.CommitAllOffsets(ctx, strconv.Itoa(i), offsets); err != nil {
					b.Error(err)
				}
				took[i] = append(took[i], time.Since(sent))
			})
		}
		commits.Wait()
	}
	second() // which also connects
	clear(took)
	before := etcdWrites(b, a)
	for b.Loop() {
		second()
	}
	all := slices.Sorted(slices.Values(slices.Concat(took...)))
	b.ReportMetric((etcdWrites(b, a)-before)/b.Elapsed().Seconds(), "etcd-writes/s")
	b.ReportMetric(float64(len(all))/b.Elapsed().Seconds(), "commits/s")
	b.ReportMetric(all[len(all)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(all[len(all)*99/100].Seconds()*1000, "p99-ms")
}

// BenchmarkWorkers has clients that each commit again as soon as they are answered. An operation is one second.
func BenchmarkWorkers(b *testing.B) {
	for _, workers := range []int{1, 2, 6} {
		b.Run(strconv.Itoa(workers), func(b *testing.B) {
			a := startAgent(b)
			_, ctx := withTopic(b, 1, a.Addr())
			admins := make([]*kadm.Client, workers)
			for i := range admins {
				client, _ := connect(b, kgo.SeedBrokers(a.Addr()))
				admins[i] = kadm.NewClient(client)
			}
			var commits atomic.Int64
			for b.Loop() {
				var running sync.WaitGroup
				for i, admin := range admins {
					running.Go(func() {
						for began := time.Now(); time.Since(began) < time.Second; {
							offsets := kadm.Offsets{}
							offsets.AddOffset(topic, 0, commits.Add(1), -1)
							if err := admin.CommitAllOffsets(ctx, strconv.Itoa(i), offsets); err != nil {
								b.Error(err)
							}
						}
					})
				}
				running.Wait()
			}
			b.ReportMetric(float64(commits.Load())/b.Elapsed().Seconds(), "commits/s")
		})
	}
}

// BenchmarkSettle times 500 franz-go clients with default settings from their start until each has its two
// partitions of 1,000. They do not fetch.
func BenchmarkSettle(b *testing.B) {
	const size, share = 500, 2
	for name, protocol := range map[string]kgo.Opt{"classic": kgo.Balancers(kgo.CooperativeStickyBalancer()), "KIP-848": kgo.ServerSideBalancer()} {
		b.Run(name, func(b *testing.B) {
			a := startAgent(b)
			withTopic(b, size*share, a.Addr())
			for round := 0; b.Loop(); round++ {
				var held [size]atomic.Int32
				var members [size]*kgo.Client
				for i := range members {
					count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
						return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) {
							held[i].Add(int32(sign * len(moved[topic])))
						}
					}
					members[i], _ = connect(b, kgo.SeedBrokers(a.Addr()), kgo.ConsumerGroup(strconv.Itoa(round)), kgo.ConsumeTopics(topic), protocol,
						kgo.OnPartitionsAssigned(count(+1)), kgo.OnPartitionsRevoked(count(-1)))
					members[i].PauseFetchTopics(topic)
				}
				rig.Eventually(b, "the group to settle", func() error {
					for i := range held {
						if n := held[i].Load(); n != share {
							return fmt.Errorf("member %d has %d partitions", i, n)
						}
					}
					return nil
				})
				b.StopTimer()
				var leaving sync.WaitGroup
				for _, member := range members {
					leaving.Go(member.Close)
				}
				leaving.Wait()
				b.StartTimer()
			}
		})
	}
}
