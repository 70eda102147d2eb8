package lag

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// These keep an open page from running up the bucket's bill.
	lookupsPerSecond, lookupBurst, lookupsAtOnce = 20, 1000, 4
	// One lookup makes up to lookupFetches of lookupBytes. A longer run of aborted records takes several.
	lookupBytes, lookupFetches = 16 << 10, 8
	// maxRemembered bounds each of the two generations of findings.
	maxRemembered = 50_000
)

type position struct {
	partition state.PartitionID
	offset    int64
}

// backlog is the offsets of a partition that a group has yet to read, up to the last stable one.
type backlog struct {
	position
	end int64
	// latestMs is the latest that its first record can be stamped, or -1.
	latestMs int64
}

func backlogOf(s *state.State, id state.PartitionID, committed int64) backlog {
	p := s.Partition(id)
	b := backlog{position{id, max(committed, p.Start)}, s.Visible(id), -1}
	for _, e := range p.ExtentsFrom(b.offset) {
		if e.Kind().Stored() {
			b.latestMs = e.MaxTimestamp
			break
		}
	}
	return b
}

// finding is a backlog's first committed record, or else how far there is none.
type finding struct {
	found    bool
	ms, next int64
}

// oldestRecords finds and remembers the first committed record of backlogs.
type oldestRecords struct {
	reader  *fetch.Reader
	limiter *rate.Limiter
	// work takes the lookups that the goroutines of serve are free for.
	work chan func(context.Context)

	mu           sync.Mutex
	newer, older map[position]finding
}

func newOldestRecords(reader *fetch.Reader) *oldestRecords {
	return &oldestRecords{reader: reader, limiter: rate.NewLimiter(lookupsPerSecond, lookupBurst), work: make(chan func(context.Context)), newer: map[position]finding{}}
}

func (o *oldestRecords) serve(ctx context.Context) {
	for {
		select {
		case job := <-o.work:
			job(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (o *oldestRecords) finding(at position) finding {
	o.mu.Lock()
	defer o.mu.Unlock()
	if f, ok := o.newer[at]; ok {
		return f
	}
	return o.older[at]
}

// known returns the first record's timestamp, or -1 if there is none. Unless that is exact, the record is no later.
func (o *oldestRecords) known(b backlog) (ms int64, exact bool) {
	switch f := o.finding(b.position); {
	case f.found:
		return f.ms, true
	case max(f.next, b.offset) >= b.end:
		return -1, true
	case f.next > b.offset:
		return -1, false // its first extent is no guide
	}
	return b.latestMs, false
}

// lookUp returns when it is through, or the budget is spent, or ctx ends.
func (o *oldestRecords) lookUp(ctx context.Context, backlogs []backlog) {
	done, begun := make(chan struct{}, len(backlogs)), 0
	for ; begun < len(backlogs) && o.limiter.Allow(); begun++ {
		b := backlogs[begun]
		select {
		case o.work <- func(ctx context.Context) { o.read(ctx, b); done <- struct{}{} }:
		case <-ctx.Done():
			return
		}
	}
	for range begun {
		select {
		case <-done:
		case <-ctx.Done():
			return
		}
	}
}

func (o *oldestRecords) read(ctx context.Context, b backlog) {
	f := o.finding(b.position)
	f.next = max(f.next, b.offset)
	for i := 0; i < lookupFetches && !f.found && f.next < b.end; i++ {
		walked, err := o.reader.Walk(ctx, b.partition, f.next, b.end, lookupBytes<<i, func(r record.Record, aborted bool) bool {
			f.found, f.ms = !aborted, r.Timestamp
			return aborted
		})
		if err != nil {
			return
		}
		f.next = walked.Next
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.newer) >= maxRemembered {
		o.newer, o.older = map[position]finding{}, o.newer
	}
	o.newer[b.position] = f
}
