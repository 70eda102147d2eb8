package segment

import (
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/record"
)

// The kinds of part. The first two are also the encodings of chunks that hold the same.
const (
	partPlain = encodingPlain
	partZstd  = encodingZstd
	partS2    = 3
	// partApart is one batch: its header as it is, and its records in one frame that a segment can take over.
	partApart = 4

	partHeaderSize = 9
)

// part is a stretch of a chunk's payload that inflates by itself, to size bytes.
type part struct {
	kind byte
	size int
	data []byte
}

func (p part) appendTo(dst []byte) []byte {
	dst = be.AppendUint32(be.AppendUint32(append(dst, p.kind), uint32(len(p.data))), uint32(p.size))
	return append(dst, p.data...)
}

// partsOf returns the payload of a verified chunk as parts, whatever its encoding.
func partsOf(chunk []byte) (parts []part, err error) {
	payload, size := chunk[chunkHeaderSize:], InflatedSize(chunk)
	switch chunk[4] {
	case encodingPlain, encodingZstd:
		parts = []part{{chunk[4], size, payload}}
	case encodingShared:
		parts = []part{{partZstd, size, payload}}
	case encodingParts, encodingSharedParts:
		for len(payload) > 0 {
			if len(payload) < partHeaderSize || int64(be.Uint32(payload[1:])) > int64(len(payload)-partHeaderSize) {
				return nil, damaged("a part of a chunk is cut short")
			}
			end := partHeaderSize + int(be.Uint32(payload[1:]))
			parts, payload = append(parts, part{payload[0], int(be.Uint32(payload[5:])), payload[partHeaderSize:end]}), payload[end:]
		}
	default:
		return nil, fmt.Errorf("%w: found chunk encoding %d: upgrade Millrace", format.ErrNewer, chunk[4])
	}
	if sum := sizeOfParts(parts); sum != size || size > maxInflatedBytes {
		return nil, damaged("a chunk holds %d bytes and claims %d", sum, size)
	}
	return parts, nil
}

func sizeOfParts(parts []part) (size int) {
	for _, p := range parts {
		size += p.size
	}
	return size
}

// inflateParts returns a lone plain part as it is, and otherwise new memory.
func inflateParts(parts ...part) (plain []byte, err error) {
	if len(parts) == 1 && parts[0].kind == partPlain && len(parts[0].data) == parts[0].size {
		return parts[0].data, nil
	}
	plain = make([]byte, 0, sizeOfParts(parts)+inflateSlack)
	for _, p := range parts {
		if plain, err = p.inflateTo(plain); err != nil {
			return nil, err
		}
	}
	return plain, nil
}

// inflateTo appends to dst, which has room.
func (p part) inflateTo(dst []byte) (_ []byte, err error) {
	end := len(dst) + p.size
	switch p.kind {
	case partPlain:
		dst = append(dst, p.data...)
	case partZstd:
		dst, err = appendInflated(dst, p.data)
	case partApart:
		header := min(record.HeaderSize, len(p.data))
		dst, err = appendInflated(append(dst, p.data[:header]...), p.data[header:])
	case partS2:
		if size, _ := s2.DecodedLen(p.data); size == p.size {
			if _, err = s2.Decode(dst[len(dst):end], p.data); err != nil {
				return nil, damaged("s2: %v", err)
			}
			dst = dst[:end]
		}
	default:
		return nil, fmt.Errorf("%w: found a part of kind %d: upgrade Millrace", format.ErrNewer, p.kind)
	}
	if err == nil && len(dst) != end {
		return nil, damaged("a chunk does not hold the %d bytes that it claims", p.size)
	}
	return dst, err
}

// JoinChunks appends one chunk that holds what several verified ones of a partition do, and inflates nothing.
// Unless all are plain, the result exists from format 2.
func JoinChunks(object []byte, topic [16]byte, partition int32, chunks [][]byte) ([]byte, error) {
	start, size, encoding := len(object), 0, byte(encodingPlain)
	if slices.ContainsFunc(chunks, func(chunk []byte) bool { return chunk[4] != encodingPlain }) {
		encoding = encodingParts
	}
	object = append(object, make([]byte, chunkHeaderSize)...)
	for _, chunk := range chunks {
		parts, err := partsOf(chunk)
		if err != nil {
			return nil, err
		}
		for _, p := range parts {
			if size += p.size; encoding == encodingPlain {
				object = append(object, p.data...)
			} else {
				object = p.appendTo(object)
			}
		}
	}
	finishChunk(object[start:], encoding, size, ownerOf(topic, partition))
	return object, nil
}

// Packed is a batch on its way into another object. If Frame is set, that holds its records, and Batch is just its header.
type Packed struct {
	Numbered
	Frame []byte
}

// Skim is DecodeChunk and Number in one, for a chunk that is not shared. It leaves in their frames the records that have one.
func Skim(chunk []byte, topic [16]byte, partition int32, skip int, base, end int64) (batches []Packed, err error) {
	parts, err := verifiedParts(chunk, ownerOf(topic, partition))
	if err != nil {
		return nil, err
	}
	for _, p := range parts {
		if batches, err = p.skim(batches); err != nil {
			return nil, err
		}
	}
	batches = batches[min(skip, len(batches)):]
	n, offset := 0, base
	for ; n < len(batches) && offset < end; n++ {
		batches[n].Base = offset
		offset = batches[n].End()
	}
	if offset != end {
		return nil, lacksOffsets(base, end)
	}
	return batches[:n], nil
}

func (p part) skim(batches []Packed) ([]Packed, error) {
	if p.kind == partApart {
		header, err := record.HeaderOf(p.data, p.size)
		if err != nil {
			return nil, damaged("%v", err)
		}
		return append(batches, Packed{Numbered{Batch: header}, p.data[len(header):]}), nil
	}
	run, err := inflateParts(p)
	if err != nil {
		return nil, err
	}
	for b, err := range record.Split(run) {
		if err != nil {
			return nil, damaged("%v", err)
		}
		batches = append(batches, Packed{Numbered: Numbered{Batch: b}})
	}
	return batches, nil
}
