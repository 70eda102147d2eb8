package agent_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/test/rig"
)

// remembered says what the cluster holds of a group, an idempotent producer and a transactional id.
func (n *node) remembered() string {
	n.Helper()
	client, ctx := n.client(), rig.Patiently(n)
	defer client.Close()
	admin := kadm.NewClient(client)
	offsets, err := admin.FetchOffsets(ctx, "readers")
	rig.Must(n, err)
	producers, err := admin.DescribeProducers(ctx, kadm.TopicsSet{"orders": {0: {}}})
	rig.Must(n, err)
	ids, err := admin.ListTransactions(ctx, nil, nil)
	rig.Must(n, err)
	return fmt.Sprintf("%d offset, %d producer, %d id", len(offsets), len(producers.SortedProducers()), len(ids))
}

func TestOneAgentsWrongFlagsExpireNothing(t *testing.T) {
	f := newFleet(t)
	right := f.start()
	right.createTopic("orders", 1)
	rig.Must(t, right.client().ProduceSync(rig.Patiently(t), &kgo.Record{Topic: "orders"}).FirstErr())
	right.commit("readers", "orders", 1)
	right.dial().call(&kmsg.InitProducerIDRequest{TransactionalID: new("app"), TransactionTimeoutMillis: 1000})

	wrong := f.start(func(c *agent.Config) {
		c.OffsetRetention, c.ProducerExpiry, c.TransactionalIDExpiry = time.Second, time.Second, time.Second
	})
	rig.Must(t, right.Close()) // so the wrong one holds slot 0
	time.Sleep(3 * time.Second)
	rig.Same(t, "1 offset, 1 producer, 1 id", wrong.remembered())
	wrong.browser().expect("/metrics", 200, "\nmillrace_overruled_flags 3")
	wrong.browser().expect("/api/health", 200, "--offsets-retention-ms is not in force")
	rig.Eventually(t, "the log", func() error {
		return rig.Differs(true, strings.Contains(wrong.log.String(), `is not in force" flag=--producer-id-expiration-ms`))
	})

	admin, ctx := kadm.NewClient(wrong.client()), rig.Patiently(t)
	altered, err := admin.AlterBrokerConfigsState(ctx, []kadm.AlterConfig{
		{Name: "producer.id.expiration.ms", Value: new("1000")}, {Name: "transactional.id.expiration.ms", Value: new("1000")},
	})
	rig.Must(t, err)
	rig.Must(t, altered[0].Err)
	rig.Eventually(t, "the settings to hold", func() error { return rig.Differs("1 offset, 0 producer, 0 id", wrong.remembered()) })
}

func TestClusterSettingsAreDescribedWithTheirSources(t *testing.T) {
	n := newFleet(t).start(func(c *agent.Config) { c.OffsetRetention = time.Hour })
	const name = "offsets.retention.minutes"
	w := n.dial()
	chain := func(broker string) (links []string) {
		response := w.call(&kmsg.DescribeConfigsRequest{Version: 1, IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: broker, ConfigNames: []string{name}},
		}})
		for _, config := range response.(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
			links = append(links, *config.Value)
			for _, link := range config.ConfigSynonyms {
				links = append(links, fmt.Sprint(*link.Value, " ", link.Source))
			}
		}
		return links
	}
	self := fmt.Sprint(w.metadata().Brokers[0].NodeID)
	rig.Same(t, []string{"60", "60 STATIC_BROKER_CONFIG", "10080 DEFAULT_CONFIG"}, chain(self))
	rig.Same(t, nil, chain(""))
	_, err := kadm.NewClient(n.client()).AlterBrokerConfigs(rig.Patiently(t), []kadm.AlterConfig{{Name: name, Value: new("5")}})
	rig.Must(t, err)
	want := []string{"5", "5 DYNAMIC_DEFAULT_BROKER_CONFIG", "60 STATIC_BROKER_CONFIG", "10080 DEFAULT_CONFIG"}
	rig.Same(t, want, chain(self))
	rig.Same(t, want, chain(""))
}

func TestAckAfterFlagHoldsWhileAllAgentsHaveIt(t *testing.T) {
	f := newFleet(t)
	n := f.start(func(c *agent.Config) { c.AckAfter = "etcd" })
	n.createTopic("orders", 1)
	n.createTopic("ledger", 1)
	n.setAckAfter("ledger", "bucket")
	w := n.dial()
	described := func(kind kmsg.ConfigResourceType, name string) (said string) {
		response := w.call(&kmsg.DescribeConfigsRequest{Version: 1, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kind, ResourceName: name, ConfigNames: []string{"millrace.ack.after"}},
		}})
		for _, config := range response.(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
			said += fmt.Sprint(*config.Value, " ", config.Source)
		}
		return said
	}
	rig.Same(t, "etcd STATIC_BROKER_CONFIG", described(kmsg.ConfigResourceTypeTopic, "orders"))
	rig.Same(t, "bucket DYNAMIC_TOPIC_CONFIG", described(kmsg.ConfigResourceTypeTopic, "ledger"))
	rig.Same(t, "etcd STATIC_BROKER_CONFIG", described(kmsg.ConfigResourceTypeBroker, fmt.Sprint(w.metadata().Brokers[0].NodeID)))
	rig.Same(t, "", described(kmsg.ConfigResourceTypeBroker, ""))
	n.browser().expect("/api/topics?search=orders", 200, `"quick":true`)
	n.browser().expect("/api/topics?search=ledger", 200, `"quick":false`)
	n.browser().expect("/api/topic?name=orders", 200, `"name":"millrace.ack.after","value":"etcd"`)
	n.writeUntilQuick("orders")

	f.start()
	rig.Same(t, "bucket DEFAULT_CONFIG", described(kmsg.ConfigResourceTypeTopic, "orders"))
	before := n.metric(throughEtcd)
	rig.Must(t, n.client().ProduceSync(rig.Patiently(t), &kgo.Record{Topic: "orders"}).FirstErr())
	rig.Same(t, before, n.metric(throughEtcd))
	n.browser().expect("/api/health", 200, "--ack-after is not in force")
}

func TestAckAfterFlagIsChecked(t *testing.T) {
	for value, want := range map[string]string{"disk": "make it bucket or etcd", "etcd": "drop --etcd-shared"} {
		config := agent.DevConfig(t.TempDir())
		config.AckAfter, config.Etcd.Shared = value, true
		if _, err := agent.Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", value, err)
		}
	}
}
