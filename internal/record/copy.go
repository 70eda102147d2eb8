package record

import (
	"bytes"
	"fmt"
)

// MaxOffset bounds the offsets of copied batches, which leaves a partition room to go on.
const MaxOffset = 1 << 62

// Disown takes from a batch what means something only in the cluster that it was read from: its producer, its transaction, and
// the time when its tombstones may go. It also makes the batch reach up to end, over offsets that have no record, as key compaction
// leaves one. The records' bytes stay as they are.
func (b Batch) Disown(end int64) {
	b.setAttributes(b.attributes() &^ (transactionalFlag | deleteHorizonFlag))
	copy(b[producerIDAt:countAt], anonymous)
	be.PutUint32(b[lastOffsetDeltaAt:], uint32(end-b.BaseOffset()-1))
	b.finish()
}

// anonymous is a header's producer id, epoch and sequence, all -1.
var anonymous = bytes.Repeat([]byte{0xff}, countAt-producerIDAt)

// From returns a batch that begins at an offset inside b, and holds b's records from there on.
func (b Batch) From(offset int64) (Batch, error) {
	out := newBuilder()
	defer out.plain.release()
	err := b.Walk(func(r Record) bool {
		if r.Offset -= offset; r.Offset >= 0 {
			out.add(r)
		}
		return true
	})
	if err != nil || out.count == 0 {
		return Empty(offset, b.EndOffset()), err
	}
	header := Batch(bytes.Clone(b[:HeaderSize]))
	header.SetBaseOffset(offset)
	header.setAttributes(b.attributes() &^ deleteHorizonFlag)
	be.PutUint32(header[lastOffsetDeltaAt:], uint32(b.EndOffset()-offset-1))
	return out.finish(header, b.Codec(), Levels{})
}

// BuildAt returns a batch of one or more records at their own offsets, which rise and span at most MaxSpan.
// With logAppendTime they must share one timestamp.
func BuildAt(codec Codec, logAppendTime bool, records ...Record) (Batch, error) {
	b, base := newBuilder(), records[0].Offset
	defer b.plain.release()
	for _, r := range records {
		r.Offset -= base
		b.add(r)
	}
	header := newHeader(base, records[len(records)-1].Offset-base+1, Anonymous)
	if logAppendTime {
		header.setAttributes(logAppendTimeFlag)
	}
	return b.finish(header, codec, Levels{})
}

// PrepareCopied checks a batch that is to be stored at the offsets that it carries. Unlike a produced one it may have gaps, any
// size and any times, since its source took it. Its header is patched if it misstates the greatest timestamp.
func PrepareCopied(b Batch) error {
	if err := b.CheckCRC(); err != nil {
		return err
	}
	switch {
	case b.BaseOffset() < 0 || b.BaseOffset() > MaxOffset || b.Span() > MaxSpan:
		return fmt.Errorf("%w: it spans %d offsets from %d", ErrInvalid, b.Span(), b.BaseOffset())
	case b.attributes()&^(codecMask|logAppendTimeFlag) != 0 || !bytes.Equal(b[producerIDAt:countAt], anonymous):
		return fmt.Errorf("%w: a copied batch has no producer, transaction or delete horizon", ErrInvalid)
	case b.Codec() > Zstd:
		return fmt.Errorf("%w: %s", ErrUnsupportedCompression, b.Codec())
	case b.Codec() != None:
		codecSlots <- struct{}{}
		defer func() { <-codecSlots }()
	}
	plain, buf, err := decompress(b.Codec(), b[HeaderSize:], converted)
	if err != nil {
		return err
	}
	defer buf.release()
	c, next, maxTimestamp := newCursor(b, plain), b.BaseOffset(), int64(NoTimestamp)
	for c.next() {
		if c.record.Offset < next || c.record.Offset >= b.EndOffset() {
			return fmt.Errorf("%w: its record at offset %d is out of order, or lies outside it", ErrInvalid, c.record.Offset)
		}
		next, maxTimestamp = c.record.Offset+1, max(maxTimestamp, c.record.Timestamp)
	}
	if c.err == nil && !b.LogAppendTime() && maxTimestamp != b.MaxTimestamp() {
		b.setMaxTimestamp(maxTimestamp)
		b.finish()
	}
	return c.err
}
