//go:build clients

package clients

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

// Those of franz-go's tests that use an outside broker. The heavy ones run apart, since some light ones have short deadlines.
const (
	upstreamLight = `^Test(Issue|Consume[^r]|Client_Produce|Pause|ShareGroup|848Regex)|` +
		`^Test(Ping|Pooling|GroupSimple|HookPollStart|AddRemovePartitions|DirectPartitionPurge|UnknownGroupOffsetFetchPinned)$`
	upstreamHeavy = `^Test(GroupETL|TxnEtl)$`
	// These do not use the broker.
	upstreamLeftOut = `^Test(Issue1377|Issue1505)`
	upstreamPasses  = 35
)

func TestFranzGosOwnTests(t *testing.T) {
	c := startCluster(t, "--linger-ms", "2") // many of them write one record at a time
	rig.Must(t, rig.Differs(upstreamPasses, runUpstream(t, c.brokers, upstreamLight)+runUpstream(t, c.brokers, upstreamHeavy)))
}

// runUpstream returns how many tests passed.
func runUpstream(t *testing.T, brokers []string, tests string) int {
	cmd := rig.Command(t, "go", "test", "-count=1", "-json", "-vet=off", "-timeout=15m", "-parallel=8", "-run", tests, "-skip", upstreamLeftOut, "github.com/twmb/franz-go/pkg/kgo")
	cmd.Env = append(cmd.Env, "KGO_SEEDS="+strings.Join(brokers, ","), "KGO_TEST_RF=1", "KGO_TEST_RECORDS=20000", "KGO_LOG_LEVEL=none")
	events, runErr := cmd.Output()

	output, passed := map[string]string{}, 0
	for line := range strings.Lines(string(events)) {
		var e struct{ Action, Test, Output string }
		rig.Must(t, json.Unmarshal([]byte(line), &e))
		output[e.Test] += e.Output
		// A case skips itself if the broker lacks its feature. This one skips on Kafka too.
		maySkip := e.Test == "TestIssueProduceBrokerTooOldFailsRecords"
		switch {
		case e.Action == "fail", e.Action == "skip" && !maySkip:
			t.Errorf("%s: %.4000s", e.Action, output[e.Test])
		case e.Action == "pass" && e.Test != "" && !strings.Contains(e.Test, "/"):
			passed++
		}
	}
	rig.Must(t, runErr)
	return passed
}
