//go:build servers

package groups

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// startBroker starts Millrace, or with CONFORMANCE_TARGET=kafka Apache Kafka, on which these tests pass too.
func startBroker(t *testing.T) string {
	t.Parallel()
	if os.Getenv("CONFORMANCE_TARGET") == "kafka" {
		return rig.Kafka4.StartBroker(t).Addr
	}
	return rig.StartDev(t, t.TempDir()).Addr
}

// tool runs a command line of Kafka's, and checks its output against patterns, in which a space stands
// for any run of blanks. The tools' exit codes say little.
func tool(t *testing.T, broker, line string, patterns ...string) {
	t.Helper()
	words := strings.Fields(line)
	stdout, stderr, err := rig.Try(rig.Kafka4.Tool(t, words[0], append([]string{"--bootstrap-server", broker}, words[1:]...)...))
	output := strings.Join(strings.Fields(stdout+stderr), " ")
	if len(patterns) == 0 && (err != nil || output != "") {
		t.Fatalf("kafka-%s: %v\n%s%s", line, err, stdout, stderr)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(output) {
			t.Fatalf("kafka-%s did not print %q: %v\n%s%s", line, pattern, err, stdout, stderr)
		}
	}
}

func TestKafkaTopicsAndConfigs(t *testing.T) {
	broker := startBroker(t)
	tool(t, broker, "topics --create --topic orders --partitions 2 --config retention.ms=86400000", "Created topic orders")
	tool(t, broker, "topics --alter --topic orders --partitions 3")
	tool(t, broker, "configs --alter --topic orders --add-config cleanup.policy=[compact,delete] --delete-config retention.ms", "Completed updating")
	tool(t, broker, "configs --alter --topic orders --add-config retention.ms=soon", "InvalidConfigurationException.*retention.ms")
	tool(t, broker, "topics --describe --topic orders", "PartitionCount: 3 .*cleanup.policy=compact,delete", `Partition: 2 Leader: \d+ Replicas: \d+ Isr: \d+`)
	tool(t, broker, "configs --alter --broker-defaults --add-config log.retention.ms=3600000", "Completed updating")
	tool(t, broker, "configs --describe --all --topic orders", "retention.ms=3600000 sensitive=false synonyms={DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=3600000",
		"synonyms={DYNAMIC_TOPIC_CONFIG:cleanup.policy=compact,delete, DEFAULT_CONFIG:log.cleanup.policy=delete}")
	tool(t, broker, "configs --describe --entity-type users")
	tool(t, broker, "topics --delete --topic orders")
	tool(t, broker, "topics --list --exclude-internal")
}

func TestKafkaConsumerGroups(t *testing.T) {
	broker := startBroker(t)
	producer, ctx := withTopic(t, 1, broker)
	for range 10 {
		rig.Must(t, producer.ProduceSync(ctx, kgo.StringRecord("a")).FirstErr())
	}
	var members []*kgo.Client
	for group, protocol := range map[string]kgo.Opt{"classic": kgo.Balancers(kgo.RangeBalancer()), "modern": kgo.ServerSideBalancer()} {
		member, ctx := connect(t, kgo.SeedBrokers(broker), kgo.ClientID("app"), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), protocol)
		fetches := member.PollRecords(ctx, 1)
		rig.Must(t, cmp.Or(fetches.Err(), member.CommitRecords(ctx, fetches.Records()...)))
		members = append(members, member)
	}
	both := func(pattern string) []string {
		return []string{fmt.Sprintf(pattern, "classic"), fmt.Sprintf(pattern, "modern")}
	}
	tool(t, broker, "consumer-groups --list --type --state", "classic Classic Stable", "modern Consumer Stable")
	tool(t, broker, "consumer-groups --describe --all-groups", both(`%s orders 0 1 10 9 \S+ /127.0.0.1 app`)...)
	tool(t, broker, "consumer-groups --describe --all-groups --members --verbose", both(`%s \S+ /127.0.0.1 app 1 \S+ orders:0`)...)
	tool(t, broker, "consumer-groups --reset-offsets --group classic --topic orders --to-earliest --execute", "inactive")
	tool(t, broker, "consumer-groups --delete --group modern", "GroupNotEmptyException")
	for _, member := range members {
		member.Close()
	}
	tool(t, broker, "consumer-groups --reset-offsets --all-groups --topic orders --shift-by 6 --execute", both("%s orders 0 7")...)
	tool(t, broker, "consumer-groups --describe --all-groups", both("%s orders 0 7 10 3 - - -")...)
	tool(t, broker, "consumer-groups --delete-offsets --group classic --topic orders", "Successful")
	tool(t, broker, "consumer-groups --delete --group classic --group modern", "was successful")
	tool(t, broker, "consumer-groups --list")

	for _, protocol := range []string{"classic", "consumer"} {
		tool(t, broker, "console-consumer --topic orders --from-beginning --max-messages 5 --group java --command-property group.protocol="+protocol, "total of 5 messages")
	}
	tool(t, broker, "consumer-groups --describe --group java", "java orders 0 10 10 0")
}
