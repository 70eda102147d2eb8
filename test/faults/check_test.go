package faults

import (
	"slices"
	"testing"
	"time"
)

func at(topic string, offset int64, id string) Record {
	return Record{Partition: Partition{Topic: topic}, Offset: offset, ID: id, Key: id[:1], Sum: 1}
}

func tombstone(offset int64, id string) Record {
	r := at("keyed", offset, id)
	r.Sum = 0
	return r
}

// sound holds each thing that looks wrong and is not.
func sound() *History {
	h := &History{
		Transactions: map[string]Outcome{"committed": Done, "aborted": Failed, "landed": Unknown, "vanished": Unknown},
		Compacted:    map[string]bool{"keyed": true}, Starts: map[string]int64{"trimmed/0": 1},
		Pipelines: map[string]string{"out": "in"}, Subscriptions: map[string][]string{"group": {"in"}},
		Recoveries: map[string]time.Duration{"producer": RecoveryLimit},
	}
	add := func(r Record, transaction string, outcome Outcome, stays bool) {
		h.Sends = append(h.Sends, Send{Record: r, Span: Span{1, 2}, Producer: "p", Transaction: transaction, Outcome: outcome})
		if stays {
			h.Final = append(h.Final, r)
		}
	}
	add(at("in", 0, "a"), "", Done, true)
	add(at("in", 1, "b"), "", Unknown, true)
	add(at("in", 2, "c"), "", Done, true)
	add(at("in", -1, "refused"), "", Failed, false)
	add(at("in", -1, "unheard"), "", Unknown, false)
	add(at("log", 0, "c1"), "committed", Done, true)
	add(at("log", 1, "c2"), "committed", Done, true)
	add(at("log", 3, "a1"), "aborted", Done, false)
	add(at("log", 5, "l1"), "landed", Done, true)
	add(at("log", 6, "l2"), "landed", Done, true)
	add(at("log", 8, "v1"), "vanished", Done, false)
	add(at("keyed", 0, "k1"), "", Done, false)
	add(at("keyed", 1, "d1"), "", Done, false)
	add(at("keyed", 2, "k2"), "", Done, true)
	add(tombstone(3, "d2"), "", Done, false)
	add(tombstone(4, "k3"), "aborted", Done, false)
	add(at("keyed", 5, "e1"), "", Done, false)
	add(tombstone(-1, "e2"), "", Unknown, false)
	add(at("trimmed", 0, "t1"), "", Done, false)
	add(at("trimmed", 1, "t2"), "", Done, true)
	add(at("moved", 0, "m1"), "", Done, false)
	add(at("moved", 4, "m2"), "", Done, true)
	add(at("moved", -1, "m3"), "", Failed, false)
	h.Sends[len(h.Sends)-1].Span, h.Losses, h.Gaps = Span{time.Minute, time.Minute}, []Span{{time.Minute + 1, time.Hour}}, []Gap{{Partition{Topic: "moved"}, 0, 3, 6}}
	h.Final = append(slices.Insert(h.Final, len(h.Final)-1, at("moved", 3, "m1")), at("moved", 5, "m3"))
	for _, r := range []Record{at("quick", 0, "q1"), at("quick", 1, "q2"), at("quick", 2, "q3")} {
		add(r, map[bool]string{true: "undone"}[r.Offset < 2], Done, false)
		h.Sends[len(h.Sends)-1].Span = Span{time.Minute, time.Minute}
	}
	h.Transactions["undone"], h.Undone, h.Gaps = Done, []Undone{{Partition{Topic: "quick"}, 0, 9}}, append(h.Gaps, Gap{Partition{Topic: "quick"}, 1, 9, 20})
	h.Final = append(h.Final, at("out", 2, "a"), at("out", 3, "b"), at("out", 4, "c"))
	h.Reads = []Read{
		{at("in", 0, "a"), "group", 1, true}, {at("in", 1, "b"), "group", 1, true},
		{at("in", 1, "b"), "group", 2, true}, {at("in", 2, "c"), "group", 2, true},
		{at("log", 3, "a1"), "dirty", 1, false}, {at("out", 0, "a"), "dirty", 1, false}, {at("keyed", 0, "k1"), "dirty", 1, false},
		{tombstone(6, "e2"), "dirty", 2, false},
	}
	in := Partition{Topic: "in"}
	h.Sightings = []Sighting{
		{Span: Span{1, 9}, Of: EndOffset, Partition: in, Offset: 0},
		{Span: Span{3, 4}, Of: EndOffset, Partition: in, Offset: 3},
		{Span: Span{1, 2}, Of: "group", Partition: in, Offset: 1, Written: true, Stray: true},
		{Span: Span{3, 4}, Of: "group", Partition: in, Offset: 3, Written: true},
		{Span: Span{5, 6}, Of: "group", Partition: in, Offset: 1},
		{Span: Span{2 * time.Hour, 2 * time.Hour}, Of: "group", Partition: in, Offset: 0, InEtcdAlone: true},
	}
	return h
}

func TestSoundHistoryPasses(t *testing.T) {
	if violations := Check(sound()); len(violations) > 0 {
		t.Fatal(violations)
	}
}

func TestEachViolationIsFound(t *testing.T) {
	type change func(*History)
	drop := func(topic, id string) change {
		return func(h *History) {
			h.Final = slices.DeleteFunc(h.Final, func(r Record) bool { return r.identity() == identity{topic, id} })
		}
	}
	keep := func(r Record) change { return func(h *History) { h.Final = append(h.Final, r) } }
	read := func(records ...Record) change {
		return func(h *History) {
			for _, r := range records {
				h.Reads = append(h.Reads, Read{r, "consumer", 1, true})
			}
		}
	}
	sight := func(of string, offset int64) change {
		return func(h *History) {
			h.Sightings = append(h.Sightings, Sighting{Span: Span{7, 8}, Of: of, Partition: Partition{Topic: "in"}, Offset: offset})
		}
	}
	for name, test := range map[string]struct {
		want   Kind
		change change
	}{
		"acknowledged and gone":         {Lost, drop("trimmed", "t2")},
		"read and gone":                 {Lost, drop("in", "b")},
		"a key's last value is gone":    {Lost, drop("keyed", "k2")},
		"a retry is stored again":       {Doubled, keep(at("in", 3, "c"))},
		"a later send comes first":      {Reordered, func(h *History) { h.Sends[0], h.Sends[2] = h.Sends[2], h.Sends[0] }},
		"moved without a gap":           {Doubled, func(h *History) { h.Gaps = nil }},
		"moved out of order":            {Reordered, func(h *History) { drop("moved", "m1")(h); keep(at("moved", 6, "m1"))(h) }},
		"a gap's offset is used again":  {Conflict, keep(at("moved", 1, "m4"))},
		"a recovery sets an end back":   {Backwards, func(h *History) { h.Sightings[len(h.Sightings)-1].InEtcdAlone = false }},
		"lost though not quick then":    {Lost, func(h *History) { h.Slow = map[string][]Span{"quick": {{0, time.Hour}}} }},
		"lost long before etcd was":     {Lost, func(h *History) { h.Sends[len(h.Sends)-1].Span = Span{1, 2} }},
		"half of a quick commit":        {Torn, keep(at("quick", 0, "q1"))},
		"a mixed commit is undone":      {Torn, func(h *History) { h.Sends[10].Transaction = "undone" }},
		"readers disagree":              {Conflict, read(at("in", 0, "unheard"))},
		"never sent":                    {Phantom, read(at("in", 9, "stranger"))},
		"a changed value":               {Phantom, func(h *History) { h.Final[1].Sum++ }},
		"aborted and read":              {AbortedRead, read(at("log", 3, "a1"))},
		"half of a commit":              {Torn, drop("log", "c2")},
		"half of an unanswered commit":  {Torn, drop("log", "l1")},
		"a tombstone goes first":        {Revived, func(h *History) { h.Final = slices.Insert(h.Final, 0, at("keyed", 1, "d1")) }},
		"a consumer jumps":              {Skipped, read(at("in", 0, "a"), at("in", 2, "c"))},
		"a group misses one":            {Skipped, func(h *History) { h.Reads = h.Reads[1:] }},
		"a consumer goes back":          {Backwards, read(at("in", 1, "b"), at("in", 0, "a"))},
		"a commit falls":                {Backwards, sight("group", 2)},
		"the end is before an ack":      {Backwards, func(h *History) { h.Sightings[1].Offset = 2 }},
		"refused and stored":            {FailedWrite, keep(at("in", 3, "refused"))},
		"an input has no output":        {NotOnce, drop("out", "b")},
		"an input has two":              {NotOnce, keep(at("out", 5, "b"))},
		"a client does not get back up": {Stuck, func(h *History) { h.Recoveries["producer"]++ }},
	} {
		h := sound()
		test.change(h)
		if found := Check(h); !slices.ContainsFunc(found, func(v Violation) bool { return v.Kind == test.want }) {
			t.Errorf("%s: want %q, got %v", name, test.want, found)
		}
	}
}
