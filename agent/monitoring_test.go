package agent_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

func (n *node) commit(group, topic string, offset int64, options ...kgo.Opt) {
	n.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	rig.Must(n, kadm.NewClient(n.client(options...)).CommitAllOffsets(rig.Patiently(n), group, offsets))
}

func TestAlertsDashboardAndManualUseTheMetricsThatExist(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	for range 3 {
		_, err := n.dial().produce("orders", record.Anonymous, "v")
		rig.Must(t, err)
	}
	n.alter("orders", "millrace.table=raw")
	n.awaitRows("orders", 3)
	n.dial().fetch("orders", 0, 99, 0)
	n.commit("odd \"name\"\xff", "orders", 1)
	rig.Eventually(t, "the group's lag", func() error {
		if _, text := n.get("/metrics"); !strings.Contains(text, `millrace_group_lag{group="odd \"name\"?"} 2`) {
			return errors.New(text)
		}
		return nil
	})

	_, text := n.get("/metrics")
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	rig.Must(t, err)
	table := "| metric | labels | meaning |\n|---|---|---|\n"
	for _, name := range slices.Sorted(maps.Keys(families)) {
		var labels []string
		for _, label := range families[name].GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		if strings.HasPrefix(name, "millrace_") {
			table += fmt.Sprintf("| `%s` | %s | %s |\n", name, strings.Join(labels, ", "), families[name].GetHelp())
		}
	}
	rig.CheckManual(t, "../docs/monitoring.md", "metrics", table)

	for _, file := range []string{"../monitoring/alerts.yml", "../monitoring/dashboard.json"} {
		content, err := os.ReadFile(file)
		rig.Must(t, err)
		used := regexp.MustCompile(`\b(millrace|process|go)_\w+`).FindAllString(string(content), -1)
		if len(used) == 0 {
			t.Errorf("%s uses no metric", file)
		}
		for _, name := range used {
			if families[strings.TrimSuffix(name, "_bucket")] == nil {
				t.Errorf("%s uses %s, which does not exist", file, name)
			}
		}
	}
}

func TestMetricsNameNobodyAndCountNoStoredBytesWithoutALogin(t *testing.T) {
	n := newFleet(t).start(withSASL)
	root := as("root", rootPassword)
	n.createTopic("payroll", 1, root)
	n.commit("layoffs", "payroll", 0, root)
	n.addUser("ada")
	n.addUser("prometheus")
	n.addACLs(kadm.NewACLs().Allow("User:prometheus").Clusters().ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpDescribe))
	public := []string{"millrace_session_healthy 1", `millrace_requests_total{api="Metadata"}`, "millrace_agent_info", "millrace_etcd_used_bytes", "go_goroutines"}
	private := []string{"layoffs", "payroll", "millrace_stored_bytes", "millrace_bucket_bytes_total", "millrace_cache_bytes", "millrace_produced_bytes_total",
		"millrace_compaction_written_bytes_total", "millrace_journal_appended_bytes_total", "millrace_quick_bytes_total", "millrace_quick_resting_bytes"}
	hidden := append(slices.Clone(public), "!process_network")
	for _, word := range private {
		hidden = append(hidden, "!"+word)
	}
	b := n.browser()
	b.expect("/metrics", 200, hidden...)
	rig.Same(t, float64(8<<20), n.metric("millrace_etcd_used_bytes"))
	b.user, b.password = "ada", userPassword
	b.expect("/metrics", 200, hidden...)
	b.user = "prometheus"
	b.expect("/metrics", 200, append(public, private...)...)
	b.password = "mistyped"
	b.expect("/metrics", 401, "!millrace_")
}

func TestAPartitionThatCannotBeSealedIsNamedInTheLogAndAMetric(t *testing.T) {
	t.Parallel()
	n := (&fleet{TB: t}).startDev()
	n.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
		return objectstore.Fault{Fail: strings.HasPrefix(r.Name, "topics/bad")}
	})
	_, err := kadm.NewClient(n.client()).CreateTopics(rig.Patiently(t), 1, 1, map[string]*string{"segment.ms": new("1000")}, "bad", "good")
	rig.Must(t, err)
	for _, topic := range []string{"bad", "good"} {
		_, err := n.dial().produce(topic, record.Anonymous, "v")
		rig.Must(t, err)
	}
	rig.Eventually(t, "one seal and one failure", func() error {
		return rig.Differs([]float64{1, 1}, []float64{n.metric("millrace_seals_total"), n.metric("millrace_stuck_partitions")})
	})
	rig.Same(t, 1, n.metric(`millrace_stuck_partition_info{partition="0",step="seal",topic="bad"}`))
	rig.Eventually(t, "the log", func() error {
		return rig.Differs(true, strings.Contains(n.log.String(), "topic=bad partition=0 step=seal"))
	})
}
