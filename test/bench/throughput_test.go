//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// records of 1 KiB make one run.
const records = 256 << 10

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

// roundTrip returns MiB/s in, MiB/s out, and PUTs a GiB. An agent is restarted in between, to empty its cache.
func (s *system) roundTrip(partitions int) (figures []float64) {
	s.withTopic(partitions, func(topic string) {
		var puts float64
		if s.agent != nil {
			puts = -s.puts()
		}
		in := s.bench("--topic", topic, "--records", records, "--read", "none").Produce.MiB
		if s.agent != nil {
			puts += s.puts()
			s.agent.Restart()
		}
		figures = []float64{in, s.consume(topic, records), puts / records * (1 << 20)}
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
		s := c.start(t)
		if systems = append(systems, s); s.agent == nil { // to warm the JVM
			s.roundTrip(16)
			s.roundTrip(256)
		}
	}
	m := medians(func() (figures []float64) {
		for i, c := range contests {
			for _, partitions := range c.partitions {
				figures = append(figures, systems[i].roundTrip(partitions)...)
			}
		}
		t.Logf("%.0f", figures)
		return figures
	})
	for i, c := range contests {
		for _, partitions := range c.partitions {
			puts := ""
			if systems[i].agent != nil {
				puts = fmt.Sprintf("%.0f", m[2])
			}
			tb.row("%s | %d | %.0f | %.0f | %s", c.name, partitions, m[0], m[1], puts)
			m = m[3:]
		}
	}
}

func TestThroughput(t *testing.T) {
	tb, usual := newTable(t, "throughput", "broker", "partitions", "produce MiB/s", "consume MiB/s", "PUTs a GiB"), []int{1, 16, 256}
	t.Run("the peer", func(t *testing.T) {
		race(t, tb,
			contest{"**Millrace** on MinIO", func(t *testing.T) *system { return millrace(t, false) }, append(usual, 10_000)},
			contest{"**Kafka**, one node, zstd", func(t *testing.T) *system { return kafka(t, 1, true) }, usual})
	})
	for i, c := range []contest{
		{"Millrace on simulated S3", func(t *testing.T) *system { return millrace(t, true) }, usual},
		{"Kafka, one node, plain", func(t *testing.T) *system { return kafka(t, 1, false) }, usual},
		{"Kafka, three replicas, plain", func(t *testing.T) *system { return kafka(t, 3, false) }, usual},
	} {
		t.Run(fmt.Sprint("context ", i), func(t *testing.T) { race(t, tb, c) })
	}
}
