package segment

import (
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	blockHeaderSize, frameChecksumSize = 3, 4
	// inflateSlack lets the decoder copy in wide steps up to the end.
	inflateSlack = 16
)

// The zstd constructors fail only on a bad option, and these are constant. All serve many goroutines.
var (
	chunkEncoder = sync.OnceValue(func() *zstd.Encoder { return newEncoder(false) })
	// frameEncoder adds zstd's own checksum, so that `zstd -t` can check a segment.
	frameEncoder = sync.OnceValue(func() *zstd.Encoder { return newEncoder(true) })
	// decoder passes over that checksum, for bytes whose CRC has been verified.
	decoder         = sync.OnceValue(func() *zstd.Decoder { return newDecoder(false) })
	checkingDecoder = sync.OnceValue(func() *zstd.Decoder { return newDecoder(true) })
)

func newEncoder(checksum bool) *zstd.Encoder {
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(checksum))
	return e
}

func newDecoder(checksum bool) *zstd.Decoder {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(maxInflatedBytes),
		zstd.WithDecodeAllCapLimit(true), zstd.IgnoreChecksum(!checksum))
	return d
}

// blockLength reads the header of a zstd block, and counts that in the length.
func blockLength(header []byte) (length int, last bool) {
	const repeatedByte = 1
	bits := int(header[0]) | int(header[1])<<8 | int(header[2])<<16
	if length = bits >> 3; bits>>1&3 == repeatedByte {
		length = 1
	}
	return blockHeaderSize + length, bits&1 != 0
}

// frameLength returns that of the first frame. If it is malformed the decoder will say so.
func frameLength(frames []byte) int {
	var h zstd.Header
	if h.Decode(frames) != nil {
		return len(frames)
	}
	n := h.HeaderSize
	for last := false; !last && n+blockHeaderSize <= len(frames); {
		var length int
		length, last = blockLength(frames[n:])
		n += length
	}
	if h.HasCheckSum {
		n += frameChecksumSize
	}
	return min(n, len(frames))
}

// appendInflated fills dst no further than its capacity.
func appendInflated(dst, frames []byte) ([]byte, error) {
	for len(frames) > 0 {
		// Given one frame and an empty slice, the decoder writes straight into it. Otherwise it copies each block once more.
		n := frameLength(frames)
		more, err := decoder().DecodeAll(frames[:n], dst[len(dst):])
		if err != nil {
			return nil, damaged("zstd: %v", err)
		}
		dst, frames = append(dst, more...), frames[n:]
	}
	return dst, nil
}
