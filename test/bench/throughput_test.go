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
		must(s.T, fetches.Err())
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

func TestThroughput(t *testing.T) {
	tb := newTable(t, "throughput", "broker", "partitions", "produce MiB/s", "consume MiB/s", "PUTs a GiB")
	for _, contender := range []struct {
		name  string
		start func(*testing.T) *system
		runs  int
		more  []int
	}{
		{"**Millrace** on MinIO", func(t *testing.T) *system { return millrace(t, false) }, fiveRuns, []int{10_000}},
		{"**Kafka**, one node, zstd", func(t *testing.T) *system { return kafka(t, 1, true) }, fiveRuns, nil},
		{"Millrace on simulated S3", func(t *testing.T) *system { return millrace(t, true) }, threeRuns, nil},
		{"Kafka, one node, plain", func(t *testing.T) *system { return kafka(t, 1, false) }, threeRuns, nil},
		{"Kafka, three replicas, plain", func(t *testing.T) *system { return kafka(t, 3, false) }, threeRuns, nil},
	} {
		// The name becomes part of a directory, and Kafka splits those at commas.
		t.Run(strings.ReplaceAll(contender.name, ",", ""), func(t *testing.T) {
			s := contender.start(t)
			if s.agent == nil { // to warm the JVM
				s.roundTrip(16)
				s.roundTrip(256)
			}
			for _, partitions := range append([]int{1, 16, 256}, contender.more...) {
				m, puts := medians(contender.runs, func() []float64 { return s.roundTrip(partitions) }), ""
				if s.agent != nil {
					puts = fmt.Sprintf("%.0f", m[2])
				}
				tb.row("%s | %d | %.0f | %.0f | %s", contender.name, partitions, m[0], m[1], puts)
			}
		})
	}
}

// profile returns the CPU seconds that the agent spends during work, in all and outside zstd.
func (s *system) profile(seconds int, work func()) (all, besidesZstd float64) {
	taken := make(chan string)
	go func() { taken <- s.get(fmt.Sprint("/debug/pprof/profile?seconds=", seconds)) }()
	began := time.Now()
	work()
	if took := time.Since(began); took.Seconds() > float64(seconds) {
		s.Fatalf("the work took %v, and the profile covers only %d s", took, seconds)
	}
	file := filepath.Join(s.TempDir(), "cpu.pprof")
	must(s.T, os.WriteFile(file, []byte(<-taken), 0o600))
	top := rig.Run(s, rig.Command(s, "go", "tool", "pprof", "-top", "-unit=s", "-nodefraction=0", "-ignore=compress/(zstd|huff0)", file))
	s.Logf("%.3000s", top)
	found := regexp.MustCompile(`accounting for ([\d.]+)s, .* of ([\d.]+)s total`).FindStringSubmatch(top)
	besidesZstd, _ = strconv.ParseFloat(found[1], 64)
	all, _ = strconv.ParseFloat(found[2], 64)
	return all, besidesZstd
}

func TestResources(t *testing.T) {
	tb, s := newTable(t, "resources", "data, in and out again", "CPU s a GiB", "without zstd", "peak memory MiB"), millrace(t, false)
	var perGiB time.Duration
	for _, count := range []int{records, 10 * records} {
		gib, began := float64(count)/(1<<20), time.Now()
		all, besides := s.profile(int(max(10, 1.3*gib*perGiB.Seconds())), func() {
			s.withTopic(16, func(topic string) {
				s.bench("--topic", topic, "--records", count, "--read", "none")
				s.consume(topic, count)
			})
			perGiB = time.Duration(float64(time.Since(began)) / gib)
		})
		tb.row("%.2f GiB | %.1f | %.1f | %.0f", gib, all/gib, besides/gib, s.peakMiB())
	}
}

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
	must(t, os.WriteFile(path, lines.Bytes(), 0o600))
	return path, float64(lines.Len()) / (1 << 20)
}

func TestOtherClients(t *testing.T) {
	tb := newTable(t, "clients", "producer", "partitions", "Millrace MiB/s", "Kafka with zstd MiB/s")
	few, _ := jsonLines(t, 20_000)
	many, mib := jsonLines(t, records/2)
	java := func(count int, settings ...string) func(*system, string) float64 {
		return func(s *system, topic string) float64 {
			cmd := rig.Kafka4.Tool(s, "producer-perf-test", append([]string{"--topic", topic, "--num-records", fmt.Sprint(count), "--throughput", "-1",
				"--payload-file", few, "--bootstrap-server", s.addr, "--command-property", "client.id=java"}, settings...)...)
			rates := regexp.MustCompile(`\(([\d.]+) MB/sec`).FindAllStringSubmatch(rig.Run(s, cmd), -1)
			rate, _ := strconv.ParseFloat(rates[len(rates)-1][1], 64)
			return rate
		}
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
		m := medians(threeRuns, func() (rates []float64) {
			for _, s := range []*system{ours, theirs} {
				s.withTopic(producer.partitions, func(topic string) { rates = append(rates, producer.send(s, topic)) })
			}
			return rates
		})
		tb.row("%s | %d | %.0f | %.0f", producer.name, producer.partitions, m[0], m[1])
	}
}

func TestManyPartitions(t *testing.T) {
	tb := newTable(t, "partitions", "partitions holding data", "ready after s", "memory then, MiB")
	for _, partitions := range []int{10_000, 100_000} {
		t.Run(fmt.Sprint(partitions), func(t *testing.T) {
			s := millrace(t, false)
			s.withTopic(partitions, func(topic string) {
				s.bench("--topic", topic, "--records", 2*partitions, "--read", "none")
				m := medians(fiveRuns, func() []float64 {
					began := time.Now()
					s.agent.Restart()
					return []float64{time.Since(began).Seconds(), s.peakMiB()}
				})
				tb.row("%d | %.2f | %.0f", partitions, m[0], m[1])
			})
		})
	}
}
