//go:build servers

package storage

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// BenchmarkSteadyCluster has three zones each write 1,000 records a second to the same 1,000 partitions,
// with a minute's retention. It reports the peak of each figure in the middle and the last third of the
// run, which should be level. It is too short for seals; compaction's BenchmarkSteadyLoad has those.
func BenchmarkSteadyCluster(b *testing.B) {
	const third, partitions = 4 * time.Minute, 1000
	etcd, store := rig.StartEtcd(b, 1), rig.StartMinIO(b)
	ctx, cancel := context.WithCancel(b.Context())
	var producers sync.WaitGroup
	defer producers.Wait()
	defer cancel()
	var agents []*rig.Agent
	for _, zone := range []string{"a", "b", "c"} {
		agents = append(agents, rig.StartAgent(b, etcd.URLs(), store.StoreURL("c"), "--zone", zone, "--cache-size", "33554432"))
		if len(agents) == 1 {
			createTopic(b, agents[0].Addr, "t", partitions, "retention.ms=60000")
		}
		client := connect(b, agents[len(agents)-1].Addr, kgo.ClientID("az="+zone), kgo.ProducerLinger(50*time.Millisecond))
		producers.Go(func() {
			for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-tick {
				for range 100 {
					client.Produce(ctx, &kgo.Record{Topic: "t", Partition: rand.Int32N(partitions), Value: jsonValue("")}, nil)
				}
			}
		})
	}
	for b.Loop() {
		peaks := map[string]float64{}
		time.Sleep(third)
		for _, part := range []string{"middle", "last"} {
			for end := time.Now().Add(third); time.Now().Before(end); time.Sleep(5 * time.Second) {
				gauges := scrape(b, agents[0])
				_, objects := objectsUnder(b, store, "c/")
				for unit, value := range map[string]float64{
					"checkpoint-KiB": gauges["millrace_checkpoint_bytes"] / (1 << 10), "etcd-MiB": gauges["millrace_etcd_used_bytes"] / (1 << 20),
					"rss-MiB": gauges["process_resident_memory_bytes"] / (1 << 20), "objects": float64(objects),
				} {
					unit = fmt.Sprint(unit, "@", part)
					peaks[unit] = max(peaks[unit], value)
				}
			}
		}
		for unit, peak := range peaks {
			b.ReportMetric(peak, unit)
		}
	}
}

func scrape(b *testing.B, a *rig.Agent) map[string]float64 {
	response, err := http.Get("http://" + a.HTTP + "/metrics")
	rig.Must(b, err)
	defer func() { _ = response.Body.Close() }()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	rig.Must(b, err)
	gauges := map[string]float64{}
	for name, family := range families {
		gauges[name] = family.Metric[0].GetGauge().GetValue()
	}
	return gauges
}
