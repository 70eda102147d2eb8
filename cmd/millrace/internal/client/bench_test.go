package client

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/millrace/millrace/test/rig"
)

func TestBench(t *testing.T) {
	s := newShell(t)
	var report benchReport
	s.decode("bench --rate 200 --duration 500ms --partitions 3 --json", &report)
	rig.Same(t, []int64{100, 100, 3}, []int64{report.Records, report.Checked, int64(report.Partitions)})
	rig.Same(t, true, report.Produce.Seconds >= 0.495 && report.Ack.P50 > 0 && report.EndToEnd.Max >= report.EndToEnd.P50)

	// Earlier records in a topic are left alone, and not mistaken for this run's.
	s.ok("topic create $T --partitions 2")
	s.typing("someone else's\n").ok("produce $T")
	for mode, checked := range map[string]string{"tail": "500", "after": "500", "none": "0"} {
		contains(t, squeeze(s.ok("bench --topic $T --records 500 --payload random --read "+mode)), "Written: 500 records", "Checked: "+checked+" records")
	}
	s.fails(1, "bench --records 10 --payload random --record-size 5000 --config max.message.bytes=1000", "max.message.bytes")
}

func TestBenchNoticesWrongRecords(t *testing.T) {
	p := newPayloads(200, false, 10)
	at := func(partition int32, sequence int64) rawRecord {
		return rawRecord{Partition: partition, Value: p.make(sequence, time.Second).bytes}
	}
	damaged := at(1, 3)
	damaged.Value[150] ^= 1
	for want, last := range map[string]rawRecord{"record 1 came twice": at(1, 1), "record 3 is missing": at(1, 5), "record 3 is damaged": damaged} {
		c := checker{payloads: p, seen: make([]int64, 2)}
		for _, r := range []rawRecord{at(1, 1), at(0, 0), at(0, 2)} {
			due, ours, err := c.check(r)
			rig.Same(t, []any{time.Second, true, nil}, []any{due, ours, err})
		}
		_, _, err := c.check(last)
		if err == nil {
			t.Fatalf("no error, want %q", want)
		}
		contains(t, err.Error(), want)
	}
}

func TestJSONPayloadsHaveTheirSize(t *testing.T) {
	for size := minRecordSize; size < 400; size++ {
		if value := newPayloads(size, false, 1).make(0, 0).bytes; len(value) != size || !json.Valid(value) {
			t.Fatalf("size %d gave %s", size, value)
		}
	}
}
