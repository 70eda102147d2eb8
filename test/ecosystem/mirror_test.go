//go:build ecosystem

package ecosystem

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// mirror runs MirrorMaker 2 with the settings in docs/migrate.md.
func mirror(t *testing.T, from, to *cluster) *rig.Process {
	page, err := os.ReadFile("../../docs/migrate.md")
	rig.Must(t, err)
	_, rest, _ := strings.Cut(string(page), "```properties\n")
	settings, _, _ := strings.Cut(rest, "```")
	settings = strings.NewReplacer("kafka-1.example.com:9092", to.brokers, "agent-1.example.com:9092", from.brokers).Replace(settings)
	// The Kafka here has one node. The rest only saves time.
	for _, topic := range []string{"", "checkpoints.topic.", "heartbeats.topic.", "offset-syncs.topic.", "offset.storage.", "status.storage.", "config.storage."} {
		settings += topic + "replication.factor=1\n"
	}
	settings += "offset.storage.partitions=1\nstatus.storage.partitions=1\nplugin.discovery=service_load\nkafka.plugin.discovery=service_load\nrefresh.groups.interval.seconds=1\n" +
		"emit.checkpoints.interval.seconds=1\nsync.group.offsets.interval.seconds=1\n"
	return rig.Start(t, "MirrorMaker 2", rig.Kafka4.Tool(t, "connect-mirror-maker", file(t, settings), "--clusters", "kafka"), func() error { return to.has("mm2-offsets.millrace.internal") })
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
		c.client.ForceMetadataRefresh() // or it may ask a coordinator that has died
		offsets, err := c.admin.FetchOffsets(rig.Patiently(c), "billing")
		return cmp.Or(err, rig.Differs(want, offsets["orders"][0].At))
	})
}

func TestMirrorMakerMovesATopicAndItsGroupBack(t *testing.T) {
	t.Parallel()
	kafka, millrace := reach(t, rig.Kafka4.StartBroker(t).Addr), startAgents(t, rig.StartEtcd(t, 1))
	millrace.create("orders", 1, map[string]*string{"millrace.ack.after": new("etcd")})
	millrace.create("large", 1, map[string]*string{"max.message.bytes": new("3000000")})
	large := millrace.writeLarge("large", 1)
	// The log starts at 100, so that offsets have to be translated.
	millrace.order(0, 400)
	millrace.trim("orders", 100)
	rig.Must(t, rig.Differs(numbers(100, 300), millrace.bill(200)))

	mirror(t, millrace, kafka)
	copied, copiedLarge := kafka.follow("orders"), kafka.follow("large")
	rig.Eventually(t, "the copy", func() error { return rig.Differs(numbers(100, 400), values(copied())) })
	rig.Eventually(t, "the large record", func() error { return rig.Differs(true, slices.Equal(values(large), values(copiedLarge()))) })
	millrace.order(400, 500)
	rig.Must(t, rig.Differs(numbers(300, 500), millrace.bill(200)))
	kafka.awaitOffset(400)
	millrace.order(500, 600) // which the consumers on Millrace never saw
	rig.Must(t, rig.Differs(numbers(500, 600), kafka.bill(100)))
}
