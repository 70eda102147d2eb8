package agent_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

func TestAConsumerWithARackReadsOnlyInItsZone(t *testing.T) {
	const partitions = 12
	f := newFleet(t)
	var nodes []*node
	for _, zone := range []string{"eu", "us", "us", "asia"} {
		nodes = append(nodes, f.start(func(c *agent.Config) { c.Zone = zone }))
	}
	nodes[0].createTopic("orders", partitions)
	w := nodes[0].dial()
	for index := range int32(partitions) {
		_, err := produced(w.call(produceRequest(t, "orders", index, record.Anonymous, []byte("a"))))
		rig.Must(t, err)
	}
	for _, n := range nodes {
		w := n.dial()
		rig.Eventually(t, "a replica in each zone", func() error {
			m := w.metadata()
			if p := m.Topics[0].Partitions[0]; len(m.Brokers) != len(nodes) || len(p.Replicas) != 3 || len(p.ISR) != 3 || p.Replicas[0] != p.Leader {
				return fmt.Errorf("got %+v", p)
			}
			return nil
		})
	}
	served := func() (by []bool) {
		for _, n := range nodes {
			by = append(by, n.metric("millrace_fetched_bytes_total") > 0)
		}
		return by
	}
	nodes[0].consume("orders", partitions, kgo.Rack("us"))
	rig.Same(t, []bool{false, true, true, false}, served())
	nodes[0].consume("orders", partitions, kgo.Rack("us"), kgo.ClientID("az=asia"))
	rig.Same(t, []bool{false, true, true, true}, served())
	nodes[0].consume("orders", partitions, kgo.Rack("mars"))
}
