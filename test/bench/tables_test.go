//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/test/rig"
)

// fillTable switches a table on for a topic that holds records. It returns MiB for each second of the agent's CPU.
func (s *system) fillTable(mode string, kind schema.Type, payloads [][]byte) (rate float64) {
	s.withTopic(16, func(topic string) {
		cli := func(args ...string) string { return rig.Run(s, rig.Millrace(s, append(args, "--brokers", s.addr)...)) }
		if mode == "schema" {
			payloads = s.withID(topic, kind, payloads)
		}
		mib := s.produceAll(topic, payloads)
		time.Sleep(5 * time.Second) // for the merge that the burst has made due
		cpu := cpuOf(s.T, s.broker)
		cli("topic", "alter", topic, "--config", "millrace.table="+mode)
		cli("table", "path", topic)
		cpu = cpuOf(s.T, s.broker) - cpu
		described := cli("table", "describe", topic, "--json")
		rig.Same(s, fmt.Sprint(records, 0), fmt.Sprint(int(numberIn(described, "rows")), numberIn(described, "error_rows")))
		rate = mib / cpu
	})
	return rate
}

func numberIn(text, field string) float64 {
	return numberAfter(strings.ReplaceAll(text, ",", " "), `"`+field+`":`)
}

func TestTables(t *testing.T) {
	s := millrace(t, false)
	tb := newTable(t, "tables", "values", "`millrace.table`", "MiB/s a core")
	for _, c := range []struct {
		name, mode string
		kind       schema.Type
	}{{"Avro", "schema", schema.Avro}, {"Protobuf", "schema", schema.Protobuf}, {"JSON", "json", schema.JSON}, {"JSON", "raw", schema.JSON}} {
		tb.row("%s | `%s` | %.0f", c.name, c.mode, s.fillTable(c.mode, c.kind, orders(t, c.kind)))
	}
	t.Logf("The agent's peak was %.0f MiB.", peakMiB(t, s.broker))
}
