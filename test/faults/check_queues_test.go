package faults

import (
	"slices"
	"testing"
	"time"
)

func TestTheCheckerFindsWhatAShareGroupCanGetWrong(t *testing.T) {
	const ms = time.Millisecond
	r := Record{Partition: Partition{"jobs", 0}, ID: "a", Sum: 1}
	given := func(count int32, at time.Duration, verdict Verdict, outcome Outcome) Delivery {
		return Delivery{Record: r, Count: count, Fetch: Span{at, at + ms}, Ack: Span{at + 10*ms, at + 11*ms}, Verdict: verdict, Outcome: outcome}
	}
	letter := Letter{Partition: r.Partition}
	for name, test := range map[string]struct {
		History
		want []Kind
	}{
		"released, then accepted": {History{Deliveries: []Delivery{given(1, 0, Release, Done), given(2, 20*ms, Accept, Done)}}, nil},
		"rejected":                {History{Deliveries: []Delivery{given(1, 0, Reject, Done)}, Letters: []Letter{letter}}, nil},
		"again after a loss":      {History{Deliveries: []Delivery{given(1, 0, Accept, Done), given(1, 90*ms, Accept, Done)}, Losses: []Span{{50 * ms, 60 * ms}}}, nil},
		"only released":           {History{Deliveries: []Delivery{given(1, 0, Release, Done)}}, []Kind{Unsettled}},
		"again":                   {History{Deliveries: []Delivery{given(1, 0, Accept, Done), given(2, 20*ms, 0, "")}}, []Kind{Redelivered}},
		"during a lock":           {History{Deliveries: []Delivery{given(1, 0, Release, Done), given(2, 2*ms, Accept, Done)}}, []Kind{HeldByTwo}},
		"one delivery twice":      {History{Deliveries: []Delivery{given(1, 0, 0, ""), given(1, 0, Accept, Unknown)}}, []Kind{HeldByTwo}},
		"a lock cut short":        {History{Deliveries: []Delivery{given(1, 0, Accept, Failed)}, Letters: []Letter{letter}}, []Kind{HeldByTwo}},
		"two letters":             {History{Letters: []Letter{letter, letter}}, []Kind{WrongLetter}},
		"accepted and dead":       {History{Deliveries: []Delivery{given(1, 0, Accept, Done)}, Letters: []Letter{letter}}, []Kind{WrongLetter}},
	} {
		test.Final, test.Queued = []Record{r}, map[string]bool{"jobs": true}
		c := &checker{History: &test.History}
		c.checkQueues()
		var got []Kind
		for _, v := range c.violations {
			got = append(got, v.Kind)
		}
		if !slices.Equal(slices.Compact(got), test.want) {
			t.Errorf("%s: got %v", name, c.violations)
		}
	}
}
