package agent_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func TestLagCountsEveryAssignedPartitionEverywhere(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("orders", 2)
	w := n.dial()
	for i := range int32(10) {
		_, err := produced(w.call(produceRequest(t, "orders", i%2, record.Anonymous, nil)))
		rig.Must(t, err)
	}
	admin, err := sdk.NewAdmin(sdk.Brokers(n.Addr()))
	rig.Must(t, err)
	defer admin.Close()
	n.commit("partly", "orders", 2)
	for group, test := range map[string]struct {
		protocol kgo.Opt
		lag      int64
	}{
		"partly":      {kgo.Balancers(kgo.RangeBalancer()), 8},
		"classic":     {kgo.Balancers(kgo.RangeBalancer()), 10},
		"incremental": {kgo.ServerSideBalancer(), 10},
	} {
		n.client(kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(), test.protocol)
		rig.Eventually(t, "the lag of "+group, func() error {
			if info, err := admin.DescribeGroup(rig.Patiently(n), group); info.Lag != test.lag {
				return fmt.Errorf("the SDK says %d, %v", info.Lag, err)
			}
			return nil
		})
		if lag := n.metric(fmt.Sprintf("millrace_group_lag{group=%q}", group)); lag != float64(test.lag) {
			t.Errorf("%s: the metric says %v", group, lag)
		}
		b, total := n.browser(), fmt.Sprintf(`"name":%q,"lag":%d,`, group, test.lag)
		b.expect("/api/groups?search="+group, 200, total)
		b.expect("/api/group?name="+group, 200, total, `"members":1`, `"committed":-1,"end":5,"lag":5`)
	}
}

func TestLagOfAShareGroupCountsWhatIsNotSettled(t *testing.T) {
	n := newFleet(t).start()
	n.createTopic("jobs", 1)
	w := n.dial()
	for range 3 {
		_, err := w.produce("jobs", record.Anonymous, "a")
		rig.Must(t, err)
	}
	w.call(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "workers", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "share.auto.offset.reset", Value: new("earliest")}, {Name: "errors.deadletterqueue.topic.name", Value: new("dlq.missing")},
		},
	}}})
	worker := n.client(kgo.ShareGroup("workers"), kgo.ConsumeTopics("jobs"))
	held := worker.PollFetches(rig.Patiently(t)).Records()
	held[1].Ack(kgo.AckAccept)
	held[2].Ack(kgo.AckReject)
	rig.Must(t, worker.FlushAcks(t.Context()))
	rig.Same(t, []float64{2, 1}, []float64{n.metric(`millrace_group_lag{group="workers"}`), n.metric("millrace_dead_letters_waiting")})
	n.browser().expect("/api/group?name=workers", http.StatusOK, `"protocol":"share"`, `"lag":2`, `"undeliverable":1`, `"partitions":1`)
}
