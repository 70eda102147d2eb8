package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

// interleave writes committed and aborted transactions among other records, and ends in an aborted one.
func (s *site) interleave(topic string) {
	s.write(numbered(topic, 0, 0, 10)...)
	first, second := s.begin("a", numbered(topic, 0, 10, 20)...), s.begin("b", numbered(topic, 0, 20, 30)...)
	s.write(numbered(topic, 0, 30, 33)...)
	second(kgo.TryAbort)
	first(kgo.TryCommit)
	s.begin("b", numbered(topic, 0, 40, 45)...)(kgo.TryCommit)
	s.begin("a", numbered(topic, 0, 50, 55)...)(kgo.TryAbort)
}

func TestACopyKeepsEveryOffsetAndIsReadOnlyUntilFinished(t *testing.T) {
	m, longest := newMove(t), strings.Repeat("n", 249)
	rig.Same(t, state.CopyOf, topicconfig.CopyOf)
	_, err := m.from.admin.AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Name: "log.retention.ms", Value: new("-1")}})
	rig.Must(t, err)
	m.from.create("orders", 2, "message.timestamp.type=LogAppendTime", "min.insync.replicas=1", "millrace.ack.after=etcd")
	m.from.create(longest, 1)
	m.from.interleave("orders")
	m.from.trim("orders", 3)
	m.from.write(numbered(longest, 0, 0, 4)...)
	m.from.trim(longest, 4)
	m.from.commit("billing", "orders", 17)
	m.to.create("orders", 5, "millrace.ack.after=etcd")

	plan, err := m.connect().Plan(t.Context())
	rig.Must(t, err)
	rig.Same(t, TopicPlan{"orders", New, 2, 44, plan.Topics[1].Bytes, ""}, plan.Topics[1])
	rig.Same(t, 1, plan.Groups)
	rig.Must(t, cmp.Or(has(fmt.Sprint(plan.Notes), "millrace.ack.after is not copied: orders"), has(m.verify(), "has not been copied")))
	rig.Same(t, map[string]string{"millrace.ack.after": "etcd"}, m.to.settings("orders"))

	m.copy()
	m.same("orders", 2)
	m.same(longest, 1)
	rig.Same(t, 25, len(m.to.read("orders", 0).Records))
	rig.Same(t, "", m.verify())
	there, _ := m.from.admin.ListTopics(t.Context())
	here, _ := m.to.admin.ListTopics(t.Context())
	rig.Same(t, there["orders"].ID, here["orders"].ID)
	rig.Same(t, kadm.Offset{Topic: "orders", TopicID: here["orders"].ID, At: 17, LeaderEpoch: -1}, m.to.committed("billing", "orders"))
	settings := m.to.settings("orders")
	rig.Same(t, map[string]string{
		"message.timestamp.type": "LogAppendTime", "min.insync.replicas": "1", "retention.ms": "-1", "millrace.ack.after": "etcd", topicconfig.CopyOf: settings[topicconfig.CopyOf],
	}, settings)

	// A transaction of version 1 would put a marker there without a record.
	older := m.to.connect(kgo.TransactionalID("early"), kgo.MaxVersions(kversion.V2_8_0()))
	rig.Must(t, older.BeginTransaction())
	trimmed, _ := m.to.admin.DeleteRecords(t.Context(), at("orders", 10))
	for _, err := range []error{
		m.to.connect().ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr(), older.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr(), trimmed.Error(),
	} {
		if !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("got %v", err)
		}
	}
	for _, change := range []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: topicconfig.CopyOf}, {Name: topicconfig.CopyOf, Value: new("other")}} {
		altered, _ := kadm.FirstE(m.to.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{change}, "orders"))
		rig.Must(t, has(altered.ErrMessage, "only `millrace migrate`"))
	}

	m.from.write(numbered("orders", 1, 0, 3)...)
	m.from.commit("billing", "orders", 30)
	m.config.Topics = regexp.MustCompile("^orders$")
	rig.Same(t, Outcome{[]string{"orders"}, []string{}, []Failure{}}, m.finish())
	rig.Same(t, 30, m.to.committed("billing", "orders").At)
	next := numbered("orders", 0, 0, 1)
	m.to.begin("a", next...)(kgo.TryCommit)
	rig.Same(t, m.from.bounds("orders", 0).End, next[0].Offset)
	rig.Same(t, "", m.verify())

	m.config.Topics = nil
	status, err := m.connect().Status(t.Context())
	rig.Must(t, err)
	rig.Same(t, []TopicStatus{{Topic: longest, Stage: Copying}, {Topic: "orders", Stage: Finished}}, status.Topics)
	rig.Same(t, []GroupStatus{{Group: "billing", Topics: []string{"orders"}}}, status.Groups)
	m.from.write(numbered("orders", 0, 0, 1)...) // by a producer that was forgotten
	m.copy()
	rig.Must(t, has(m.verify(), "offset 47 has another timestamp"))
}

func TestTwoCopiersFollowTheSourceAndDoubleNothing(t *testing.T) {
	m := newMove(t)
	m.from.create("orders", 1)
	m.follow()
	m.follow()
	for i := range 40 {
		m.from.write(numbered("orders", 0, 10*i, 10*i+10)...)
	}
	m.from.create("later", 1)
	_, err := m.from.admin.UpdatePartitions(t.Context(), 2, "orders")
	rig.Must(t, err)
	_, err = m.from.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "retention.bytes", Value: new("123456789")}}, "orders")
	rig.Must(t, err)
	rig.Must(t, m.from.connect().ProduceSync(rig.Patiently(t), append(numbered("orders", 1, 0, 5), numbered("later", 0, 0, 5)...)...).FirstErr())
	m.same("orders", 2)
	m.same("later", 1)
	m.from.trim("orders", 205)
	m.same("orders", 1)
	rig.Same(t, "123456789", m.to.settings("orders")["retention.bytes"])

	// An offset waits for its record, which an open transaction holds back.
	end := m.from.begin("slow", numbered("orders", 0, 400, 410)...)
	awaitOffset := func(group, topic string, want int64) {
		t.Helper()
		rig.Eventually(t, "the offset", func() error { return rig.Differs(want, m.to.committed(group, topic).At) })
	}
	m.from.commit("billing", "orders", 405)
	awaitOffset("billing", "orders", 400)
	end(kgo.TryCommit)
	awaitOffset("billing", "orders", 405)
	m.to.commit("billing", "orders", 408)
	m.from.commit("billing", "orders", 300)
	m.from.commit("billing", "later", 2)
	awaitOffset("billing", "later", 2)
	awaitOffset("billing", "orders", 408)
	rig.Same(t, "", m.verify())
}

func TestWhatDoesNotContinueTheCopyIsRefused(t *testing.T) {
	m := newMove(t)
	for _, name := range []string{"again", "gone", "other", "sound", "trimmed"} {
		m.from.create(name, 1)
		m.from.write(numbered(name, 0, 0, 10)...)
	}
	m.to.create("other", 1)
	m.to.write(numbered("other", 0, 0, 1)...)
	rig.Must(t, has(fmt.Sprint(m.tryCopy()), "other it exists here with other records"))
	before := m.to.read("again", 0)

	m.from.delete("gone")
	m.from.delete("again")
	m.from.create("again", 1)
	for _, name := range []string{"again", "sound", "trimmed"} {
		m.from.write(numbered(name, 0, 100, 120)...)
	}
	m.from.trim("trimmed", 15)
	failures := m.tryCopy()
	for i, want := range []string{"again it was deleted and made again", "gone it is gone from the source", "other it exists", "offsets 10 to 14 are gone"} {
		rig.Must(t, has(fmt.Sprint(failures[i]), want))
	}
	m.same("sound", 1)
	rig.Same(t, before, m.to.read("again", 0))
	rig.Same(t, 10, len(m.to.read("trimmed", 0).Records))
	rig.Same(t, []string{"sound"}, m.finish().Opened)

	m.config.SkipTrimmed = true
	m.follow()
	m.awaitNote("again: it was deleted and made again")
	m.to.delete("again")
	m.same("again", 1)
	m.same("trimmed", 1)
	m.awaitNote("trimmed: partition 0 goes on from offset 15")

	m.config.Topics = regexp.MustCompile("^gone$")
	outcome, err := m.connect().OpenAsTheyAre(t.Context(), func([]string) error { return nil })
	rig.Must(t, err)
	rig.Same(t, []string{"gone"}, outcome.Opened)
	m.to.write(numbered("gone", 0, 0, 1)...)
}

// A twin has the source's topic id and first records, as the source would after a truncation.
func TestASourceThatWasTruncatedIsRefusedEvenOnceItHasGrownAgain(t *testing.T) {
	m := newMove(t)
	twin := &move{T: t, from: m.from, to: newSite(t)}
	m.from.create("orders", 2)
	m.from.write(numbered("orders", 0, 0, 10)...)
	twin.finish()
	m.from.write(numbered("orders", 0, 10, 20)...)
	m.copy()
	before := m.to.read("orders", 0)

	m.from = twin.to
	rig.Must(t, has(fmt.Sprint(m.tryCopy()), "truncated to 10, and the copy ends at 20"))
	m.from.write(append(numbered("orders", 0, 110, 130), numbered("orders", 1, 0, 5)...)...)
	m.from.trim("orders", 5)
	rig.Must(t, has(fmt.Sprint(m.tryCopy()), "truncated or made again (the record at offset 12 has another value"))
	rig.Same(t, before, m.to.read("orders", 0))
	rig.Same(t, contents{}, m.to.read("orders", 1))
	rig.Must(t, has(m.verify(), "offset 10 has another value"))
}

func TestASourceThatIsAskedByNameIsNotMixedWithItsSuccessor(t *testing.T) {
	for want, release := range map[string]*kversion.Versions{"deleted and made again": kversion.V2_8_0(), "truncated": kversion.V2_7_0()} {
		t.Run(want, func(t *testing.T) {
			m := newMove(t)
			m.release = release // 2.7 has no topic ids
			m.from.create("orders", 1)
			m.from.interleave("orders")
			m.from.commit("billing", "orders", 17)
			m.copy()
			m.same("orders", 1)
			rig.Same(t, "", m.verify())
			rig.Same(t, 17, m.to.committed("billing", "orders").At)

			before, stop := m.to.read("orders", 0), m.follow()
			m.from.delete("orders")
			m.from.create("orders", 1)
			m.awaitNote("orders: ")
			m.from.write(numbered("orders", 0, 100, 200)...)
			rig.Must(t, has(fmt.Sprint(m.tryCopy()), want))
			stop()
			rig.Same(t, before, m.to.read("orders", 0))
		})
	}
}

func TestFinishRefusesWhileTheSourceIsInUse(t *testing.T) {
	m := newMove(t)
	for _, name := range []string{"busy", "input", "open", "still"} {
		m.from.create(name, 1)
		m.from.write(numbered(name, 0, 0, 3)...)
	}
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(m.from.agent.Addr()), kgo.TransactionalID("app"), kgo.ConsumerGroup("app"), kgo.ConsumeTopics("input"))
	rig.Must(t, err)
	defer session.Close()
	rig.Must(t, session.PollFetches(rig.Patiently(t)).Err())
	rig.Must(t, session.Client().CommitUncommittedOffsets(t.Context()))
	end := m.from.begin("slow", numbered("open", 0, 3, 6)...)
	m.from.commit("held", "input", 0)
	m.from.holdOffset("held", "input")

	status, err := m.connect().Status(t.Context())
	rig.Must(t, err)
	rig.Must(t, cmp.Or(has(fmt.Sprintf("%+v", status.Producers), "TransactionalID:slow"), has(fmt.Sprintf("%+v", status.Groups), "Group:app Topics:[input] Active:true Behind:3")))

	outcome, err := m.connect().Finish(rig.Patiently(t), time.Millisecond, func([]string) error { return nil }, func(func() Progress) {
		m.from.write(numbered("busy", 0, 3, 4)...)
	})
	rig.Must(t, err)
	rig.Same(t, []string{"still"}, outcome.Opened)
	for i, want := range []string{"busy partition 0 is still written to", `holds offsets of the group "held"`, "open partition 0 has an open transaction"} {
		rig.Must(t, has(fmt.Sprint(outcome.Failures[i]), want))
	}
	end(kgo.TryCommit)
	m.from.begin("holder", numbered("busy", 0, 4, 5)...)(kgo.TryCommit) // which fences the one that held the offset
	rig.Same(t, Outcome{[]string{"busy", "input", "open"}, []string{"app"}, []Failure{}}, m.finish())
	m.same("open", 1)
}

func TestVerifyTellsKeyCompactionFromALostTombstone(t *testing.T) {
	m := newMove(t)
	m.from.create("table", 1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0", "delete.retention.ms=0")
	awaitRecords := func(want int) {
		rig.Eventually(t, "key compaction", func() error { return rig.Differs(want, len(m.from.read("table", 0).Records)) })
	}
	m.from.write(numbered("table", 0, 0, 5)...)
	m.copy()
	m.from.write(numbered("table", 0, 5, 8)...)
	awaitRecords(5)
	m.copy()
	rig.Same(t, 8, len(m.to.read("table", 0).Records))
	rig.Same(t, "", m.verify())

	m.from.write(&kgo.Record{Topic: "table", Key: []byte("4")})
	awaitRecords(4)
	m.copy()
	rig.Same(t, m.from.bounds("table", 0), m.to.bounds("table", 0))
	rig.Must(t, has(m.verify(), "1 of its keys, the first at offset 4, were deleted on the source"))
}

func TestARateSparesTheSource(t *testing.T) {
	m := newMove(t)
	m.from.create("orders", 1)
	producer := m.from.connect(kgo.ProducerBatchCompression(kgo.NoCompression()))
	for range 20 {
		rig.Must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Value: make([]byte, 10_000)}).FirstErr())
	}
	m.config.BytesPerSecond = 100_000
	began := time.Now()
	if m.copy(); time.Since(began) < time.Second {
		t.Errorf("200 kB took %v", time.Since(began))
	}
	m.same("orders", 1)
}
