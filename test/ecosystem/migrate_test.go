//go:build ecosystem

package ecosystem

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// mirror runs MirrorMaker 2 with the settings in docs/migrate.md.
func mirror(t *testing.T, from, to *cluster) *rig.Process {
	page, err := os.ReadFile("../../docs/migrate.md")
	rig.Must(t, err)
	_, rest, _ := strings.Cut(string(page), "```properties\n")
	settings, _, _ := strings.Cut(rest, "```")
	settings = strings.NewReplacer("kafka-1.example.com:9092", from.brokers, "agent-1.example.com:9092", to.brokers).Replace(settings)
	// The Kafka here has one node. The rest only saves time.
	for _, topic := range []string{"", "checkpoints.topic.", "heartbeats.topic.", "offset-syncs.topic.", "offset.storage.", "status.storage.", "config.storage."} {
		settings += topic + "replication.factor=1\n"
	}
	settings += "offset.storage.partitions=1\nstatus.storage.partitions=1\nplugin.discovery=service_load\nnew.plugin.discovery=service_load\nrefresh.groups.interval.seconds=1\n" +
		"emit.checkpoints.interval.seconds=1\nsync.group.offsets.interval.seconds=1\n"
	return rig.Start(t, "MirrorMaker 2", rig.Kafka4.Tool(t, "connect-mirror-maker", file(t, settings), "--clusters", "new"), func() error { return to.has("mm2-offsets.old.internal") })
}

func (c *cluster) order(from, to int) {
	var records []*kgo.Record
	for _, value := range numbers(from, to) {
		records = append(records, &kgo.Record{Topic: "orders", Value: []byte(value)})
	}
	c.write(records...)
}

// bill reads that many orders as the group "billing", commits and leaves.
func (c *cluster) bill(count int) (read []string) {
	member, ctx := c.connect(kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit()), rig.Patiently(c)
	defer member.Close()
	for len(read) < count {
		fetches := member.PollRecords(ctx, count-len(read))
		rig.Must(c, cmp.Or(fetches.Err(), member.CommitRecords(ctx, fetches.Records()...)))
		read = append(read, values(fetches.Records())...)
	}
	return read
}

func (c *cluster) awaitOffset(want int64) {
	rig.Eventually(c, "the group's offset", func() error {
		offsets, err := c.admin.FetchOffsets(rig.Patiently(c), "billing")
		return cmp.Or(err, rig.Differs(want, offsets["orders"][0].At))
	})
}

func TestMirrorMakerMovesATopicAndItsGroup(t *testing.T) {
	kafka, millrace := reach(t, rig.Kafka4.StartBroker(t).Addr), startAgents(t, rig.StartEtcd(t, 1))
	altered, err := millrace.admin.AlterBrokerConfigs(rig.Patiently(t), []kadm.AlterConfig{{Name: "millrace.ack.after", Value: new("etcd")}})
	rig.Must(t, err)
	rig.Must(t, altered[0].Err)
	kafka.create("orders", 1, map[string]*string{"retention.ms": new("123456789")})
	// Kafka's log starts at 100, so that offsets have to be translated.
	kafka.order(0, 400)
	var trim kadm.Offsets
	trim.AddOffset("orders", 0, 100, -1)
	_, err = kafka.admin.DeleteRecords(rig.Patiently(kafka), trim)
	rig.Must(t, err)
	rig.Must(t, rig.Differs(numbers(100, 300), kafka.bill(200)))

	mover, copied := mirror(t, kafka, millrace), millrace.follow("orders")
	rig.Eventually(t, "the copy", func() error { return rig.Differs(numbers(100, 400), values(copied())) })
	kafka.order(400, 500)
	rig.Must(t, rig.Differs(numbers(300, 500), kafka.bill(200)))
	rig.Eventually(t, "the copy", func() error { return rig.Differs(numbers(100, 500), values(copied())) })
	millrace.awaitOffset(400)
	kafka.order(500, 600) // which the consumers on Kafka never saw
	rig.Must(t, rig.Differs(numbers(500, 600), millrace.bill(100)))
	mover.Kill()
	millrace.order(600, 700)
	rig.Must(t, rig.Differs(numbers(600, 700), millrace.bill(100)))

	configs, err := millrace.admin.DescribeTopicConfigs(rig.Patiently(millrace), "orders")
	rig.Must(t, err)
	for _, config := range configs[0].Configs {
		if config.Key == "retention.ms" {
			rig.Must(t, rig.Differs("123456789", config.MaybeValue()))
		}
	}

	// The way back is the same move, into a Kafka that does not have the topic.
	_, err = kafka.admin.DeleteTopic(rig.Patiently(kafka), "orders")
	rig.Must(t, err)
	mirror(t, millrace, kafka)
	returned := reach(t, kafka.brokers)
	copied = returned.follow("orders")
	rig.Eventually(t, "the copy back", func() error { return rig.Differs(numbers(100, 700), values(copied())) })
	returned.awaitOffset(600)
	millrace.order(700, 800)
	rig.Must(t, rig.Differs(numbers(700, 800), returned.bill(100)))
}
