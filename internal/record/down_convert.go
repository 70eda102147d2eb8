package record

import (
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/gzip"
)

// AppendLegacy appends b's records between two offsets as messages of magic 0 (for Fetch v0 and v1) or
// 1 (v2 and v3). Those formats have no headers and no transaction markers.
func AppendLegacy(dst []byte, b Batch, magic byte, from, to int64) ([]byte, error) {
	if b.Control() {
		return dst, nil
	}
	out := &buffer{bytes: dst}
	err := b.Walk(func(r Record) bool {
		if r.Offset >= from && r.Offset < to {
			m := messageOf(b, r, magic)
			if staysCompressed(b, r) {
				m = m.wrapper()
			}
			m.writeTo(out)
		}
		return r.Offset < to
	})
	return out.bytes, err
}

// LegacyBytes is the size of the message that AppendLegacy makes of one of b's records.
func LegacyBytes(b Batch, r Record, magic byte) int {
	m := messageOf(b, r, magic)
	if staysCompressed(b, r) {
		m = m.wrapper()
	}
	return m.size()
}

// staysCompressed reports whether a record is too large to be copied out of the buffer that it was inflated to.
func staysCompressed(b Batch, r Record) bool {
	return b.Codec() != None && len(r.Key)+len(r.Value) > ordinaryBytes
}

func messageOf(b Batch, r Record, magic byte) message {
	return message{Record: r, magic: magic, appendTime: magic == 1 && b.LogAppendTime()}
}

func (m message) size() int {
	return framingSize + minMessageLength + 8*int(m.magic) + len(m.Key) + len(m.Value)
}

// wrapper returns a message that holds m in gzip, which every client reads.
func (m message) wrapper() message {
	outer, packed := m, new(buffer)
	if m.magic == 1 {
		m.Offset = 0 // it counts from the wrapper's first
	}
	w := gzip.NewWriter(packed)
	m.writeTo(w)
	_ = w.Close() // a buffer cannot fail
	outer.codec, outer.Key, outer.Value = Gzip, nil, packed.bytes
	return outer
}

// writeTo needs a writer that cannot fail.
func (m message) writeTo(w io.Writer) {
	head := be.AppendUint64(make([]byte, 0, 48), uint64(m.Offset))
	head = be.AppendUint32(head, uint32(m.size()-framingSize))
	head = append(be.AppendUint32(head, 0), m.magic, byte(m.codec)) // the CRC follows below
	if m.appendTime {
		head[messageAttributesAt] |= logAppendTimeFlag
	}
	if m.magic == 1 {
		head = be.AppendUint64(head, uint64(m.Timestamp))
	}
	head = appendLegacyLength(head, m.Key)
	parts := [...][]byte{head, m.Key, appendLegacyLength(head[len(head):], m.Value), m.Value}
	sum := crc32.ChecksumIEEE(head[magicAt:])
	for _, part := range parts[1:] {
		sum = crc32.Update(sum, crc32.IEEETable, part)
	}
	be.PutUint32(head[messageCRCAt:], sum)
	for _, part := range parts {
		_, _ = w.Write(part)
	}
}

func appendLegacyLength(dst, field []byte) []byte {
	length := int32(len(field))
	if field == nil {
		length = -1
	}
	return be.AppendUint32(dst, uint32(length))
}
