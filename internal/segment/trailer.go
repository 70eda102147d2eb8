package segment

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

// A sealed log is a file in zstd's seekable format, whose fixed-width integers are little-endian:
//
//	frame ... | summary | seek table
//
// Summary and seek table are skippable frames, which `zstd -d` passes over. The summary begins with a
// CRC-32C of all that follows to the end of the file, and holds one for each frame and index.
const (
	summaryMagic   = 0x184D2A50
	seekTableMagic = 0x184D2A5E
	seekableMagic  = 0x8F92EAB1

	skippableHeaderSize = 8 // magic 4, length 4
	seekEntrySize       = 8 // compressed 4, uncompressed 4
	seekFooterSize      = 9 // entries 4, flags 1, seekableMagic 4
)

var le = binary.LittleEndian

// Summary describes a sealed segment.
type Summary struct {
	Location
	End          int64 // the offset after the segment; key compaction may have left no batch near it
	MaxTimestamp int64
	Bytes        int64 // of its batches
	Stored       int64 // of its log file
	Aborted      int   // entries in its transaction index
}

// frame is whole batches under one checksum. From format 2 it may be several of zstd's frames, each with an entry in the seek table.
type frame struct {
	position, length, size int64
	checksum               uint32
	entries                int32
}

type trailer struct {
	Summary
	frames         []frame
	entries        []seekEntry // only while it is written
	indexChecksums [3]uint32   // in the order of Files[1:]
}

func (t *trailer) encode() []byte {
	layout := format.V1
	if len(t.entries) > len(t.frames) {
		layout = format.V2
	}
	body := append([]byte(magic), byte(layout))
	body = appendString(append(body, t.TopicID[:]...), t.Topic)
	body = appendInts(body, int64(t.Partition), int64(t.ID.Incarnation), int64(t.ID.Session), int64(t.ID.Counter),
		t.Base, t.End, t.MaxTimestamp, int64(t.Aborted))
	for _, sum := range t.indexChecksums {
		body = le.AppendUint32(body, sum)
	}
	for _, f := range t.frames {
		if body = le.AppendUint32(body, f.checksum); layout == format.V2 {
			body = appendInts(body, int64(f.entries))
		}
	}
	out := le.AppendUint32(le.AppendUint32(nil, summaryMagic), uint32(4+len(body)))
	out = append(le.AppendUint32(out, 0), body...)

	entries := append(slices.Clip(t.entries), seekEntry{length: len(out)})
	out = le.AppendUint32(le.AppendUint32(out, seekTableMagic), uint32(len(entries)*seekEntrySize+seekFooterSize))
	for _, f := range entries {
		out = le.AppendUint32(le.AppendUint32(out, uint32(f.length)), uint32(f.size))
	}
	out = le.AppendUint32(append(le.AppendUint32(out, uint32(len(entries))), 0), seekableMagic)
	le.PutUint32(out[skippableHeaderSize:], crc32.Checksum(out[skippableHeaderSize+4:], castagnoli))
	return out
}

// trailerSizes returns the lengths of summary and seek table from the end of a sealed log.
func trailerSizes(tail []byte) (summary, table int64, err error) {
	if len(tail) < seekEntrySize+seekFooterSize || le.Uint32(tail[len(tail)-4:]) != seekableMagic {
		return 0, 0, damaged("it does not end in a seek table: it is cut short, or not a sealed segment")
	}
	entries := int64(le.Uint32(tail[len(tail)-seekFooterSize:]))
	summary = int64(le.Uint32(tail[len(tail)-seekFooterSize-seekEntrySize:]))
	if entries == 0 || summary <= skippableHeaderSize+4+int64(len(magic)) {
		return 0, 0, damaged("its seek table lists no summary")
	}
	return summary, skippableHeaderSize + entries*seekEntrySize + seekFooterSize, nil
}

func parseTrailer(tail []byte) (t trailer, err error) {
	summarySize, tableSize, err := trailerSizes(tail)
	if err != nil {
		return t, err
	}
	if summarySize+tableSize > int64(len(tail)) {
		return t, damaged("its summary is cut short")
	}
	tail = tail[int64(len(tail))-summarySize-tableSize:]
	if le.Uint32(tail) != summaryMagic || int64(le.Uint32(tail[4:])) != summarySize-skippableHeaderSize ||
		le.Uint32(tail[skippableHeaderSize:]) != crc32.Checksum(tail[skippableHeaderSize+4:], castagnoli) {
		return t, damaged("its summary does not match its checksum")
	}
	r := varints{rest: tail[skippableHeaderSize+4+len(magic) : summarySize]}
	layout := r.take(1)[0]
	if err := checkLayout(layout, format.V1, format.V2); err != nil {
		return t, err
	}
	copy(t.TopicID[:], r.take(len(t.TopicID)))
	t.Topic, t.Partition = r.string(), r.int32()
	t.ID = ID{Sealed, uint32(r.int64()), uint64(r.int64()), uint64(r.int64())}
	t.Base, t.End, t.MaxTimestamp, t.Aborted = r.int64(), r.int64(), r.int64(), int(r.int32())

	entries := tail[summarySize+skippableHeaderSize : len(tail)-seekFooterSize-seekEntrySize]
	for i := range t.indexChecksums {
		t.indexChecksums[i] = r.checksum()
	}
	for len(entries) > 0 && !r.broken {
		f := frame{position: t.Stored, checksum: r.checksum(), entries: 1}
		if format.Version(layout) >= format.V2 {
			f.entries = r.int32()
		}
		if f.entries == 0 || int(f.entries) > len(entries)/seekEntrySize {
			return t, damaged("its summary does not match its seek table")
		}
		for range f.entries {
			f.length, f.size, entries = f.length+int64(le.Uint32(entries)), f.size+int64(le.Uint32(entries[4:])), entries[seekEntrySize:]
		}
		t.frames, t.Stored, t.Bytes = append(t.frames, f), t.Stored+f.length, t.Bytes+f.size
	}
	if r.broken || len(r.rest) > 0 {
		return t, damaged("its summary is malformed")
	}
	t.Stored += int64(len(tail))
	return t, nil
}
