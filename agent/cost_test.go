package agent_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/agent/internal/cost"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

func TestMetricsCountByTopicAndByError(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 1)
	w := n.dial()
	for range 3 {
		_, err := w.produce("orders", record.Anonymous, strings.Repeat("v", 100_000))
		rig.Must(t, err)
	}
	fetched := float64(len(w.fetch("orders", 0, 1, 0).RecordBatches))
	w.fetch("orders", 0, 99, 0)
	for series, want := range map[string]float64{
		"produced_records_total": 3, "produced_bytes_total": fetched * 3 / 2, "bytes": fetched * 3 / 2, "fetched_records_total": 2, "fetched_bytes_total": fetched,
	} {
		rig.Same(t, want, n.metric("millrace_topic_"+series+`{topic="orders"}`))
	}
	if stored := n.metric(`millrace_topic_stored_bytes{topic="orders"}`); stored == 0 || stored > 3000 {
		t.Errorf("300 kB of one letter are stored as %.0f bytes", stored)
	}
	rig.Same(t, 1, n.metric(`millrace_request_errors_total{api="Fetch",code="OFFSET_OUT_OF_RANGE"}`))

	_, err := kadm.NewClient(n.client()).DeleteTopic(rig.Patiently(t), "orders")
	rig.Must(t, err)
	n.createTopic("orders", 1)
	_, err = w.produce("orders", record.Anonymous, "v")
	rig.Must(t, err)
	rig.Same(t, 1, n.metric(`millrace_topic_produced_records_total{topic="orders"}`))
}

func TestSeriesByTopicAreBoundedAndKeepTheBusiest(t *testing.T) {
	n := newFleet(t).start()
	client, records := n.client(kgo.ProducerBatchCompression(kgo.NoCompression())), map[string]*kgo.Record{}
	for i := range 600 {
		name := fmt.Sprint("topic-", i)
		records[name] = &kgo.Record{Topic: name, Value: make([]byte, 1+i/599*1000)}
	}
	_, err := kadm.NewClient(client).CreateTopics(rig.Patiently(t), 1, 1, nil, slices.Collect(maps.Keys(records))...)
	rig.Must(t, errors.Join(err, client.ProduceSync(rig.Patiently(t), slices.Collect(maps.Values(records))...).FirstErr()))
	_, text := n.get("/metrics")
	for _, series := range []string{"millrace_topic_produced_bytes_total{", "millrace_topic_stored_bytes{"} {
		rig.Same(t, 500, strings.Count(text, series))
	}
	rig.Same(t, 1, n.metric(`millrace_topic_produced_records_total{topic="topic-599"}`))
}

func TestTheBillNamesOnlyWhatTheUserMaySee(t *testing.T) {
	n := newFleet(t).start(withSASL)
	root := as("root", rootPassword)
	for _, topic := range []string{"layoffs", "orders"} {
		n.createTopic(topic, 1, root)
		rig.Must(t, n.client(root).ProduceSync(rig.Patiently(t), &kgo.Record{Topic: topic, Value: []byte("v")}).FirstErr())
	}
	n.addUser("ada")
	b := n.browser()
	b.user, b.password = "ada", userPassword
	b.expect("/api/cost", 403, "DESCRIBE")
	n.addACLs(kadm.NewACLs().Allow("User:ada").Clusters().Topics("orders").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpDescribe))
	b.expect("/api/cost", 200, `"orders"`, "(other topics)", "!layoffs")
}

func TestPrefixes(t *testing.T) {
	for topic, prefix := range map[string]string{"pay.eu-1": "pay", "pay_eu": "pay", "pay": "pay", "__consumer_offsets": "__consumer", "-._": "-._"} {
		rig.Same(t, prefix, cost.Prefix(topic))
	}
}
