//go:build ecosystem

package ecosystem

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

func TestStreamsCountsExactlyOnce(t *testing.T) {
	for _, ackAfter := range []string{"bucket", "etcd"} {
		t.Run(ackAfter, func(t *testing.T) {
			t.Parallel() // both mostly wait
			countExactlyOnce(t, ackAfter)
		})
	}
}

// tally is what programs/Counter.java should have counted.
type tally struct {
	start time.Time
	want  map[string]int
}

func newTally() tally {
	return tally{time.Now().Add(-10 * time.Minute).Truncate(time.Minute), map[string]int{}}
}

// round adds to every count, so one that was too high can never become right.
func (y tally) round(c *cluster) {
	var records []*kgo.Record
	for i := range 210 {
		word, at := fmt.Sprint("word", i%7), y.start.Add(time.Duration(i%3)*time.Minute)
		records = append(records, &kgo.Record{Topic: "words", Key: fmt.Append(nil, i), Value: []byte(word), Timestamp: at})
		y.want[fmt.Sprint(word, "@", at.UnixMilli())]++
	}
	c.write(records...)
}

func (y tally) exact(t *testing.T, output func() []*kgo.Record, when string) {
	rig.Eventually(t, "exact counts "+when, func() error {
		got := map[string]int{}
		for _, r := range output() {
			count, err := strconv.Atoi(string(r.Value))
			if key := string(r.Key); err != nil || count <= got[key] || count > y.want[key] {
				t.Fatalf("%s: %s went from %d to %s, of %d", when, key, got[key], r.Value, y.want[key])
			}
			got[string(r.Key)] = count
		}
		return rig.Differs(y.want, got)
	})
}

func countExactlyOnce(t *testing.T, ackAfter string) {
	c, state := startAgents(t, rig.StartEtcd(t, 1), "--ack-after", ackAfter), t.TempDir()
	c.create("words", 2, nil)
	c.create("counts", 2, nil)
	app := rig.Start(t, "Streams", rig.Kafka4.Java(t, "programs/Counter.java", c.brokers, state), func() error {
		return c.has("counter-by-word-repartition")
	})
	words, output := newTally(), c.follow("counts")
	round, exact := func() { words.round(c) }, func(when string) { words.exact(t, output, when) }
	rig.Eventually(t, "Streams' own writes to be acknowledged from "+ackAfter, func() error {
		round()
		before := rig.BytesThroughEtcd(c.agents...)
		exact("at first")
		return rig.Differs(ackAfter == "etcd", rig.BytesThroughEtcd(c.agents...) > before)
	})

	coordinator := c.admin.FindGroupCoordinators(rig.Patiently(c), "counter")["counter"]
	rig.Must(t, coordinator.Err)
	victim := c.agents[slices.IndexFunc(c.agents, func(a *rig.Agent) bool { return a.Addr == fmt.Sprint(coordinator.Host, ":", coordinator.Port) })]
	for i := range 10 {
		if round(); i == 4 {
			victim.Kill()
		}
	}
	exact("after an agent was killed")

	round()
	round()
	app.Kill()
	rig.Must(t, os.RemoveAll(state))
	app.Restart()
	round()
	exact("after the local state was lost")
}
