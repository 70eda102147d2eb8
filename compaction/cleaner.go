package compaction

import (
	"hash/maphash"
	"maps"
	"sort"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
)

// maxDeleteRetention keeps a delete horizon within what every client's clock type can subtract.
const maxDeleteRetention = 100 * 365 * 24 * time.Hour

// keyDigest stands for a key, in 128 bits as in Kafka. Its seeds are random, so a collision cannot be arranged.
type keyDigest [2]uint64

// cleaner decides which records one pass of key compaction keeps. It must see a partition's batches in order.
type cleaner struct {
	nowMs, horizonMs int64
	lapseBelow       int64
	seeds            [2]maphash.Seed
	// latest holds the last offset of each key in the dirty part below mappedTo.
	latest   map[keyDigest]int64
	mappedTo int64

	// holding is the producers whose current transaction has kept a record, and so needs its marker.
	holding map[int64]bool
	// firstHorizonMs is the earliest delete horizon among the batches kept, or zero.
	firstHorizonMs int64
}

func newCleaner(p pass) *cleaner {
	return &cleaner{
		nowMs: p.nowMs, horizonMs: p.nowMs + min(p.deleteRetentionMs, maxDeleteRetention.Milliseconds()), lapseBelow: p.lapseBelow,
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, latest: map[keyDigest]int64{}, holding: map[int64]bool{},
	}
}

// fork returns a cleaner that can go on from here without changing c.
func (c *cleaner) fork() *cleaner {
	forked := *c
	forked.holding = maps.Clone(c.holding)
	return &forked
}

func (c *cleaner) digest(key []byte) keyDigest {
	return keyDigest{maphash.Bytes(c.seeds[0], key), maphash.Bytes(c.seeds[1], key)}
}

// learn maps a batch's keys from an offset on. At a key too many it sets mappedTo and returns errEnough.
func (c *cleaner) learn(b record.Batch, from int64, maxKeys int) error {
	full := false
	err := b.Walk(func(r record.Record) bool {
		if r.Offset < from || r.Key == nil {
			return true
		}
		key := c.digest(r.Key)
		if _, known := c.latest[key]; !known && len(c.latest) >= maxKeys {
			c.mappedTo, full = r.Offset, true
			return false
		}
		c.latest[key] = r.Offset
		return true
	})
	if full {
		return errEnough
	}
	return err
}

// filter returns what stays of a batch: the batch itself, a thinner one, or nil.
func (c *cleaner) filter(b record.Batch, aborted abortedIndex) (record.Batch, error) {
	horizon, timed := b.DeleteHorizon()
	lapsed := timed && c.nowMs >= horizon && b.EndOffset() <= c.lapseBelow
	newHorizon := c.horizonMs
	if b.EndOffset() > c.mappedTo {
		newHorizon, lapsed = record.NoHorizon, false
	}
	keep := func(r record.Record) bool {
		if r.Offset >= c.mappedTo {
			return true
		}
		// As in Kafka, records without a key, from before the topic was compacted, go.
		return r.Key != nil && r.Offset >= c.latest[c.digest(r.Key)] && (r.Value != nil || !lapsed)
	}
	switch {
	case b.Control() && c.holding[b.ProducerID()]:
		delete(c.holding, b.ProducerID())
		return b, nil
	case b.Control():
		keep = func(record.Record) bool { return !lapsed }
	case aborted.holds(b):
		return nil, nil
	}
	kept, err := b.Filter(keep, newHorizon)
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
