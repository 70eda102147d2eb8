// Package record checks, walks, patches and recompresses Kafka record batches.
//
// A batch (magic 2) is big-endian:
//
//	 0  8  base offset
//	 8  4  length of the rest
//	12  4  partition leader epoch
//	16  1  magic
//	17  4  CRC-32C of everything after it
//	21  2  attributes: codec (bits 0-2), log append time (3), transactional (4), control (5), delete horizon (6)
//	23  4  last offset delta
//	27  8  base timestamp
//	35  8  max timestamp
//	43  8  producer id
//	51  2  producer epoch
//	53  4  base sequence
//	57  4  record count
//	61     records, compressed as a whole
//
// Base offset and leader epoch lie outside the CRC, so a broker can set them without touching the rest.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
)

// Each of these errors stands for one Kafka error code.
var (
	// ErrCorrupt is CORRUPT_MESSAGE.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrInvalid is INVALID_RECORD.
	ErrInvalid = errors.New("invalid record batch")
	// ErrTooLarge is MESSAGE_TOO_LARGE.
	ErrTooLarge = errors.New("record batch too large")
	// ErrTimestamp is INVALID_TIMESTAMP.
	ErrTimestamp = errors.New("invalid timestamp")
	// ErrUnsupportedCompression is UNSUPPORTED_COMPRESSION_TYPE.
	ErrUnsupportedCompression = errors.New("unsupported compression type")
)

// HeaderSize is the length of a batch that holds no records.
const HeaderSize = 61

// NoTimestamp is the timestamp of a record that has none.
const NoTimestamp = -1

const (
	lengthAt          = 8
	leaderEpochAt     = 12
	magicAt           = 16
	crcAt             = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	countAt           = 57

	// framingSize is the offset and length that precede a batch or message of any magic.
	framingSize  = 12
	currentMagic = 2

	codecMask         = 0x07
	logAppendTimeFlag = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
	deleteHorizonFlag = 0x40
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Batch is exactly one record batch of magic 2. Its accessors need at least HeaderSize bytes, which
// Next and Prepare guarantee.
type Batch []byte

// BaseOffset returns the first offset that the batch spans.
func (b Batch) BaseOffset() int64 { return int64(be.Uint64(b)) }

// LastOffsetDelta returns the distance from the first offset that the batch spans to the last.
func (b Batch) LastOffsetDelta() int32 { return int32(be.Uint32(b[lastOffsetDeltaAt:])) }

// Span returns how many offsets the batch takes. After key compaction that may exceed Count.
func (b Batch) Span() int64 { return int64(b.LastOffsetDelta()) + 1 }

// EndOffset returns the offset that follows the batch.
func (b Batch) EndOffset() int64 { return b.BaseOffset() + b.Span() }

// Count returns the number of records.
func (b Batch) Count() int32 { return int32(be.Uint32(b[countAt:])) }

// LeaderEpoch returns the partition leader epoch.
func (b Batch) LeaderEpoch() int32 { return int32(be.Uint32(b[leaderEpochAt:])) }

// ProducerID returns the producer's id, or -1 if it is not idempotent.
func (b Batch) ProducerID() int64 { return int64(be.Uint64(b[producerIDAt:])) }

// ProducerEpoch returns the producer's epoch.
func (b Batch) ProducerEpoch() int16 { return int16(be.Uint16(b[producerEpochAt:])) }

// BaseSequence returns the sequence number of the first record.
func (b Batch) BaseSequence() int32 { return int32(be.Uint32(b[baseSequenceAt:])) }

// BaseTimestamp returns the timestamp that the records' deltas count from.
func (b Batch) BaseTimestamp() int64 { return int64(be.Uint64(b[baseTimestampAt:])) }

// MaxTimestamp returns the greatest timestamp of the records.
func (b Batch) MaxTimestamp() int64 { return int64(be.Uint64(b[maxTimestampAt:])) }

// Codec returns how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecMask) }

// LogAppendTime reports whether MaxTimestamp is the broker's, and stands for every record.
func (b Batch) LogAppendTime() bool { return b.attributes()&logAppendTimeFlag != 0 }

// Transactional reports whether the batch belongs to a transaction.
func (b Batch) Transactional() bool { return b.attributes()&transactionalFlag != 0 }

// Control reports whether the batch holds a transaction marker instead of data.
func (b Batch) Control() bool { return b.attributes()&controlFlag != 0 }

// DeleteHorizon returns the time after which key compaction may drop the batch's tombstones or marker.
func (b Batch) DeleteHorizon() (ms int64, ok bool) {
	return b.BaseTimestamp(), b.attributes()&deleteHorizonFlag != 0
}

// SetBaseOffset moves the batch to another offset. The CRC stays valid.
func (b Batch) SetBaseOffset(offset int64) { be.PutUint64(b, uint64(offset)) }

// SetLeaderEpoch sets the partition leader epoch. The CRC stays valid.
func (b Batch) SetLeaderEpoch(epoch int32) { be.PutUint32(b[leaderEpochAt:], uint32(epoch)) }

// CheckCRC returns ErrCorrupt unless the batch matches its checksum.
func (b Batch) CheckCRC() error {
	if stored, actual := be.Uint32(b[crcAt:]), b.checksum(); stored != actual {
		return fmt.Errorf("%w: its CRC is %08x, but its bytes give %08x", ErrCorrupt, stored, actual)
	}
	return nil
}

func (b Batch) attributes() uint16       { return be.Uint16(b[attributesAt:]) }
func (b Batch) setAttributes(a uint16)   { be.PutUint16(b[attributesAt:], a) }
func (b Batch) setMaxTimestamp(ms int64) { be.PutUint64(b[maxTimestampAt:], uint64(ms)) }
func (b Batch) checksum() uint32         { return crc32.Checksum(b[attributesAt:], castagnoli) }

// finish sets length and CRC after any other change.
func (b Batch) finish() Batch {
	be.PutUint32(b[lengthAt:], uint32(len(b)-framingSize))
	be.PutUint32(b[crcAt:], b.checksum())
	return b
}

// Next splits the first batch off a run of batches. It checks the framing, not the CRC.
func Next(run []byte) (first Batch, rest []byte, err error) {
	if err := checkFraming(run, len(run)); err != nil {
		return nil, nil, err
	}
	size := Batch(run).Size()
	return Batch(run[:size:size]), run[size:], nil
}

// HeaderOf returns the header that data starts with, which must be that of a batch of this size.
func HeaderOf(data []byte, size int) (Batch, error) {
	if err := checkFraming(data, size); err != nil {
		return nil, err
	}
	if claimed := Batch(data).Size(); claimed != size {
		return nil, fmt.Errorf("%w: it claims %d bytes and has %d", ErrCorrupt, claimed, size)
	}
	return data[:HeaderSize:HeaderSize], nil
}

// Size is the batch's length as its header gives it, so it needs no more than that.
func (b Batch) Size() int { return int(be.Uint32(b[lengthAt:])) + framingSize }

func checkFraming(b Batch, room int) error {
	switch {
	case len(b) < HeaderSize:
		return fmt.Errorf("%w: %d bytes are less than a batch header", ErrCorrupt, len(b))
	case b[magicAt] != currentMagic:
		return fmt.Errorf("%w: magic %d", ErrCorrupt, b[magicAt])
	case b.Size() < HeaderSize || b.Size() > room:
		return fmt.Errorf("%w: it claims %d bytes where %d are left", ErrCorrupt, b.Size(), room)
	case b.LastOffsetDelta() < 0:
		return fmt.Errorf("%w: negative last offset delta", ErrCorrupt)
	}
	return nil
}

// Split yields the batches of a run in order. If the framing is broken, it ends with an error.
func Split(run []byte) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		for rest := run; len(rest) > 0; {
			batch, after, err := Next(rest)
			if !yield(batch, err) || err != nil {
				return
			}
			rest = after
		}
	}
}
