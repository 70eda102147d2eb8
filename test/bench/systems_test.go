//go:build bench

package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// runs is how many a median is taken of.
const runs = 5

// system is a broker under load. agent is nil for Kafka.
type system struct {
	*testing.T
	addr     string
	replicas int16
	agent    *rig.Agent
	minio    *rig.MinIO
	// broker is the first agent or node, and stores is MinIO and etcd.
	broker *rig.Process
	stores []*rig.Process
	// another starts one more agent of the same cluster.
	another func(flags ...string) *rig.Agent
	// settings are those of its topics.
	settings map[string]*string
	// loadFlags go to each `millrace bench`.
	loadFlags []string
}

func millrace(t *testing.T, simulated bool, flags ...string) *system {
	return millraceOn(t, rig.StartEtcd(t, 1), simulated, flags...)
}

func millraceOn(t *testing.T, etcd *rig.Etcd, simulated bool, flags ...string) *system {
	return millraceOf(t, rig.Build{}, etcd, simulated, flags...)
}

func millraceOf(t *testing.T, build rig.Build, etcd *rig.Etcd, simulated bool, flags ...string) *system {
	minio := rig.StartMinIO(t)
	store := minio.Addr
	if simulated {
		store = likeS3(t, store)
	}
	s := &system{T: t, replicas: 1, minio: minio, stores: []*rig.Process{minio.Process, etcd.Members[0].Process}, another: func(more ...string) *rig.Agent {
		return build.StartAgentAt(t, rig.FreeAddr(t), etcd.URLs(), rig.MinIOURL(store, "bench"), slices.Concat(flags, more, []string{"--pprof"})...)
	}}
	s.agent = s.another()
	s.addr, s.broker = s.agent.Addr, s.agent.Process
	return s
}

func kafka(t *testing.T, nodes int, compresses bool) *system {
	settings := []string{"log.segment.delete.delay.ms=0"}
	if compresses {
		settings = append(settings, "compression.type=zstd", "compression.zstd.level=1")
	}
	first := rig.Kafka4.StartCluster(t, nodes, settings...)[0]
	return &system{T: t, replicas: int16(nodes), addr: first.Addr, broker: first.Process}
}

// warmed lets a JVM compile what the load uses.
func (s *system) warmed() *system {
	if s.agent == nil {
		s.roundTrip(16)
		s.roundTrip(256)
	}
	return s
}

func (s *system) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.addr))...)
	rig.Must(s.T, err)
	return client
}

var topics int

// withTopic runs use on a new topic whose partitions all have leaders, and then deletes it.
func (s *system) withTopic(partitions int, use func(topic string)) {
	topics++
	name, admin := fmt.Sprint("bench-", topics), kadm.NewClient(s.client())
	defer admin.Close()
	rig.Eventually(s, "a topic", func() error {
		_, err := admin.CreateTopic(s.Context(), int32(partitions), s.replicas, s.settings, name)
		return err
	})
	rig.Eventually(s, "its leaders", func() error {
		ends, err := admin.ListEndOffsets(s.Context(), name)
		return cmp.Or(err, ends.Error())
	})
	use(name)
	rig.Eventually(s, "its deletion", func() error {
		_, err := admin.DeleteTopic(s.Context(), name)
		return err
	})
}

// report is what `millrace bench --json` prints.
type report struct {
	Produce struct {
		Seconds float64
		MiB     float64 `json:"mib_per_second"`
	}
	Ack      latencies `json:"ack_ms"`
	EndToEnd latencies `json:"end_to_end_ms"`
}

type latencies struct{ P50, P99, Max float64 }

func (s *system) bench(args ...any) (r report) {
	words := append([]string{"bench", "--json", "--brokers", s.addr}, s.loadFlags...)
	for _, arg := range args {
		words = append(words, fmt.Sprint(arg))
	}
	rig.Must(s.T, json.Unmarshal([]byte(rig.Run(s, rig.Millrace(s, words...))), &r))
	return r
}

// numberAfter returns the number that follows a label in a text, or 0 if the label is not there.
func numberAfter(text, label string) float64 {
	_, rest, _ := strings.Cut(text, label)
	n, _ := strconv.ParseFloat(append(strings.Fields(rest), "")[0], 64)
	return n
}

const putsSeries = `millrace_bucket_requests_total{operation="put"}`

func (s *system) puts() float64 { return s.agent.Metric(putsSeries) }

// peakMiB is the most memory that a process has had resident since it started.
func peakMiB(t *testing.T, p *rig.Process) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	rig.Must(t, err)
	return numberAfter(string(status), "VmHWM:") / 1024
}

// medians returns the median of each figure that a run gives.
func medians(run func() []float64) (middle []float64) {
	var figures [][]float64
	for range runs {
		figures = append(figures, run())
	}
	for i := range figures[0] {
		slices.SortFunc(figures, func(a, b []float64) int { return cmp.Compare(a[i], b[i]) })
		middle = append(middle, figures[runs/2][i])
	}
	return middle
}

// table is one of the manual's.
type table struct {
	t    *testing.T
	text string
}

func newTable(t *testing.T, name string, titles ...string) *table {
	tb := &table{t: t, text: "| " + strings.Join(titles, " | ") + " |\n" + strings.Repeat("|---", len(titles)) + "|\n"}
	t.Cleanup(func() {
		if fmt.Printf("\n%s\n", tb.text); os.Getenv("REWRITE_DOCS") != "" && !t.Failed() {
			rig.CheckManual(t, "../../docs/performance.md", name, tb.text)
		}
	})
	return tb
}

func (tb *table) row(format string, args ...any) {
	line := fmt.Sprintf("| "+format+" |\n", args...)
	tb.t.Log(line)
	tb.text += line
}
