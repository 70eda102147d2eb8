package record

import (
	"bytes"
	"fmt"
	"hash/crc32"

	"github.com/pierrec/lz4/v4"
)

// A message of magic 0 or 1 is big-endian:
//
//	offset 8, length 4, CRC-32 (IEEE) of the rest 4, magic 1, attributes 1, timestamp 8 (magic 1 only),
//	key length 4, key, value length 4, value
//
// A compressed message is a wrapper, whose value is a compressed run of plain messages.
const (
	messageCRCAt        = 12
	messageAttributesAt = 17
	minMessageLength    = 14
)

// maxConvertedBytes caps a message set once it is inflated, unless the topic allows larger messages.
// Converting it takes several copies.
const maxConvertedBytes = 16 << 20

type message struct {
	Record
	magic byte
	codec Codec
	// appendTime is only written.
	appendTime bool
}

func nextMessage(set []byte) (m message, rest []byte, err error) {
	size, err := framedSize(set)
	if err != nil {
		return m, nil, err
	}
	if m.magic = set[magicAt]; m.magic == currentMagic {
		return m, nil, fmt.Errorf("%w: it mixes message formats", ErrInvalid)
	}
	if be.Uint32(set[messageCRCAt:]) != crc32.ChecksumIEEE(set[magicAt:size]) {
		return m, nil, fmt.Errorf("%w: a message does not match its CRC", ErrCorrupt)
	}
	m.codec = Codec(set[messageAttributesAt] & codecMask)
	m.Timestamp = NoTimestamp
	f := fields{rest: set[messageAttributesAt+1 : size]}
	if m.magic == 1 {
		m.Timestamp = int64(be.Uint64(f.take(8))) // minMessageLength leaves room for it
	}
	m.Key, m.Value = f.legacyBytes(), f.legacyBytes()
	if f.broken || len(f.rest) != 0 {
		return m, nil, fmt.Errorf("%w: a message's fields do not add up to its length", ErrCorrupt)
	}
	return m, set[size:], nil
}

func (f *fields) legacyBytes() []byte {
	length := f.take(4)
	if length == nil {
		return nil
	}
	return f.take(int64(int32(be.Uint32(length))))
}

// prepareLegacy turns a message set into one batch, compressed as its wrappers were.
func prepareLegacy(set []byte, rules Rules) (Batch, error) {
	b := newBuilder()
	defer b.plain.release()
	source, limit := None, min(max(maxConvertedBytes, rules.MaxMessageBytes), MaxUncompressedBytes)
	for len(set) > 0 {
		m, rest, err := nextMessage(set)
		if err == nil {
			err = rules.checkSize(len(set) - len(rest))
		}
		if err != nil {
			return nil, err
		}
		if m.codec == None {
			err = b.addMessage(m, limit)
		} else {
			source, err = m.codec, b.addWrapped(m, limit)
		}
		if err != nil {
			return nil, err
		}
		set = rest
	}
	batch, err := b.finish(newHeader(0, int64(b.count), Anonymous), None, Levels{})
	if err != nil {
		return nil, err
	}
	return rules.admit(batch, batch[HeaderSize:], rules.target(source))
}

func (b *builder) addMessage(m message, limit int) error {
	if len(b.plain.bytes)+len(m.Key)+len(m.Value) > limit {
		return fmt.Errorf("%w: its messages inflate to over %d MiB; send fewer at once", ErrTooLarge, limit>>20)
	}
	m.Offset = int64(b.count)
	b.add(m.Record)
	return nil
}

func (b *builder) addWrapped(wrapper message, limit int) error {
	if wrapper.codec > LZ4 {
		return fmt.Errorf("%w: %s in a message of magic %d", ErrUnsupportedCompression, wrapper.codec, wrapper.magic)
	}
	if wrapper.codec == LZ4 && wrapper.magic == 0 {
		wrapper.Value = mendLZ4Header(wrapper.Value)
	}
	set, buf, err := decompress(wrapper.codec, wrapper.Value, converted)
	if err != nil {
		return err
	}
	defer buf.release()
	for ok := true; ok; ok = len(set) > 0 {
		var m message
		if m, set, err = nextMessage(set); err != nil {
			return err
		}
		if m.codec != None || m.magic != wrapper.magic {
			return fmt.Errorf("%w: a wrapped message is compressed again, or of another magic", ErrInvalid)
		}
		if err := b.addMessage(m, limit); err != nil {
			return err
		}
	}
	return nil
}

// mendLZ4Header fixes the one-byte header checksum, which clients of magic 0 computed over the wrong
// bytes. The lz4 package does not export its hash, so this tries each value; the message's CRC guards the data.
func mendLZ4Header(frame []byte) []byte {
	const flagsAt, contentSizeFlag = 4, 0x08
	checksumAt := flagsAt + 2
	if len(frame) > flagsAt && frame[flagsAt]&contentSizeFlag != 0 {
		checksumAt += 8
	}
	if len(frame) <= checksumAt {
		return frame
	}
	frame = bytes.Clone(frame)
	for range 256 {
		if ok, _ := lz4.ValidFrameHeader(frame[:checksumAt+1]); ok {
			break
		}
		frame[checksumAt]++
	}
	return frame
}
