package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/parallel"
	"github.com/millrace/millrace/internal/wait"
)

// catchUpWait is how long Verify gives a running copier to bring what the source had when it began.
const catchUpWait = 5 * time.Second

// Verified is what comparing one topic showed.
type Verified struct {
	Topic string `json:"topic"`
	// Records are the same on both sides.
	Records int64 `json:"records"`
	// Problem is the first difference, or why the topic could not be compared. It is empty if all is well.
	Problem string `json:"problem"`
}

// Verify compares the committed records that the source had when it began with those here. watch is given a function
// that tells how many of all offsets are done.
func (m *Migration) Verify(ctx context.Context, watch func(func() (done, all int64))) ([]Verified, error) {
	topics, err := m.steadySurvey(ctx)
	first := map[[16]byte]*topic{}
	for _, t := range topics {
		first[t.id] = t
	}
	for began := time.Now(); err == nil && time.Since(began) < catchUpWait &&
		slices.ContainsFunc(topics, func(t *topic) bool { return t.stage == Copying && t.fault() == nil && t.behind(first[t.id]) != nil }); {
		wait.For(ctx, retryPause)
		topics, err = m.steadySurvey(ctx)
	}
	if err != nil {
		return nil, err
	}
	type job struct {
		topic, index int
		equal        int64
		err          error
	}
	var jobs []job
	var done atomic.Int64
	var all int64
	results, errs := make([]Verified, len(topics)), make([]error, len(topics))
	for i, t := range topics {
		if errs[i] = t.fault(); errs[i] == nil && t.stage == New {
			errs[i] = errors.New("it has not been copied")
		}
		if errs[i] == nil {
			errs[i] = cmp.Or(t.source.fault(), t.here.fault())
		}
		for index := 0; errs[i] == nil && index < min(len(t.source.logs), len(t.here.logs)); index++ {
			source, here := t.logs(index)
			jobs, all = append(jobs, job{topic: i, index: index}), all+max(0, min(source.stable, here.end)-source.start)
		}
	}
	watch(func() (int64, int64) { return done.Load(), all })
	parallel.Each(len(jobs), atOnce, func(_, i int) {
		j := &jobs[i]
		j.equal, j.err = m.verifyPartition(ctx, topics[j.topic], j.index, &done)
	})
	for _, j := range jobs {
		results[j.topic].Records, errs[j.topic] = results[j.topic].Records+j.equal, cmp.Or(errs[j.topic], inPartition(j.index, j.err))
	}
	for i, t := range topics {
		if errs[i] == nil {
			errs[i] = t.behind(first[t.id])
		}
		results[i].Topic, results[i].Problem = t.name, textOf(errs[i])
	}
	return results, ctx.Err()
}

// behind says what the copy lacks of the source as an earlier survey found it, if that did.
func (t *topic) behind(earlier *topic) error {
	for index, source := range cmp.Or(earlier, t).source.logs {
		if index >= len(t.here.logs) {
			return fmt.Errorf("partition %d is not here", index)
		}
		switch here := t.here.logs[index]; {
		case here.end < source.stable:
			return fmt.Errorf("partition %d ends at %d here, and at %d on the source", index, here.end, source.stable)
		case here.start < source.start && t.stage != Finished:
			return fmt.Errorf("partition %d starts at %d here, and at %d on the source", index, here.start, source.start)
		}
	}
	return nil
}

// verifyPartition allows for a finished topic's own retention, key compaction and newer records.
func (m *Migration) verifyPartition(ctx context.Context, t *topic, index int, done *atomic.Int64) (equal int64, err error) {
	source, here := t.logs(index)
	from, until, counted := source.start, min(source.stable, here.end), source.start
	if t.stage == Finished {
		from = max(from, here.start)
	}
	c := comparison{
		source:         m.newReader(m.source, t, t.source, index, from, until, m.fetchLimit()/2+1),
		here:           m.newReader(m.here, t, t.here, index, max(from, here.start), until, fetchBytes/2),
		sourceCompacts: t.compacted(), hereCompacts: t.compacted() && t.stage == Finished, outdated: map[[16]byte]int64{},
		step: func(offset int64) {
			done.Add(offset - counted)
			counted = offset
		},
	}
	if err = c.run(ctx); err == nil {
		err = c.accountForOutdated(ctx)
	}
	c.step(max(until, counted))
	return c.equal, err
}
