//go:build ecosystem

package ecosystem

import (
	"regexp"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

// The tools for topics, settings, consumer groups and ACLs are in test/groups and test/cluster.
func TestShellTools(t *testing.T) {
	c := startMillrace(t)
	c.create("orders", 1, nil)
	c.create("copies", 1, nil)
	trim := file(t, `{"version": 1, "partitions": [{"topic": "orders", "partition": 0, "offset": 2}]}`)
	c.runTools([]toolStep{
		{"console-producer @ --topic orders", ""},
		{"console-consumer @ --topic orders --group readers --from-beginning --max-messages 3", "^one two three .*total of 3 messages"},
		{"producer-perf-test @ --topic orders --num-records 997 --record-size 100 --throughput -1", "997 records sent"},
		{"consumer-perf-test @ --topic orders --num-records 1000 --timeout 120000", ", 1000, "},
		{"delete-records @ --offset-json-file " + trim, "orders-0 low_watermark: 2"},
		{"get-offsets @ --topic orders --time earliest", "orders:0:2"},
		{"log-dirs @ --describe --topic-list orders", `"partition":"orders-0","size":[1-9]`},
		{"groups @ --list", "readers Classic consumer"},
		{"transactional-message-copier --broker-list " + c.brokers + " --input-topic orders --input-partition 0 --output-topic copies " +
			"--transactional-id copier --consumer-group copier --max-messages 998", `"totalProcessed":998`},
		{"transactions @ list", `copier \d+ \d+ CompleteCommit`},
		{"transactions @ describe --transactional-id copier", "copier .*CompleteCommit"},
		{"transactions @ describe-producers --topic copies --partition 0", `CurrentTransactionStartOffset \d+ \d+`},
		{"configs @ --alter --entity-type users --entity-default --entity-type clients --entity-name app --add-config producer_byte_rate=1024", "Completed updating"},
		{"configs @ --describe --entity-type users --entity-type clients", "default user-principal, client-id 'app' are producer_byte_rate=1024"},
		{"features @ describe", "transaction.version .*FinalizedVersionLevel: 2"},
		{"broker-api-versions @", `Produce\(0\): 0 to 13`},
		{"cluster cluster-id @", `Cluster ID: \S{22}`},
	})
}

// toolStep is a tool's command line, and what it must print, since exit codes say little. A space stands for any run of blanks.
type toolStep struct{ line, pattern string }

func (c *cluster) runTools(steps []toolStep) {
	t := c.T
	for _, step := range steps {
		words := strings.Fields(strings.Replace(step.line, "@", "--bootstrap-server "+c.brokers, 1))
		cmd := rig.Kafka4.Tool(t, words[0], words[1:]...)
		cmd.Stdin = strings.NewReader("one\ntwo\nthree\n")
		stdout, stderr, err := rig.Try(cmd)
		if err != nil || !regexp.MustCompile(step.pattern).MatchString(strings.Join(strings.Fields(stdout+stderr), " ")) {
			t.Errorf("kafka-%s did not print %q: %v\n%s%s", step.line, step.pattern, err, stdout, stderr)
		}
	}
}
