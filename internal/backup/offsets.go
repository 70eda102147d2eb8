package backup

import (
	"math"
	"slices"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// The last flushes' commits are in no object, so the offsets that clients were told must be worked out.
// Where only one outcome was possible, the records keep them. Otherwise they go past every offset that may
// have been given out, so that none is given to a second record and no consumer resumes beyond them.

const (
	// unknownRecords is more than a flush can hold, for one whose directory cannot be read.
	unknownRecords = 1 << 25
	// unknownMarkers stands for the ends of transactions that format 1 may leave no trace of.
	unknownMarkers = 1024
)

// leftovers is what the last flushes hold for one partition.
type leftovers struct {
	// batches is in the likely order of their commits.
	batches []foundBatch
	copied  []foundRun
	// unreadable counts records in damaged chunks.
	unreadable int64
}

// witness says what recovery can be sure of.
type witness struct {
	s *state.State
	// open counts each partition's open transactions, whose markers may have come at any time.
	open map[state.PartitionID]int64
	// irregular holds the sessions whose flushes may not have been committed whole and in order.
	irregular map[uint64]bool
	// blind counts flushes that may have held anything.
	blind int64
	// traceless is set if a transaction may have ended in a partition without the bucket's knowing that it was there.
	traceless bool
}

func newWitness(s *state.State, flushes []*flush) *witness {
	w := &witness{s: s, open: map[state.PartitionID]int64{}, irregular: map[uint64]bool{}, traceless: s.Format < format.V2 && len(s.Transactions) > 0}
	for _, t := range s.OpenTransactions() {
		for id := range t.Open.Partitions {
			w.open[id]++
		}
	}
	first := map[uint64]uint64{}
	for _, f := range slices.Backward(flushes) {
		if f.from == nil || !f.from.Doubt {
			first[f.id.Session] = f.id.Counter
		}
	}
	for _, f := range flushes {
		if earliest, any := first[f.id.Session]; f.from == nil || f.from.Doubt && any && earliest < f.id.Counter {
			w.irregular[f.id.Session] = true
		}
		if f.damage != nil && f.topics == nil {
			w.blind++
		}
	}
	return w
}

// seesAll reports whether the leftovers hold every batch that the partition can have taken, and it can have taken none out of sequence.
func (w *witness) seesAll(id state.PartitionID, left leftovers) bool {
	return w.blind == 0 && left.unreadable == 0 && w.s.Quick[id.Topic] == 0 && !w.s.MaySkip(id.Topic)
}

// provable reports whether every one of the batches that was given offsets got the next after those before it.
// Retries have been dropped from them.
func (w *witness) provable(id state.PartitionID, left leftovers, batches []foundBatch) bool {
	if w.blind > 0 || left.unreadable > 0 || w.s.Quick[id.Topic] != 0 || slices.ContainsFunc(left.batches, foundBatch.isDeadLetters) {
		return false
	}
	if len(batches) == 0 {
		return true
	}
	if w.open[id] > 0 || w.traceless || slices.ContainsFunc(batches, func(b foundBatch) bool { return b.Transaction != 0 }) {
		return false
	}
	first := batches[0]
	oneProducer := first.Producer.ID >= 0 && !slices.ContainsFunc(batches, func(b foundBatch) bool { return b.Producer != first.Producer })
	oneSession := !w.irregular[first.at.Object.Session] &&
		!slices.ContainsFunc(left.batches, func(b foundBatch) bool { return b.at.Object.Session != first.at.Object.Session })
	p := w.s.Partition(id)
	// A partition takes any first sequence from a producer that it does not know, unless it is empty.
	forced := oneProducer && (p.Producers[first.Producer.ID] != nil || p.End == 0)
	return len(batches) == 1 || forced && inSequence(inProducerOrder(batches)) || oneSession && inSequence(batches)
}

// inSequence reports whether their partition would take every batch, in this order.
func inSequence(batches []foundBatch) bool {
	last := map[int64]foundBatch{}
	for _, b := range batches {
		if b.Producer.ID < 0 {
			continue
		}
		before, again := last[b.Producer.ID]
		if !again && b.ahead != 0 || again && (b.Producer != before.Producer || b.Sequence != (before.Sequence+before.Records)&math.MaxInt32) {
			return false
		}
		last[b.Producer.ID] = b
	}
	return true
}

// givenOut is the most offsets that the partition can have given out past its known end.
func (w *witness) givenOut(id state.PartitionID, left leftovers) int64 {
	// Each transactional batch may have had a marker to itself, and an unreadable record may be such a batch.
	most := w.open[id] + w.blind*unknownRecords + 2*left.unreadable
	if w.traceless {
		most += unknownMarkers
	}
	if w.s.Quick[id.Topic] != 0 {
		most += 2 * state.MaxRestingRecords
	}
	for _, b := range left.batches {
		most += int64(b.Records) + int64(min(b.Transaction, 1))
	}
	return most
}
