//go:build clients

package clients

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

// Those of franz-go's tests that use an outside broker. The heavy ones run apart, since some light ones have short deadlines.
const (
	upstreamLight = `^Test(Issue|Consume[^r]|Client_Produce|Pause|ShareGroup)|` +
		`^Test(Ping|Pooling|GroupSimple|HookPollStart|AddRemovePartitions|DirectPartitionPurge|UnknownGroupOffsetFetchPinned)$`
	upstreamHeavy = `^Test(GroupETL|TxnEtl)$`
	// This one stops reading once it has records of any two topics, and fails if __consumer_offsets was one of them. It subscribes to
	// that, and its own group's record is there. So it gets several tries.
	upstreamRacy, racyTries = `^Test848RegexBrokerResolves$`, 10
	// These do not use the broker.
	upstreamLeftOut = `^Test(Issue1377|Issue1505)`
	upstreamPasses  = 35
)

func TestFranzGosOwnTests(t *testing.T) {
	c := startCluster(t, "--linger-ms", "2") // many of them write one record at a time
	total := 0
	for _, tests := range []string{upstreamRacy, upstreamLight, upstreamHeavy} {
		passed, err := runUpstream(t, c.brokers, tests)
		for try := 1; tests == upstreamRacy && try < racyTries && strings.Contains(fmt.Sprint(err), "did not consume from"); try++ {
			passed, err = runUpstream(t, c.brokers, tests)
		}
		rig.Must(t, err)
		total += passed
	}
	rig.Same(t, upstreamPasses, total)
}

// runUpstream returns how many tests passed.
func runUpstream(t *testing.T, brokers []string, tests string) (passed int, err error) {
	cmd := rig.Command(t, "go", "test", "-count=1", "-json", "-vet=off", "-timeout=15m", "-parallel=8", "-run", tests, "-skip", upstreamLeftOut, "github.com/twmb/franz-go/pkg/kgo")
	cmd.Env = append(cmd.Env, "KGO_SEEDS="+strings.Join(brokers, ","), "KGO_TEST_RF=1", "KGO_TEST_RECORDS=20000", "KGO_LOG_LEVEL=none")
	events, err := cmd.Output()

	output := map[string]string{}
	for line := range strings.Lines(string(events)) {
		var e struct{ Action, Test, Output string }
		rig.Must(t, json.Unmarshal([]byte(line), &e))
		output[e.Test] += e.Output
		// A case skips itself if the broker lacks its feature. This one skips on Kafka too.
		maySkip := e.Test == "TestIssueProduceBrokerTooOldFailsRecords"
		switch {
		case e.Action == "fail", e.Action == "skip" && !maySkip:
			err = errors.Join(err, fmt.Errorf("%s: %.4000s", e.Action, output[e.Test]))
		case e.Action == "pass" && e.Test != "" && !strings.Contains(e.Test, "/"):
			passed++
		}
	}
	return passed, err
}
