//go:build bench

package bench

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// steady runs 1,000 records a second on 16 partitions, and also returns the PUTs a second once the saved-up flushes are spent.
func (s *system) steady(seconds int) (r report, puts float64) {
	s.withTopic(16, func(topic string) {
		s.bench("--topic", topic, "--rate", 1000, "--duration", "2s", "--read", "none")
		before, began := s.puts(), time.Now()
		r = s.bench("--topic", topic, "--rate", 1000, "--duration", fmt.Sprint(seconds, "s"))
		puts = (s.puts() - before) / time.Since(began).Seconds()
	})
	return r, puts
}

type point struct {
	lingerMs  int
	puts, p99 float64
}

func TestLatency(t *testing.T) {
	tb := newTable(t, "latency", "bucket", "`--linger-ms`", "PUTs a second", "acknowledged, p50 ms", "p99", "end to end, p99")
	curves := map[string][]point{}
	measure := func(s *system, bucket string, lingerMs int, isDefault bool) {
		run := func() []float64 {
			r, puts := s.steady(10)
			return []float64{puts, r.Ack.P50, r.Ack.P99, r.EndToEnd.P99}
		}
		var m []float64
		if isDefault {
			m = medians(run)
		} else {
			m = run()
		}
		tb.row("%s | %d | %.1f | %.0f | %.0f | %.0f", bucket, lingerMs, m[0], m[1], m[2], m[3])
		curves[bucket] = append(curves[bucket], point{lingerMs, m[0], m[2]})
	}
	for _, bucket := range []string{"MinIO", "simulated S3"} {
		for _, lingerMs := range []int{10, 25, 50, 100, 250} {
			t.Run(fmt.Sprint(bucket, " ", lingerMs), func(t *testing.T) {
				measure(millrace(t, bucket != "MinIO", fmt.Sprint("--linger-ms=", lingerMs)), bucket, lingerMs, lingerMs == 100)
			})
		}
	}
	dev := rig.StartDev(t, t.TempDir())
	measure(&system{T: t, addr: dev.Addr, replicas: 1, agent: dev}, "`dev`'s directory", 2, true)
	if os.Getenv("REWRITE_DOCS") != "" && !t.Failed() {
		rig.Must(t, os.WriteFile("../../docs/latency.svg", []byte(plot(curves)), 0o600))
	}
}

// plot draws p99 against PUTs a second.
func plot(curves map[string][]point) string {
	const left, right, top, bottom, mostPuts = 60, 620, 20, 300, 100
	mostMs := 100.0
	for _, curve := range curves {
		for _, p := range curve {
			for p.p99 > mostMs {
				mostMs += 100
			}
		}
	}
	x := func(puts float64) float64 { return left + (right-left)*puts/mostPuts }
	y := func(ms float64) float64 { return bottom - (bottom-top)*ms/mostMs }
	var svg strings.Builder
	svg.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 660 350" font-family="sans-serif" font-size="12">` + "\n" + `<rect width="660" height="350" fill="white"/>` + "\n")
	text := func(x, y float64, anchor, colour string, words any) {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%.0f" text-anchor="%s" fill="%s">%v</text>`+"\n", x, y, anchor, colour, words)
	}
	for ms := 0.0; ms <= mostMs; ms += 100 {
		fmt.Fprintf(&svg, `<path d="M%d %.0fH%d" stroke="#ddd"/>`+"\n", left, y(ms), right)
		text(left-6, y(ms)+4, "end", "#555", fmt.Sprint(ms, " ms"))
	}
	for puts := 0.0; puts <= mostPuts; puts += 20 {
		text(x(puts), bottom+18, "middle", "#555", puts)
	}
	text((left+right)/2, bottom+40, "middle", "#555", "PUTs a second, against p99 of acknowledgements; each point is labelled with its --linger-ms")
	for i, name := range []string{"simulated S3", "MinIO"} {
		colour, path := []string{"#c2570c", "#0e7490"}[i], ""
		for _, p := range curves[name] {
			path += fmt.Sprintf("%.0f,%.0f ", x(p.puts), y(p.p99))
			fmt.Fprintf(&svg, `<circle cx="%.0f" cy="%.0f" r="3.5" fill="%s"/>`+"\n", x(p.puts), y(p.p99), colour)
			text(x(p.puts)+float64(6-12*i), y(p.p99)+float64(22*i-7), []string{"start", "end"}[i], colour, p.lingerMs)
		}
		fmt.Fprintf(&svg, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`+"\n", path, colour)
		text(right, float64(top+20+18*i), "end", colour, name)
	}
	return svg.String() + "</svg>\n"
}

func TestALoneRequest(t *testing.T) {
	tb, s := newTable(t, "lone request", "as the client sees it, ms", "the PUT", "the append", "the rest"), millrace(t, false)
	s.withTopic(1, func(topic string) {
		client := s.client(kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
		defer client.Close()
		send := func() {
			rig.Must(t, client.ProduceSync(t.Context(), &kgo.Record{Value: make([]byte, 1024)}).FirstErr())
		}
		spent := func() (put, commit float64) {
			return s.agent.Metric(`millrace_write_stage_seconds_sum{stage="upload"}`), s.agent.Metric(`millrace_write_stage_seconds_sum{stage="commit"}`)
		}
		send()
		m := medians(func() []float64 {
			putBefore, commitBefore := spent()
			time.Sleep(300 * time.Millisecond)
			began := time.Now()
			send()
			took := time.Since(began).Seconds()
			put, commit := spent()
			put, commit = put-putBefore, commit-commitBefore
			return []float64{1000 * took, 1000 * put, 1000 * commit, 1000 * (took - put - commit)}
		})
		tb.row("%.1f | %.1f | %.1f | %.1f", m[0], m[1], m[2], m[3])
	})
}

func TestStoppingAnAgent(t *testing.T) {
	tb, s := newTable(t, "stops", "one of two agents gets", "longest wait for an acknowledgement, ms"), millrace(t, false)
	victim := s.another()
	for _, stop := range []struct {
		name string
		do   func()
	}{{"SIGTERM", func() { victim.Terminate() }}, {"`kill -9`", victim.Kill}} {
		m := medians(func() (longest []float64) {
			s.withTopic(16, func(topic string) {
				timer := time.AfterFunc(1500*time.Millisecond, stop.do)
				defer timer.Stop()
				longest = []float64{s.bench("--topic", topic, "--rate", 500, "--duration", "3s").Ack.Max} // which fails if any record does
			})
			victim.Restart()
			return longest
		})
		tb.row("%s | %.0f", stop.name, m[0])
	}
}
