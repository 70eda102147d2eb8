package compaction

import (
	"maps"
	"sort"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
)

// maxDeleteRetention keeps a delete horizon within what every client's clock type can subtract.
const maxDeleteRetention = 100 * 365 * 24 * time.Hour

// cleaner decides which records one pass of key compaction keeps. It must see a partition's batches in order.
type cleaner struct {
	nowMs, horizonMs int64
	lapseBelow       int64
	// survivors stands in for keys if those did not fit in memory.
	keys      *keyIndex
	survivors *merger

	// holding is the producers whose current transaction has kept a record, and so needs its marker.
	holding map[int64]bool
	// firstHorizonMs is the earliest delete horizon among the batches kept, or zero.
	firstHorizonMs int64
}

func newCleaner(p pass, keys *keyIndex, survivors *merger) *cleaner {
	return &cleaner{
		nowMs: p.nowMs, horizonMs: p.nowMs + min(p.deleteRetentionMs, maxDeleteRetention.Milliseconds()), lapseBelow: p.lapseBelow,
		keys: keys, survivors: survivors, holding: map[int64]bool{},
	}
}

// fork returns a cleaner that can go on from here without changing c.
func (c *cleaner) fork() *cleaner {
	forked := *c
	forked.holding = maps.Clone(c.holding)
	if c.survivors != nil {
		forked.survivors = c.survivors.fork()
	}
	return &forked
}

// isLast reports whether no later record has the key. Its answer is void once survivors has failed.
func (c *cleaner) isLast(r record.Record) bool {
	m := c.survivors
	if m == nil {
		return r.Offset >= c.keys.latest[c.keys.digest(r.Key)]
	}
	for m.more() && m.peek().offset < r.Offset {
		m.take()
	}
	return m.more() && m.peek().offset == r.Offset
}

// filter returns what stays of a batch: the batch itself, a thinner one, or nil.
func (c *cleaner) filter(b record.Batch, aborted abortedIndex) (record.Batch, error) {
	horizon, timed := b.DeleteHorizon()
	lapsed := timed && c.nowMs >= horizon && b.EndOffset() <= c.lapseBelow
	// As in Kafka, records without a key, from before the topic was compacted, go.
	keep := func(r record.Record) bool { return r.Key != nil && c.isLast(r) && (r.Value != nil || !lapsed) }
	switch {
	case b.Control() && c.holding[b.ProducerID()]:
		delete(c.holding, b.ProducerID())
		return b, nil
	case b.Control():
		keep = func(record.Record) bool { return !lapsed }
	case aborted.holds(b):
		return nil, nil
	}
	kept, err := b.Filter(keep, c.horizonMs)
	if c.survivors != nil && c.survivors.err != nil {
		return nil, c.survivors.err
	}
	if kept == nil {
		return nil, err
	}
	if kept.Transactional() && !kept.Control() {
		c.holding[kept.ProducerID()] = true
	}
	if horizon, timed := kept.DeleteHorizon(); timed && (c.firstHorizonMs == 0 || horizon < c.firstHorizonMs) {
		c.firstHorizonMs = horizon
	}
	return kept, nil
}

// abortedIndex holds each producer's aborted transactions in order.
type abortedIndex map[int64][]segment.AbortedTxn

func indexAborted(inOrder []segment.AbortedTxn) abortedIndex {
	index := abortedIndex{}
	for _, txn := range inOrder {
		index[txn.ProducerID] = append(index[txn.ProducerID], txn)
	}
	return index
}

func (x abortedIndex) holds(b record.Batch) bool {
	txns := x[b.ProducerID()]
	i := sort.Search(len(txns), func(i int) bool { return txns[i].Last >= b.BaseOffset() })
	return b.Transactional() && i < len(txns) && txns[i].First <= b.BaseOffset()
}
