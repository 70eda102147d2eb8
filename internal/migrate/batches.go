package migrate

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/record"
)

const (
	// Batches, and the messages of older formats, begin with an offset and a length, and have their magic at one place.
	framingBytes, magicAt = 12, 16
	// rebuiltBatchBytes is where messages of the older formats are cut into another batch.
	rebuiltBatchBytes = 512 << 10
	// maxGapBatches bounds what one gap may take, at 2³¹ offsets a batch.
	maxGapBatches = 1 << 12
)

// run gathers what a read_committed fetch gave into batches that take every offset from where it began. Markers and aborted
// records are left out, and the batch before them reaches over their offsets, so no transaction comes along.
type run struct {
	batches []byte
	// last is where the last batch lies in batches, and end is the offset up to which it is to reach.
	last int
	end  int64
}

// convert returns the batches to store for a partition that was fetched from an offset, and the offset after them.
func convert(fetched *kmsg.FetchResponseTopicPartition, from int64) (batches []byte, end int64, err error) {
	r := run{batches: make([]byte, 0, len(fetched.RecordBatches)+record.HeaderSize), end: from}
	aborted := slices.Clone(fetched.AbortedTransactions)
	slices.SortFunc(aborted, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	aborting := map[int64]bool{}
	for rest := fetched.RecordBatches; err == nil && sizeOfFirst(rest) > 0; {
		if size := sizeOfOld(rest); size > 0 {
			err, rest = r.addOld(rest[:size]), rest[size:]
			continue
		}
		var b record.Batch
		if b, rest, err = record.Next(rest); err == nil {
			err = b.CheckCRC() // it is about to get another
		}
		if err != nil {
			break
		}
		for ; len(aborted) > 0 && aborted[0].FirstOffset < b.EndOffset(); aborted = aborted[1:] {
			aborting[aborted[0].ProducerID] = true
		}
		if b.Control() {
			if commits, err := b.Commits(); err == nil && !commits {
				delete(aborting, b.ProducerID())
			}
		}
		if b.Control() || b.Count() == 0 || b.Transactional() && aborting[b.ProducerID()] {
			err = r.skipTo(b.EndOffset())
		} else {
			err = r.add(b)
		}
	}
	if err != nil {
		return nil, from, refusef("the source's batch at offset %d cannot be copied: %w", r.end, err)
	}
	r.close()
	return r.batches, r.end, nil
}

// gap returns the batches that stand for offsets without records.
func gap(from, to int64) ([]byte, error) {
	r := run{end: from}
	err := r.skipTo(to)
	r.close()
	return r.batches, err
}

// sizeOfFirst is zero unless the first batch or message is whole. A broker may cut the last one short.
func sizeOfFirst(data []byte) int {
	if len(data) <= magicAt {
		return 0
	}
	if size := max(framingBytes+int64(binary.BigEndian.Uint32(data[framingBytes-4:])), magicAt+1); size <= int64(len(data)) {
		return int(size)
	}
	return 0
}

// sizeOfOld returns how many leading bytes are whole messages of the formats before Kafka 0.11.
func sizeOfOld(data []byte) (size int) {
	for sizeOfFirst(data[size:]) > 0 && data[size+magicAt] < 2 {
		size += sizeOfFirst(data[size:])
	}
	return size
}

func (r *run) add(b record.Batch) (err error) {
	switch {
	case b.EndOffset() <= r.end:
		return nil
	case b.BaseOffset() < r.end: // the log start cuts through it
		if b, err = b.From(r.end); err == nil && b.Count() == 0 {
			return r.skipTo(b.EndOffset())
		}
	default:
		err = r.skipTo(b.BaseOffset())
	}
	if err == nil {
		r.append(b)
	}
	return err
}

func (r *run) append(b record.Batch) {
	r.close()
	r.last, r.batches, r.end = len(r.batches), append(r.batches, b...), b.EndOffset()
}

func (r *run) close() {
	if len(r.batches) > 0 {
		record.Batch(r.batches[r.last:]).Disown(r.end)
	}
}

// skipTo has the last batch reach up to an offset, and adds empty ones if there is none or it cannot reach that far.
func (r *run) skipTo(offset int64) error {
	if offset > r.end && (offset-r.end)/record.MaxSpan > maxGapBatches {
		return refusef("no record lies between offsets %d and %d, which is too long a gap", r.end, offset)
	}
	for r.end < offset {
		if len(r.batches) > 0 && offset-record.Batch(r.batches[r.last:]).BaseOffset() <= record.MaxSpan {
			r.end = offset
		} else {
			r.append(record.Empty(r.end, r.end+min(offset-r.end, record.MaxSpan)))
		}
	}
	return nil
}

// addOld builds batches of older messages, since Millrace stores only today's format.
func (r *run) addOld(messages []byte) error {
	decoded, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: r.end}, &kmsg.FetchResponseTopicPartition{RecordBatches: messages}, decompressor, nil)
	if decoded.Err != nil {
		return decoded.Err
	}
	for rest := decoded.Records; len(rest) > 0; {
		first, size, appendTime := rest[0], 0, rest[0].Attrs.TimestampType() == 1
		var records []record.Record
		for ; len(rest) > 0 && size < rebuiltBatchBytes && rest[0].Attrs == first.Attrs && rest[0].Offset-first.Offset < record.MaxSpan &&
			(!appendTime || rest[0].Timestamp.Equal(first.Timestamp)); rest = rest[1:] {
			records = append(records, record.Record{Offset: rest[0].Offset, Timestamp: timestampOf(rest[0]), Key: rest[0].Key, Value: rest[0].Value})
			size += len(rest[0].Key) + len(rest[0].Value) + framingBytes
		}
		b, err := record.BuildAt(record.Codec(first.Attrs.CompressionType()), appendTime, records...)
		if err == nil {
			err = r.add(b)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var decompressor = kgo.DefaultDecompressor()

func timestampOf(r *kgo.Record) int64 {
	if r.Attrs.TimestampType() < 0 {
		return record.NoTimestamp
	}
	return r.Timestamp.UnixMilli()
}
