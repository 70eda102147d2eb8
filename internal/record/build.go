package record

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
)

// Producer names who wrote a batch.
type Producer struct {
	ID            int64
	Epoch         int16
	BaseSequence  int32
	Transactional bool
}

// Anonymous is a producer that is not idempotent.
var Anonymous = Producer{ID: -1, Epoch: -1, BaseSequence: -1}

// MaxSpan is the most offsets that one batch can take.
const MaxSpan = math.MaxInt32

func newHeader(base, span int64, p Producer) Batch {
	b := make(Batch, HeaderSize)
	b.SetBaseOffset(base)
	b[magicAt] = currentMagic
	if p.Transactional {
		b.setAttributes(transactionalFlag)
	}
	be.PutUint32(b[lastOffsetDeltaAt:], uint32(span-1))
	be.PutUint64(b[baseTimestampAt:], math.MaxUint64)
	b.setMaxTimestamp(NoTimestamp)
	be.PutUint64(b[producerIDAt:], uint64(p.ID))
	be.PutUint16(b[producerEpochAt:], uint16(p.Epoch))
	be.PutUint32(b[baseSequenceAt:], uint32(p.BaseSequence))
	return b
}

// Empty returns a batch without records that carries a reader from base to end, at most MaxSpan further.
func Empty(base, end int64) Batch { return newHeader(base, end-base, Anonymous).finish() }

// Build returns a batch of one or more records at the offsets from 0 on, whatever their Offset says.
func Build(p Producer, codec Codec, records ...Record) (Batch, error) {
	b := newBuilder()
	defer b.plain.release()
	for i, r := range records {
		r.Offset = int64(i)
		b.add(r)
	}
	return b.finish(newHeader(0, int64(len(records)), p), codec, Levels{})
}

// Marker returns the control batch that ends a producer's transaction at an offset.
func Marker(offset, producerID int64, producerEpoch int16, commit bool, timestamp int64) Batch {
	key := []byte{0, 0, 0, 0} // version, type
	if commit {
		key[3] = 1
	}
	b := newBuilder()
	defer b.plain.release()
	b.add(Record{Timestamp: timestamp, Key: key, Value: make([]byte, 6)}) // version, coordinator epoch
	header := newHeader(offset, 1, Producer{ID: producerID, Epoch: producerEpoch, BaseSequence: -1})
	header.setAttributes(transactionalFlag | controlFlag)
	marker, _ := b.finish(header, None, Levels{}) // only a codec can fail
	return marker
}

// Commits reports whether a control batch commits its transaction; otherwise it aborts it.
func (b Batch) Commits() (commit bool, err error) {
	known := false
	err = b.Walk(func(r Record) bool {
		known = len(r.Key) >= 4 && be.Uint16(r.Key[2:]) <= 1
		commit = known && r.Key[3] == 1
		return false
	})
	if err == nil && (!known || !b.Control()) {
		err = fmt.Errorf("%w: it holds no transaction marker", ErrInvalid)
	}
	return commit, err
}

// builder encodes records, whose Offset is their delta from the batch's base.
type builder struct {
	plain         *buffer
	count         int32
	hasBase       bool
	baseTimestamp int64
	maxTimestamp  int64
}

func newBuilder() builder {
	return builder{plain: newBuffer(), baseTimestamp: NoTimestamp, maxTimestamp: NoTimestamp}
}

var noHeaders = []byte{0}

func (b *builder) add(r Record) {
	if !b.hasBase {
		b.hasBase, b.baseTimestamp = true, r.Timestamp
	}
	b.maxTimestamp = max(b.maxTimestamp, r.Timestamp)
	b.count++
	if r.headers == nil {
		r.headers = noHeaders
	}
	delta := r.Timestamp - b.baseTimestamp
	size := 1 + varintSize(delta) + varintSize(r.Offset) + bytesSize(r.Key) + bytesSize(r.Value) + len(r.headers)
	out := append(binary.AppendVarint(b.plain.bytes, int64(size)), 0)
	out = binary.AppendVarint(binary.AppendVarint(out, delta), r.Offset)
	b.plain.bytes = append(appendBytes(appendBytes(out, r.Key), r.Value), r.headers...)
}

// finish completes header, which it takes over, with the records added so far.
func (b *builder) finish(header Batch, codec Codec, levels Levels) (Batch, error) {
	be.PutUint32(header[countAt:], uint32(b.count))
	be.PutUint64(header[baseTimestampAt:], uint64(b.baseTimestamp))
	header.setMaxTimestamp(b.maxTimestamp)
	return withRecords(header, codec, levels, b.plain.bytes)
}

// withRecords returns a new batch with the header of another and the given uncompressed records.
func withRecords(header Batch, codec Codec, levels Levels, plain []byte) (Batch, error) {
	scratch := newBuffer()
	defer scratch.release()
	if codec != None {
		var err error
		if scratch.bytes, err = compress(scratch.bytes, codec, levels, plain); err != nil {
			return nil, fmt.Errorf("compress with %s: %w", codec, err)
		}
		plain = scratch.bytes
	}
	out := make(Batch, 0, HeaderSize+len(plain))
	out = append(append(out, header[:HeaderSize]...), plain...)
	out.setAttributes(out.attributes()&^codecMask | uint16(codec))
	return out.finish(), nil
}

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

func bytesSize(b []byte) int { return varintSize(int64(len(b))) + len(b) }

func appendBytes(dst, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(b))), b...)
}
