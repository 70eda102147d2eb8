//go:build ecosystem

package ecosystem

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// writeLarge writes records of 2 MB that do not compress.
func (c *cluster) writeLarge(topic string, count int) (records []*kgo.Record) {
	for range count {
		value := make([]byte, 2_000_000)
		_, _ = rand.Read(value)
		records = append(records, &kgo.Record{Topic: topic, Value: value})
	}
	rig.Must(c, c.connect(kgo.ProducerBatchMaxBytes(2_500_000)).ProduceSync(rig.Patiently(c), records...).FirstErr())
	return records
}

func (c *cluster) trim(topic string, before int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, before, -1)
	trimmed, err := c.admin.DeleteRecords(rig.Patiently(c), offsets)
	rig.Must(c, cmp.Or(err, trimmed.Error()))
}

// bounds returns where a topic's first partition starts and ends.
func (c *cluster) bounds(topic string) [2]int64 {
	starts, _ := c.admin.ListStartOffsets(rig.Patiently(c), topic)
	ends, _ := c.admin.ListEndOffsets(rig.Patiently(c), topic)
	return [2]int64{starts[topic][0].Offset, ends[topic][0].Offset}
}

// fillAwkwardly gives Kafka topics with every kind of gap.
func (c *cluster) fillAwkwardly() {
	c.create("table", 1, map[string]*string{"cleanup.policy": new("compact"), "segment.ms": new("1"), "min.cleanable.dirty.ratio": new("0")})
	c.create("payments", 1, map[string]*string{"message.timestamp.type": new("LogAppendTime")})
	c.create("orders", 1, nil)
	c.create("large", 1, map[string]*string{"max.message.bytes": new("3000000")})
	for round := range 4 {
		var records []*kgo.Record
		for key := round; key < 20; key += 1 + round {
			records = append(records, &kgo.Record{Topic: "table", Key: fmt.Append(nil, key), Value: fmt.Append(nil, round), Headers: []kgo.RecordHeader{{Key: "h"}}})
		}
		c.write(records...)
	}
	producer := c.connect(kgo.TransactionalID("payer"))
	for round := range 4 { // the last is aborted
		rig.Must(c, producer.BeginTransaction())
		rig.Must(c, producer.ProduceSync(rig.Patiently(c), &kgo.Record{Topic: "payments", Value: fmt.Append(nil, round)}).FirstErr())
		rig.Must(c, producer.EndTransaction(rig.Patiently(c), round%2 == 0))
	}
	c.order(0, 400)
	c.trim("orders", 100)
	rig.Must(c, rig.Differs(numbers(100, 300), c.bill(200)))
	c.writeLarge("large", 12)
	rig.Eventually(c, "key compaction", func() error {
		reader := c.connect(kgo.ConsumeTopics("table"))
		defer reader.Close()
		return rig.Differs(false, slices.ContainsFunc(reader.PollFetches(rig.Patiently(c)).Records(), func(r *kgo.Record) bool { return r.Offset == 1 }))
	})
}

func TestAMoveFromKafkaKeepsEveryOffset(t *testing.T) {
	t.Parallel()
	for _, release := range []rig.Kafka{rig.Kafka4, rig.Kafka3} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			moveFrom(t, release)
		})
	}
}

func moveFrom(t *testing.T, release rig.Kafka) {
	kafka := reach(t, release.StartBroker(t, "log.retention.hours=1000", "log.cleaner.backoff.ms=200", "log.initial.task.delay.ms=200",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS").Addr)
	millrace, state, words := startAgents(t, rig.StartEtcd(t, 1)), t.TempDir(), newTally()
	migrate := func(args ...string) *exec.Cmd {
		return rig.Millrace(t, append([]string{"migrate", "--from", kafka.brokers, "--brokers", millrace.brokers}, args...)...)
	}
	says := func(text string, parts ...string) {
		t.Helper()
		for _, part := range parts {
			if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
				t.Errorf("%q is not in:\n%s", part, text)
			}
		}
	}
	kafka.create("words", 2, nil)
	kafka.create("counts", 2, nil)
	app := rig.Start(t, "Streams on Kafka", rig.Kafka4.Java(t, "programs/Counter.java", kafka.brokers, state), nil)
	kafka.fillAwkwardly()
	users, err := kafka.admin.AlterUserSCRAMs(rig.Patiently(t), nil, []kadm.UpsertSCRAM{{User: "ada", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "a secret"}})
	rig.Must(t, cmp.Or(err, users.Error()))
	_, err = kafka.admin.CreateACLs(rig.Patiently(t), kadm.NewACLs().Allow("User:ada").Topics("orders").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead))
	rig.Must(t, err)
	_, err = kafka.admin.AlterClientQuotas(rig.Patiently(t), []kadm.AlterClientQuotaEntry{
		{Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("ada")}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 4096}}},
	})
	rig.Must(t, err)
	output := kafka.follow("counts")
	words.round(kafka)
	words.exact(t, output, "on Kafka")
	says(rig.Run(t, migrate("plan")), "orders new 1 300", "large new 1 12 22.9 MiB", "Groups: 2 ACLs: 1 Quotas: 1", "--without acls", "`millrace user`: ada")

	// The rate draws the copy out, so that it is cut short twice.
	copier, arrived := rig.Start(t, "the copier", migrate("copy", "--rate", "4", "--without", "acls"), nil), int64(0)
	for _, kill := range []func(){copier.Restart, millrace.agents[0].Kill} {
		rig.Eventually(t, "more of the copy", func() error {
			if end := millrace.bounds("large")[1]; end > arrived {
				arrived = end
				return nil
			}
			return errors.New("nothing new")
		})
		words.round(kafka)
		kill()
	}
	words.exact(t, output, "on Kafka")
	rig.Must(t, rig.Differs(numbers(300, 350), kafka.bill(50)))
	millrace.awaitOffset(350)
	says(rig.Run(t, migrate("status")), "counter active", "billing stopped up to date", "payer payments")
	app.Terminate()

	says(rig.Run(t, migrate("finish", "--watch", "1s", "--without", "acls")), "Opened words", "Opened counter-by-word-repartition")
	says(rig.Run(t, migrate("verify")), "large 12 the same", "orders 300 the same", "payments 2 the same")
	rig.Same(t, 0, copier.Terminate())
	for _, topic := range []string{"table", "payments", "orders", "large"} {
		rig.Same(t, kafka.bounds(topic), millrace.bounds(topic))
	}
	says(rig.Run(t, rig.Millrace(t, "topic", "describe", "payments", "--brokers", millrace.brokers)), "LogAppendTime", "retention.ms 3600000000")
	says(rig.Run(t, rig.Millrace(t, "quota", "list", "--brokers", millrace.brokers)), "ada", "4096")
	rig.Must(t, rig.Differs(numbers(350, 400), millrace.bill(50)))

	app = rig.Start(t, "Streams on Millrace", rig.Kafka4.Java(t, "programs/Counter.java", millrace.brokers, state), nil)
	words.round(millrace)
	words.exact(t, millrace.follow("counts"), "on Millrace")
	if strings.Contains(app.Log(), "restored ") {
		t.Errorf("the local state was not used:\n%s", app.Log())
	}
}
