package agent_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

type recordPage struct {
	Rows []struct {
		Partition, Offset, Ms int64
		Key                   struct{ Text string }
	}
	From, Next           string
	Left, Behind, WaitMs int64
	Passed               bool
}

func (b *browser) records(query string) (p recordPage) {
	b.Helper()
	status, text := b.ask("/api/records?" + query)
	if status != 200 {
		b.Fatal(query, status, text)
	}
	rig.Must(b, json.Unmarshal([]byte(text), &p))
	return p
}

// keys follows a query from page to page, one way.
func (b *browser) keys(query, way string) (keys []string, last recordPage) {
	b.Helper()
	for last = b.records(query); ; last = b.records(query + "&" + way + "=" + last.Next) {
		for _, row := range last.Rows {
			keys = append(keys, row.Key.Text)
		}
		if last.Left == 0 || last.Passed {
			return keys, last
		}
	}
}

func TestPagingShowsEveryRecordOnceWhateverItsSizeTimeAndGaps(t *testing.T) {
	f := newFleet(t)
	b, random := f.startDev().browser(), rand.New(rand.NewPCG(1, 1))
	admin := kadm.NewClient(b.client())
	_, err := admin.CreateTopic(t.Context(), 5, 1, map[string]*string{"cleanup.policy": new("compact"), "segment.ms": new("1"), "min.cleanable.dirty.ratio": new("0")}, "t")
	rig.Must(t, err)
	producer := b.client(kgo.TransactionalID("app"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	var want []string
	for txn := range 12 {
		var records []*kgo.Record
		for i := range 300 {
			r := &kgo.Record{Topic: "t", Partition: random.Int32N(4), Key: []byte("overwritten"), Value: []byte("v"), Timestamp: time.Now().Add(-time.Duration(random.IntN(1000)) * time.Second)}
			if i < 40 && txn%3 != 1 {
				r.Key, r.Value = fmt.Append(nil, txn, "-", i), make([]byte, []int{1, 1, 1, 500_000}[random.IntN(4)])
				want = append(want, string(r.Key))
			}
			records = append(records, r)
		}
		rig.Must(t, producer.BeginTransaction())
		rig.Must(t, producer.ProduceSync(t.Context(), records...).FirstErr())
		rig.Must(t, producer.EndTransaction(t.Context(), txn%3 != 1))
	}
	slices.Sort(want)
	rig.Eventually(t, "key compaction", func() error {
		var all [2][]string
		all[0], _ = b.keys("name=t", "before")
		all[1], _ = b.keys("name=t&offset=0", "after")
		for _, keys := range all {
			keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == "overwritten" })
			rig.Same(t, want, slices.Sorted(slices.Values(keys)))
		}
		return rig.Differs([]int{len(want) + 4, len(want) + 4}, []int{len(all[0]), len(all[1])})
	})

	// Turning round gives the page before.
	first := b.records("name=t&partition=2&rows=20")
	second := b.records("name=t&partition=2&rows=20&before=" + first.Next)
	again := b.records("name=t&partition=2&rows=20&after=" + second.From)
	slices.Reverse(again.Rows)
	rig.Same(t, first.Rows, again.Rows)
	b.expect("/api/records?name=t&before=mangled", 400, "the link is not whole")
}

func TestASearchMergesByTimeAndNeverStopsAtTheLikelyPartition(t *testing.T) {
	b := newFleet(t).start().browser()
	b.createTopic("t", 8)
	began := time.Now().Add(-time.Hour).Truncate(time.Second)
	var records []*kgo.Record
	for i := range 4000 {
		records = append(records, &kgo.Record{
			Topic: "t", Partition: int32(i % 8), Key: fmt.Append(nil, "k", i%1001), Value: fmt.Appendf(nil, `{"order":{"id":%d}}`, i),
			Headers: []kgo.RecordHeader{{Key: "trace", Value: fmt.Append(nil, i/2)}}, Timestamp: began.Add(time.Duration(i) * time.Millisecond),
		})
	}
	records = append(records, &kgo.Record{Topic: "t", Key: []byte("straggler"), Timestamp: began.Add(101 * time.Millisecond)})
	rig.Must(t, b.client(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(t.Context(), records...).FirstErr())
	found := func(query, way string) string {
		keys, _ := b.keys("name=t&"+query, way)
		return strings.Join(keys, " ")
	}
	rig.Same(t, "k5 k5 k5 k5", found("key=k5", "before"))
	rig.Same(t, "k15 k14", found("header=trace%3D7", "before"))
	rig.Same(t, "k42", found("field=order.id%3D42", "before"))
	rig.Same(t, "k996 k995", found("text=399&header=trace%3D1999", "before"))
	between := fmt.Sprintf("since=%d&until=%d", began.UnixMilli()+100, began.UnixMilli()+103)
	rig.Same(t, true, strings.Contains(strings.ReplaceAll(found(between, "after"), "straggler ", ""), "k100 k101 k102 k103"))
	rig.Same(t, true, strings.Contains(found(between+"&beyond=1", "after"), "straggler"))
	b.expect("/api/records?name=t&field=nothing", 400, "PATH=VALUE")

	b.dial().setQuota("client-id", "millrace-console", "consumer_byte_rate", 100)
	b.records("name=t&text=absent")
	if p := b.records("name=t&text=absent"); p.WaitMs < 1000 || p.Left != 4001 {
		t.Errorf("over the quota: %+v", p)
	}
}
