//go:build ecosystem

package ecosystem

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

func (c *cluster) writeNumbers(topic string, from, to int) {
	var records []*kgo.Record
	for _, n := range numbers(from, to) {
		records = append(records, &kgo.Record{Topic: topic, Key: []byte(n), Value: []byte(n)})
	}
	c.write(records...)
}

func TestJavaReadsInTheZoneOfItsRack(t *testing.T) {
	t.Parallel()
	start := func(zone string) *rig.Agent {
		return rig.StartAgent(t, etcd.URLs(), minio.StoreURL(t.Name()), "--etcd-prefix", "/"+t.Name()+"/", "--etcd-shared", "--zone", zone, "--group-initial-rebalance-delay-ms", "0")
	}
	far, near := start("far"), start("near")
	c := reach(t, far.Addr)
	c.create("orders", 8, nil)
	c.writeNumbers("orders", 0, 100)
	c.runTools([]toolStep{{"console-consumer @ --topic orders --from-beginning --max-messages 100 --command-property client.rack=near", "total of 100 messages"}})
	rig.Same(t, []float64{0, near.Metric("millrace_produced_bytes_total") + far.Metric("millrace_produced_bytes_total")},
		[]float64{far.Metric("millrace_fetched_bytes_total"), near.Metric("millrace_fetched_bytes_total")})
}

func TestJavaMembersRollToTheNewProtocolAndBack(t *testing.T) {
	t.Parallel()
	c := startMillrace(t)
	c.create("orders", 4, nil)
	var all []*rig.Process
	member := func(protocol string) *rig.Process {
		p := rig.Start(t, "a member", rig.Kafka4.Tool(t, "console-consumer", "--bootstrap-server", c.brokers, "--topic", "orders", "--group", "g", "--from-beginning",
			"--command-property", "group.protocol="+protocol, "--formatter-property", "print.key=true", "--formatter-property", "key.separator==read="), nil)
		all = append(all, p)
		return p
	}
	written := 0
	// Each member gets some of the next records, and every record so far was read once.
	settle := func(members ...*rig.Process) {
		count := func(p *rig.Process, text string) int { return strings.Count(p.Log(), text) }
		before := []int{count(members[0], "=read="), count(members[1], "=read=")}
		rig.Eventually(t, "both members to read", func() error {
			c.writeNumbers("orders", written, written+8)
			written += 8
			time.Sleep(time.Second / 4) // leaves the CPU to the JVM that is starting
			return rig.Differs(true, count(members[0], "=read=") > before[0] && count(members[1], "=read=") > before[1])
		})
		rig.Eventually(t, "each record to be read once", func() error {
			var read []int
			for _, p := range all {
				for _, line := range regexp.MustCompile(`=read=(\d+)`).FindAllStringSubmatch(p.Log(), -1) {
					n, _ := strconv.Atoi(line[1])
					read = append(read, n)
				}
			}
			slices.Sort(read)
			return rig.Differs(fmt.Sprint(numbers(0, written)), fmt.Sprint(read))
		})
	}
	members := []*rig.Process{member("classic"), member("classic")}
	settle(members...)
	for i, protocol := range []string{"consumer", "consumer", "classic", "classic"} {
		members[i%2].Terminate()
		members[i%2] = member(protocol)
		settle(members...)
	}
}
