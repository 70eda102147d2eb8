package agent_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/test/rig"
)

func init() { *agent.StuckAfter = 3 * time.Second }

func (n *node) awaitHealth(words ...string) (h report.Health) {
	n.Helper()
	client := n.client()
	rig.Eventually(n, "the health", func() error {
		h = report.Health{}
		rig.Must(n, report.Ask(n.Context(), client, report.Question{About: report.OfHealth}, &h))
		text, _ := json.Marshal(h)
		for _, word := range words {
			if !strings.Contains(string(text), word) {
				return errors.New(string(text))
			}
		}
		return nil
	})
	return h
}

func TestAnyAgentTellsOfAnothersOutages(t *testing.T) {
	f := newFleet(t)
	way := rig.StartProxy(t, strings.TrimPrefix(f.etcd, "http://"))
	sound, troubled := f.start(), f.start(func(c *agent.Config) { c.Etcd.URLs = []string{"http://" + way.Addr} })
	rig.Same(t, report.Health{Healthy: true, Summary: "The cluster is healthy.", Problems: []report.Problem{}, Empty: true}, sound.awaitHealth(`"healthy":true`))
	troubled.bucket.SetDown(true)
	h := sound.awaitHealth("The cluster is in trouble: the bucket cannot be reached", "millrace check")
	rig.Same(t, []string{troubled.Addr()}, h.Problems[0].Agents)
	troubled.bucket.SetDown(false)
	way.Cut()
	troubled.awaitHealth("The cluster is in trouble: etcd cannot be reached")
	way.Heal()
	troubled.awaitHealth(`"healthy":true`)
}

func TestAGroupIsStuckOnlyIfARecordWaits(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	producer, dayAgo := n.client(kgo.TransactionalID("app")), time.Now().Add(-24*time.Hour)
	for _, commit := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		rig.Must(t, producer.BeginTransaction())
		rig.Must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Timestamp: dayAgo}, &kgo.Record{Topic: "orders", Timestamp: dayAgo.Add(time.Hour)}).FirstErr())
		rig.Must(t, producer.EndTransaction(t.Context(), commit))
	}
	for group, offset := range map[string]int64{"poisoned": 1, "through": 2, "stopped": 0} {
		if n.commit(group, "orders", offset); group != "stopped" {
			n.client(kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
		}
	}
	h := n.awaitHealth("needs attention: group “poisoned” is stuck.", "at offset 1 of orders in partition 0")
	rig.Same(t, 1, len(h.Problems))

	var lags []report.GroupLag
	rig.Must(t, report.Ask(t.Context(), n.client(), report.Question{About: report.OfLag}, &lags))
	got := map[string]string{}
	for _, lag := range lags {
		got[lag.Name] = fmt.Sprint(lag.Records, " ", time.Duration(lag.BehindMs*1e6).Round(time.Hour), " ", lag.AtLeast, " ", lag.CommitAgeMs >= 3000)
	}
	rig.Same(t, map[string]string{"poisoned": "5 23h0m0s false true", "through": "4 0s false true", "stopped": "6 24h0m0s false true"}, got)
}

// BenchmarkConsolePages has 5,000 topics of four partitions, and 1,000 groups that lag in twenty each.
func BenchmarkConsolePages(b *testing.B) {
	n := newFleet(b).start()
	var names []string
	var records []*kgo.Record
	for i := range 5000 {
		names = append(names, fmt.Sprint("topic-", i))
		for j := range int32(16) {
			records = append(records, &kgo.Record{Topic: names[i], Partition: j % 4, Value: make([]byte, 100)})
		}
	}
	client := n.client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	admin := kadm.NewClient(client)
	_, err := admin.CreateTopics(b.Context(), 4, 1, nil, names...)
	rig.Must(b, errors.Join(err, client.ProduceSync(b.Context(), records...).FirstErr()))
	for group := range 1000 {
		var offsets kadm.Offsets
		for i := range 20 {
			offsets.AddOffset(names[5*group+i/4], int32(i%4), int64(group%4), -1)
		}
		rig.Must(b, admin.CommitAllOffsets(b.Context(), fmt.Sprint("group-", group), offsets))
	}
	for _, page := range []string{
		"health", "overview", "cost", "topics", "topics?sort=stored", "deleted", "topic?name=topic-7", "records?name=topic-7",
		"groups", "groups?sort=behind", "group?name=group-7", "transactions", "subjects",
	} {
		b.Run(page, func(b *testing.B) {
			web, slowest := n.browser(), time.Duration(0)
			for b.Loop() {
				began := time.Now()
				web.expect("/api/"+page, 200)
				slowest = max(slowest, time.Since(began))
			}
			b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
		})
	}
}
