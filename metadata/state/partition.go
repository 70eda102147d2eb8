package state

import (
	"slices"
	"sort"
)

// Partition is one ordered log.
type Partition struct {
	// Start is the log start offset, and End the offset that the next record gets.
	Start, End int64
	// Trims holds the rises of Start that can still be undone, oldest first.
	Trims []Trim
	// Extents say where the offsets from Floor to End lie, in order. The first may begin below that.
	Extents []Extent
	// Aborted lists aborted transactions in the order of their markers. Those whose markers have been
	// sealed are gone from here: a segment's own index holds all that overlap it.
	Aborted []AbortedTransaction
	// Epochs holds where each leader epoch above 0 began.
	Epochs []EpochStart
	// Producers holds the idempotent producers that wrote here, by id.
	Producers map[int64]*ProducerLog
	// Unstable holds the first offset of each open transaction that wrote here, by producer id.
	Unstable map[int64]int64
	// Clean is how far key compaction has come.
	Clean CleanPoint
	// Tabled is the first offset that the topic's table lacks, if it has one.
	Tabled int64
	// gapsBelow is the offset after the last that a marker, a gap or a copy may have left without a record. It is kept from format 2.
	gapsBelow int64

	// Derived.
	changeLinks
	bytes, unsealedBytes, storedBytes int64
}

// AbortedTransaction is a range of offsets in which read_committed consumers drop a producer's records.
type AbortedTransaction struct {
	ProducerID int64
	// First is the offset of its first record here, and Last that of its marker.
	First, Last int64
	// Stable is the last stable offset just after it ended. No later one has a lower First.
	Stable int64
}

// EpochStart is the first offset of a leader epoch.
type EpochStart struct {
	Epoch int32
	Start int64
}

func codePartition(c *codec, p *Partition) {
	num(c, &p.Start)
	num(c, &p.End)
	var previous Extent
	list(c, &p.Extents, func(c *codec, e *Extent) {
		codeExtent(c, e, previous)
		previous = *e
	})
	list(c, &p.Aborted, func(c *codec, a *AbortedTransaction) {
		num(c, &a.ProducerID)
		num(c, &a.First)
		delta(c, &a.Last, a.First)
		delta(c, &a.Stable, a.Last)
	})
	list(c, &p.Epochs, func(c *codec, e *EpochStart) {
		num(c, &e.Epoch)
		num(c, &e.Start)
	})
	table(c, &p.Producers, num, pointed(codeProducerLog))
	table(c, &p.Unstable, num, num)
	if codeCleanPoint(c, &p.Clean); !c.first {
		list(c, &p.Trims, codeTrim)
		num(c, &p.gapsBelow)
		num(c, &p.Tabled)
	}
}

// Stable is the last stable offset: no transaction is open below it.
func (p *Partition) Stable() int64 { return max(p.Settled(), p.Start) }

// Settled is Stable for all that is stored. It lies below Start if DeleteRecords has cut into an open transaction.
func (p *Partition) Settled() int64 {
	settled := p.End
	for _, first := range p.Unstable {
		settled = min(settled, first)
	}
	return max(settled, p.Floor())
}

// ExtentsFrom returns the extent that holds offset, or else the next, and all after it.
func (p *Partition) ExtentsFrom(offset int64) []Extent {
	return p.Extents[sort.Search(len(p.Extents), func(i int) bool { return p.Extents[i].End > offset }):]
}

// AbortedIn returns a copy of the aborted transactions that overlap the offsets from base up to end.
func (p *Partition) AbortedIn(base, end int64) []AbortedTransaction {
	var found []AbortedTransaction
	for _, a := range p.Aborted[p.abortedBelow(base):] {
		if a.First < end {
			found = append(found, a)
		}
		if a.Stable >= end {
			break
		}
	}
	return found
}

// abortedBelow counts the aborted transactions whose markers lie below offset.
func (p *Partition) abortedBelow(offset int64) int {
	return sort.Search(len(p.Aborted), func(i int) bool { return p.Aborted[i].Last >= offset })
}

// splice replaces the extents from one index up to another. Extents are most of the state, so little room is left spare.
func (p *Partition) splice(from, to int, with ...Extent) {
	n := len(p.Extents) - (to - from) + len(with)
	if n <= cap(p.Extents) && cap(p.Extents) <= n+n/3+8 {
		p.Extents = slices.Replace(p.Extents, from, to, with...)
		return
	}
	p.Extents = append(append(append(make([]Extent, 0, n+n/6+min(n/2, 3)), p.Extents[:from]...), with...), p.Extents[to:]...)
}

// LeaderEpoch is the epoch that clients see. It changes only on recovery.
func (s *State) LeaderEpoch() int32 { return int32(s.Incarnation) - 1 }

// EpochAt returns the leader epoch in which an offset was written, given a partition's Epochs.
func EpochAt(epochs []EpochStart, offset int64) int32 {
	for _, e := range slices.Backward(epochs) {
		if e.Start <= offset {
			return e.Epoch
		}
	}
	return 0
}

// EndOfEpoch returns the offset after the last one written in or before this leader epoch.
func (p *Partition) EndOfEpoch(epoch int32) int64 {
	for _, e := range p.Epochs {
		if e.Epoch > epoch {
			return e.Start
		}
	}
	return p.End
}

// DeleteRecords raises a partition's log start offset to Before, or to its end if Before is -1.
// It answers with the new start.
type DeleteRecords struct {
	answers[int64]
	Partition PartitionID
	Before    int64
}

func (*DeleteRecords) kind() commandKind { return kindDeleteRecords }

func (d *DeleteRecords) code(c *codec) {
	codePartitionID(c, &d.Partition)
	num(c, &d.Before)
}

func (d *DeleteRecords) apply(s *State) Result {
	p := s.change(d.Partition)
	switch {
	case p == nil:
		return refuse(UnknownPartition)
	case d.Before == -1:
		s.raiseStart(p, p.End)
	case d.Before < 0 || d.Before > p.End:
		return refuse(OffsetOutOfRange)
	default:
		s.raiseStart(p, d.Before)
	}
	return d.answer(p.Start)
}
