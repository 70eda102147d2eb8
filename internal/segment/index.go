package segment

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/internal/record"
)

// The sizes of an entry in each of Kafka's index files, which are big-endian arrays without a header.
const (
	offsetEntrySize = 8  // offset relative to the base 4, position 4
	timeEntrySize   = 12 // timestamp 8, offset relative to the base 4
	txnEntrySize    = 34 // version 2, producer id 8, first offset 8, last offset 8, last stable offset 8
)

// OffsetEntry says that the batch whose last offset is Offset starts at Position of the uncompressed log.
type OffsetEntry struct{ Offset, Position int64 }

// TimeEntry says that Timestamp is the greatest so far, and lies in the batch whose last offset is Offset.
type TimeEntry struct{ Timestamp, Offset int64 }

// AbortedTxn is an aborted transaction in one partition, from its first batch to its marker.
type AbortedTxn struct{ ProducerID, First, Last int64 }

// Indexer builds Kafka's offset and time indexes for a log, from its batches in order.
type Indexer struct {
	Offsets []byte
	Times   []byte

	base    int64
	size    int64
	midSpan bool
	latest  TimeEntry
	indexed int64 // the last timestamp that got an entry
}

// NewIndexer begins the indexes of a segment with that base offset.
func NewIndexer(base int64) *Indexer {
	return &Indexer{base: base, latest: TimeEntry{Timestamp: record.NoTimestamp}, indexed: record.NoTimestamp}
}

// Add notes the next batch by its header, whose base offset must be its true one.
func (x *Indexer) Add(b record.Batch) {
	last := b.EndOffset() - 1
	if !x.midSpan {
		x.Offsets = be.AppendUint32(be.AppendUint32(x.Offsets, uint32(last-x.base)), uint32(x.size))
		x.midSpan = true
	}
	if ms := b.MaxTimestamp(); ms > x.latest.Timestamp {
		x.latest = TimeEntry{ms, last}
	}
	x.size += int64(b.Size())
}

// Cut ends a span of batches. Each span has an offset entry, and a time entry if it holds a new greatest timestamp.
func (x *Indexer) Cut() {
	x.midSpan = false
	if x.latest.Timestamp != x.indexed {
		x.indexed = x.latest.Timestamp
		x.Times = be.AppendUint32(be.AppendUint64(x.Times, uint64(x.indexed)), uint32(x.latest.Offset-x.base))
	}
}

// EncodeTxnIndex returns Kafka's transaction index. aborted must hold every aborted transaction that
// overlaps the offsets it is for, which stop before end.
func EncodeTxnIndex(aborted []AbortedTxn, end int64) []byte {
	aborted = slices.SortedFunc(slices.Values(aborted), func(a, b AbortedTxn) int { return cmp.Compare(a.Last, b.Last) })
	index := make([]byte, len(aborted)*txnEntrySize)
	// Kafka stops reading at an entry whose stable offset is past its range, so no later entry may start below it.
	stable := end
	for i, txn := range slices.Backward(aborted) {
		entry := index[i*txnEntrySize+2:]
		for j, v := range []int64{txn.ProducerID, txn.First, txn.Last, min(stable, txn.Last+1)} {
			be.PutUint64(entry[8*j:], uint64(v))
		}
		stable = min(stable, txn.First)
	}
	return index
}

func parseIndex[T any](data []byte, size int, parse func([]byte) T) ([]T, error) {
	if len(data)%size != 0 {
		return nil, damaged("%d bytes are no whole number of index entries", len(data))
	}
	entries := make([]T, 0, len(data)/size)
	for entry := range slices.Chunk(data, size) {
		entries = append(entries, parse(entry))
	}
	return entries, nil
}

// ParseOffsetIndex reads the .index of a segment with that base offset.
func ParseOffsetIndex(data []byte, base int64) ([]OffsetEntry, error) {
	return parseIndex(data, offsetEntrySize, func(e []byte) OffsetEntry {
		return OffsetEntry{base + int64(be.Uint32(e)), int64(be.Uint32(e[4:]))}
	})
}

// ParseTimeIndex reads the .timeindex of a segment with that base offset.
func ParseTimeIndex(data []byte, base int64) ([]TimeEntry, error) {
	return parseIndex(data, timeEntrySize, func(e []byte) TimeEntry {
		return TimeEntry{int64(be.Uint64(e)), base + int64(be.Uint32(e[8:]))}
	})
}

// ParseTxnIndex reads a .txnindex.
func ParseTxnIndex(data []byte) ([]AbortedTxn, error) {
	return parseIndex(data, txnEntrySize, func(e []byte) AbortedTxn {
		return AbortedTxn{int64(be.Uint64(e[2:])), int64(be.Uint64(e[10:])), int64(be.Uint64(e[18:]))}
	})
}
