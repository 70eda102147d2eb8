package client

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/test/rig"
)

func TestADeletedTopicIsRestored(t *testing.T) {
	s := newShell(t)
	s.fails(1, "topic restore $T", "nothing of topic $T", "in the last 1h0m")
	s.ok("topic create $T --config max.message.bytes=5000")
	s.typing("a\nb\nc\n").ok("produce $T")
	s.ok("consume $T --group $T --max 1")
	_, _, note := s.run("topic delete $T")
	contains(t, note, "`millrace topic restore $T` undoes this")
	s.prints("topic restore $T", "Restored topic $T, with 3 offsets and its groups' offsets.")
	contains(t, squeeze(s.ok("topic describe $T")), "max.message.bytes 5000")
	s.prints("consume $T --group $T --max 1", "b")

	s.ok("topic delete $T")
	s.ok("topic create $T")
	s.fails(1, "topic restore $T", "has been taken", "--as")
	s.ok("topic delete $T")
	s.fails(1, "topic restore $T", "2 topics of this name", "--id")
	var deleted []report.DeletedTopic
	s.decode("topic list --deleted --json", &deleted)
	full := deleted[slices.IndexFunc(deleted, func(d report.DeletedTopic) bool { return d.Name == "$T" && d.Records == 3 })]
	s.ok("topic restore $T --as $T-old --id " + full.ID[:8])
	s.prints("consume $T-old --group $T --until-end", "c")
}

func TestDroppedRecordsAreCopiedIntoANewTopic(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T --partitions 3")
	producer, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr()), kgo.TransactionalID(s.name), kgo.DefaultProduceTopic(s.name), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(50*time.Millisecond))
	rig.Must(t, err)
	defer producer.Close()
	for _, values := range []string{"a b", "withdrawn", "c d e"} {
		rig.Must(t, producer.BeginTransaction())
		for value := range strings.FieldsSeq(values) {
			producer.Produce(t.Context(), &kgo.Record{Partition: 1, Value: []byte(value)}, nil)
		}
		rig.Must(t, producer.Flush(t.Context()))
		rig.Must(t, producer.EndTransaction(t.Context(), values != "withdrawn"))
	}
	s.ok("topic trim $T --before 7 --partition 1") // through a batch
	s.fails(2, "topic restore $T", "--as")
	s.prints("topic restore $T --as $T-lost", "Copied 7 offsets that topic $T had dropped into topic $T-lost, which keeps them until you delete it.")
	s.prints("consume $T --until-end", "e")
	s.prints("consume $T-lost --until-end --partition 1", "a", "b", "c", "d")
	s.prints("consume $T-lost --from 6 --until-end --partition 1", "d")
	s.fails(1, "topic restore $T --as $T-lost", "exists")

	s.typing("old\n").ok("produce $T --partition 2")
	s.ok("topic alter $T --config retention.ms=1")
	s.eventually("topic list", "$T 3 0 0 B")
	s.ok("topic restore $T --dropped --as $T-all")
	s.prints("consume $T-all --until-end --partition 2", "old")
	s.prints("consume $T-all --until-end --partition 1", "a", "b", "c", "d", "e")
}

func TestSearching(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T --partitions 6")
	var lines strings.Builder
	for i := range 12 {
		fmt.Fprintf(&lines, `{"partition":%d,"key":"k%d","value":{"n":%d},"headers":{"h":"%d"},"timestamp":"2026-01-31T09:%02d:00Z"}`+"\n", i%6, i%5, i, i/2, i)
	}
	s.ok("topic alter $T --config retention.ms=-1")
	s.typing(lines.String()).ok("produce $T --format json --keep-partitions")
	found := func(flags string) string {
		return strings.Join(slices.Sorted(strings.FieldsSeq(s.ok("consume $T "+flags))), " ")
	}
	rig.Same(t, `{"n":11} {"n":1} {"n":6}`, found("--key k1"))
	rig.Same(t, `{"n":4} {"n":5}`, found("--header h=2"))
	rig.Same(t, `{"n":10} {"n":11} {"n":1}`, found("--grep :1"))
	rig.Same(t, `{"n":7}`, found("--field n=7"))
	rig.Same(t, `{"n":6}`, found("--key k1 --from 2026-01-31T09:02:00Z --until 2026-01-31T09:10:00Z"))
	rig.Same(t, 2, len(strings.Fields(found("--key k1 --max 2"))))
	_, _, note := s.run("consume $T --key absent")
	contains(t, note, "Found 0 in 12 records")
	s.fails(2, "consume $T --key k1 --group g", "group")
	s.fails(2, "consume $T --field n", "PATH=VALUE")
}

func TestBase64GivesEveryRecordTheSameFieldsAndReadsBack(t *testing.T) {
	s := newShell(t)
	s.ok("topic create $T")
	s.ok("topic create $T-copy")
	code, _, note := s.typing(`{"value":"text","timestamp":1800000000}` + "\n" + `{"value_base64":"/w=="}` + "\n" + `{"key":"","value":null}`).run("produce $T --format json")
	rig.Same(t, 0, code)
	contains(t, note, "line 1 looks like seconds", "1970-01-21")
	printed := s.ok("consume $T --until-end --format json --base64")
	contains(t, printed, `"key_base64":null,"value_base64":"dGV4dA==","headers":[]`, `"value_base64":"/w=="`, `"key_base64":"","value_base64":null`)
	s.typing(printed).ok("produce $T-copy --format json")
	rig.Same(t, printed, strings.ReplaceAll(s.ok("consume $T-copy --until-end --format json --base64"), "$T-copy", "$T"))
}

func TestListsSortByWhatIsLargeAndWhoIsBehind(t *testing.T) {
	s := newShell(t)
	for name, input := range map[string]string{
		"a": `{"value":"` + strings.Repeat("x", 5000) + `"}`,
		"b": strings.Repeat(fmt.Sprintf(`{"value":"x","timestamp":%d}`+"\n", time.Now().Add(-50*time.Hour).UnixMilli()), 3),
	} {
		s.ok("topic create $T-" + name)
		s.typing(input).ok("produce --format json $T-" + name)
		s.ok("group reset $T-" + name + " --to earliest --topic $T-" + name)
	}
	bFirst := func(line string) bool {
		out := s.ok(line)
		return strings.Index(out, "$T-b") < strings.Index(out, "$T-a")
	}
	rig.Same(t, []bool{false, true, true, true}, []bool{bFirst("topic list"), bFirst("topic list --sort records"), bFirst("group list --sort behind"), bFirst("group list --sort lag")})
	contains(t, squeeze(s.ok("group describe $T-b")), "Lag: 3\nBehind: 2d2h\n")
	contains(t, s.ok("status"), "The cluster ")
}
