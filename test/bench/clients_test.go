//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/test/rig"
)

// jsonLines writes a file of JSON records of about 1 KiB, for clients that read their own.
func jsonLines(t *testing.T, count int) (path string, mib float64) {
	var lines bytes.Buffer
	random := rand.New(rand.NewPCG(1, 1))
	for range count {
		lines.WriteString("[0")
		for end := lines.Len() + 980; lines.Len() < end; {
			fmt.Fprintf(&lines, `,{"user":%d,"action":"view","path":"/items/%d","cents":%d}`, random.IntN(1e6), random.IntN(5e4), random.IntN(2e4))
		}
		lines.WriteString("]\n")
	}
	path = filepath.Join(t.TempDir(), "records.jsonl")
	rig.Must(t, os.WriteFile(path, lines.Bytes(), 0o600))
	return path, float64(lines.Len()) / (1 << 20)
}

// java returns the MiB/s of Kafka's own producer.
func (s *system) java(topic, payloads string, count int, settings ...string) float64 {
	cmd := rig.Kafka4.Tool(s, "producer-perf-test", append([]string{"--topic", topic, "--num-records", fmt.Sprint(count), "--throughput", "-1",
		"--payload-file", payloads, "--bootstrap-server", s.addr, "--command-property", "client.id=java"}, settings...)...)
	rates := regexp.MustCompile(`\(([\d.]+) MB/sec`).FindAllStringSubmatch(rig.Run(s, cmd), -1)
	rate, _ := strconv.ParseFloat(rates[len(rates)-1][1], 64)
	return rate
}

func TestADefaultJavaProducerOnOnePartitionIsToldWhatToRaise(t *testing.T) {
	s := millrace(t, false)
	payloads, _ := jsonLines(t, 1000)
	s.withTopic(1, func(topic string) { t.Logf("%.1f MiB/s", s.java(topic, payloads, 12_000)) })
	for where, text := range map[string]string{"log": s.agent.Log(), "console": s.agent.Get("/api/health")} {
		if !strings.Contains(text, "held back") || !strings.Contains(text, "its batch.size to") {
			t.Errorf("the %s does not say so: %.2000s", where, text)
		}
	}
}

func TestOtherClients(t *testing.T) {
	tb := newTable(t, "clients", "producer", "partitions", "Millrace MiB/s", "Kafka with zstd MiB/s")
	few, _ := jsonLines(t, 20_000)
	many, mib := jsonLines(t, records/2)
	java := func(count int, settings ...string) func(*system, string) float64 {
		return func(s *system, topic string) float64 { return s.java(topic, few, count, settings...) }
	}
	librdkafka := func(idempotent bool) func(*system, string) float64 {
		return func(s *system, topic string) float64 {
			began := time.Now()
			rig.Run(s, rig.Command(s, "kcat", "-P", "-b", s.addr, "-t", topic, "-l", "-X", fmt.Sprint("enable.idempotence=", idempotent), many))
			return mib / time.Since(began).Seconds()
		}
	}
	ours, theirs := millrace(t, false), kafka(t, 1, true)
	theirs.withTopic(16, func(topic string) { java(records)(theirs, topic) }) // to warm the JVM
	for _, producer := range []struct {
		name       string
		partitions int
		send       func(*system, string) float64
	}{
		{"Java, defaults", 16, java(records / 2)},
		{"Java, defaults", 64, java(records / 2)},
		{"Java, as advised below", 1, java(records/2, "batch.size=1048576", "max.request.size=8388608", "buffer.memory=134217728")},
		{"librdkafka, defaults", 64, librdkafka(false)},
		{"librdkafka, idempotent", 64, librdkafka(true)},
	} {
		m := medians(func() (rates []float64) {
			for _, s := range []*system{ours, theirs} {
				s.withTopic(producer.partitions, func(topic string) { rates = append(rates, producer.send(s, topic)) })
			}
			return rates
		})
		tb.row("%s | %d | %.0f | %.0f", producer.name, producer.partitions, m[0], m[1])
	}
}
