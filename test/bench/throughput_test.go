//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// records of 1 KiB make one run.
const records = 256 << 10

// roundTripRecords make a run that lasts a few seconds at any broker.
const roundTripRecords = 2 * records

// consume reads a topic from its start, and returns MiB/s.
func (s *system) consume(topic string, count int) float64 {
	began, client := time.Now(), s.client(kgo.ConsumeTopics(topic))
	defer client.Close()
	for read := 0; read < count; {
		fetches := client.PollFetches(s.Context())
		rig.Must(s.T, fetches.Err())
		read += fetches.NumRecords()
	}
	return float64(count) / 1024 / time.Since(began).Seconds()
}

// roundTrip returns MiB/s in and out, the CPU seconds a GiB written of the broker, its stores and the load, and PUTs a GiB.
// An agent is restarted in between, to empty its cache.
func (s *system) roundTrip(partitions int) (figures []float64) {
	counters := func() []float64 {
		all := []float64{cpuOf(s.T, s.broker), cpuOf(s.T, s.stores...), loadCPU(), 0}
		if s.agent != nil {
			all[3] = s.puts()
		}
		return all
	}
	s.withTopic(partitions, func(topic string) {
		before := counters()
		figures = []float64{s.bench("--topic", topic, "--records", roundTripRecords, "--read", "none").Produce.MiB, 0}
		for i, after := range counters() {
			figures = append(figures, (after-before[i])/roundTripRecords*(1<<20))
		}
		if s.agent != nil {
			s.agent.Restart()
		}
		figures[1] = s.consume(topic, roundTripRecords)
	})
	return figures
}

// contest is systems, and the partitions to try each with.
type contest struct {
	name       string
	start      func(*testing.T) *system
	partitions []int
}

// race takes turns between all its cases, so that the machine's moods touch them alike.
func race(t *testing.T, tb *table, contests ...contest) {
	var systems []*system
	for _, c := range contests {
		systems = append(systems, c.start(t).warmed())
	}
	m := medians(func() (figures []float64) {
		for i, c := range contests {
			for _, partitions := range c.partitions {
				figures = append(figures, systems[i].roundTrip(partitions)...)
			}
		}
		t.Logf("%.1f", figures)
		return figures
	})
	for i, c := range contests {
		for _, partitions := range c.partitions {
			if systems[i].agent != nil {
				tb.row("%s | %d | %.0f | %.0f | %.1f | %.1f | %.1f | %.0f", c.name, partitions, m[0], m[1], m[2], m[3], m[4], m[5])
			} else {
				tb.row("%s | %d | %.0f | %.0f | %.1f |  | %.1f | ", c.name, partitions, m[0], m[1], m[2], m[4])
			}
			m = m[6:]
		}
	}
}

func newRaceTable(t *testing.T, name string) *table {
	return newTable(t, name, "broker", "partitions", "produce MiB/s", "consume MiB/s", "CPU s a GiB written: one broker", "MinIO and etcd", "the load", "PUTs a GiB")
}

var usualPartitions = []int{1, 16, 256}

func TestThroughput(t *testing.T) {
	race(t, newRaceTable(t, "throughput"),
		contest{"**Millrace** on MinIO", func(t *testing.T) *system { return millrace(t, false) }, append(usualPartitions, 10_000)},
		contest{"**Kafka**, one node, zstd", func(t *testing.T) *system { return kafka(t, 1, true) }, usualPartitions})
}

func TestProducersThatCompress(t *testing.T) {
	tb := newRaceTable(t, "compressed")
	for _, codec := range []string{"lz4", "zstd"} {
		t.Run(codec, func(t *testing.T) {
			properties := filepath.Join(t.TempDir(), "client.properties")
			rig.Must(t, os.WriteFile(properties, []byte("compression.type="+codec), 0o600))
			sending := func(s *system) *system {
				s.loadFlags = []string{"--client-config", properties}
				return s
			}
			race(t, tb,
				contest{codec + " to Millrace", func(t *testing.T) *system { return sending(millrace(t, false)) }, []int{16}},
				contest{codec + " to Kafka, plain", func(t *testing.T) *system { return sending(kafka(t, 1, false)) }, []int{16}})
		})
	}
}

func TestOtherSetUps(t *testing.T) {
	tb := newRaceTable(t, "other set-ups")
	for i, c := range []contest{
		{"Millrace on simulated S3", func(t *testing.T) *system { return millrace(t, true) }, usualPartitions},
		{"Kafka, one node, plain", func(t *testing.T) *system { return kafka(t, 1, false) }, usualPartitions},
		{"Kafka, three replicas, plain", func(t *testing.T) *system { return kafka(t, 3, false) }, []int{16}},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) { race(t, tb, c) })
	}
}
