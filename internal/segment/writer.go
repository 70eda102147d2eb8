package segment

import (
	"context"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/objectstore"
)

const (
	// FrameBytes is where a sealed log is cut into another frame: the least that a reader inflates to
	// find a record. Only a single larger batch exceeds it.
	FrameBytes = 1 << 20

	// MaxSegmentBytes and MaxSegmentSpan are what the 32-bit fields of Kafka's indexes can address.
	MaxSegmentBytes = math.MaxInt32
	MaxSegmentSpan  = math.MaxInt32
)

// Writer streams one sealed segment to a bucket. It holds one frame and one part of the upload in memory.
type Writer struct {
	ctx     context.Context
	bucket  objectstore.Bucket
	log     *objectstore.Writer
	index   *Indexer
	trailer trailer
	span    span
}

// NewWriter begins a segment. Call Abort when done, whether or not Close succeeded.
func NewWriter(ctx context.Context, bucket objectstore.Bucket, l Location) *Writer {
	return &Writer{
		ctx: ctx, bucket: bucket, log: objectstore.NewWriter(ctx, bucket, l.Name(LogFile)), index: NewIndexer(l.Base),
		trailer: trailer{Summary: Summary{Location: l, End: l.Base, MaxTimestamp: record.NoTimestamp}},
	}
}

// Bytes returns the size of the batches appended so far.
func (w *Writer) Bytes() int64 { return w.trailer.Bytes }

// Work returns the bytes that were compressed or copied since the last call, for a caller that paces itself.
func (w *Writer) Work() (bytes int) {
	bytes, w.span.work = w.span.work, 0
	return bytes
}

// Append adds a copy of a batch, with its offset and leader epoch patched in. Offsets must rise, and may leave gaps.
func (w *Writer) Append(p Numbered, leaderEpoch int32) error {
	return w.AppendPacked(Packed{Numbered: p}, leaderEpoch)
}

// AppendPacked is Append for a batch that may have a frame, which it keeps. Frames exist from format 2.
func (w *Writer) AppendPacked(p Packed, leaderEpoch int32) error {
	t, size := &w.trailer, p.Batch.Size()
	if p.Base < t.End || p.End()-t.Base > MaxSegmentSpan || t.Bytes+int64(size) > MaxSegmentBytes {
		return fmt.Errorf("the batch at offset %d does not fit a segment of offsets %d to %d and %d bytes", p.Base, t.Base, t.End-1, t.Bytes)
	}
	if w.span.size+size > FrameBytes {
		if err := w.endFrame(); err != nil {
			return err
		}
	}
	b := w.span.add(p)
	b.SetBaseOffset(p.Base)
	b.SetLeaderEpoch(leaderEpoch)
	w.index.Add(b)
	t.End, t.Bytes, t.MaxTimestamp = p.End(), t.Bytes+int64(size), max(t.MaxTimestamp, b.MaxTimestamp())
	return nil
}

func (w *Writer) endFrame() error {
	t, s, size := &w.trailer, &w.span, w.span.size
	if size == 0 {
		return nil
	}
	if err := s.encode(); err != nil {
		return err
	}
	t.frames = append(t.frames, frame{length: int64(len(s.stored)), size: int64(size), checksum: crc32.Checksum(s.stored, castagnoli), entries: int32(len(s.entries))})
	t.entries, t.Stored = append(t.entries, s.entries...), t.Stored+int64(len(s.stored))
	w.index.Cut()
	_, err := w.log.Write(s.stored)
	return err
}

// Close finishes the segment as one that stands for the offsets up to end, and writes its indexes.
// aborted holds the aborted transactions that overlap it.
func (w *Writer) Close(end int64, aborted []AbortedTxn) (Summary, error) {
	t := &w.trailer
	if end < t.End {
		return Summary{}, fmt.Errorf("a segment that holds offset %d cannot end at %d", t.End-1, end)
	}
	if err := w.endFrame(); err != nil {
		return Summary{}, err
	}
	t.End, t.Aborted = end, len(aborted)
	indexes := [][]byte{w.index.Offsets, w.index.Times, EncodeTxnIndex(aborted, end)}
	for i, index := range indexes {
		t.indexChecksums[i] = crc32.Checksum(index, castagnoli)
	}
	tail := t.encode()
	t.Stored += int64(len(tail))
	if _, err := w.log.Write(tail); err != nil {
		return Summary{}, err
	}
	if err := w.log.Close(); err != nil {
		return Summary{}, err
	}
	for i, file := range Files[1:] {
		if file == TxnIndexFile && len(aborted) == 0 {
			continue
		}
		if err := w.bucket.Put(w.ctx, t.Name(file), indexes[i]); err != nil {
			return Summary{}, err
		}
	}
	return t.Summary, nil
}

// Abort frees an unfinished upload. Files that were finished are left to garbage collection.
func (w *Writer) Abort() { w.log.Abort() }
