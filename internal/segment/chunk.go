package segment

import (
	"fmt"
	"hash/crc32"
	"iter"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/record"
)

const (
	// MaxChunkBytes is where a partition's run is cut into another chunk, since a reader must fetch and
	// inflate a chunk whole. Only a single larger batch exceeds it.
	MaxChunkBytes = 4 << 20

	// maxInflatedBytes bounds what a chunk, or a block of frames, may claim to hold.
	maxInflatedBytes = framesPerBlock * (record.MaxUncompressedBytes + record.HeaderSize)

	// chunkFrameBytes is one block of zstd at its fastest level. Up to that it keeps no history, which saves time.
	chunkFrameBytes = 64 << 10

	chunkHeaderSize = 13
	ownerSize       = 16 + 4
	encodingPlain   = 1
	encodingZstd    = 2
	encodingShared  = 3
)

// The zstd constructors fail only on a bad option, and these are constant. Both serve many goroutines.
var (
	chunkEncoder = sync.OnceValue(func() *zstd.Encoder { return newEncoder(false) })
	decoder      = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(maxInflatedBytes),
			zstd.WithDecodeAllCapLimit(true))
		return d
	})
)

func newEncoder(checksum bool) *zstd.Encoder {
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(checksum))
	return e
}

// Chunk describes one partition's batches in a chunk. Those that share one have the same Position and Length.
type Chunk struct {
	Topic     [16]byte
	Partition int32
	Position  int64 // where it starts in the object
	Length    int32 // its bytes in the object, header included
	Bytes     int32 // the bytes of its batches
	Batches   int32
	// Base is the offset of its first batch, or -1 in an intake object, which is written before offsets are known.
	Base         int64
	Span         int64 // how many offsets its batches take
	MaxTimestamp int64
}

// Describe returns all that a chunk's description takes from its batches. Its Base is -1.
func Describe(topic [16]byte, partition int32, batches []record.Batch) Chunk {
	c := Chunk{Topic: topic, Partition: partition, Batches: int32(len(batches)), Base: -1, MaxTimestamp: record.NoTimestamp}
	for _, b := range batches {
		c.Bytes += int32(len(b))
		c.Span += b.Span()
		c.MaxTimestamp = max(c.MaxTimestamp, b.MaxTimestamp())
	}
	return c
}

func (c Chunk) end() int64 { return c.Position + int64(c.Length) }

// ownerOf names a partition in a chunk's checksum, or in its share of one.
func ownerOf(topic [16]byte, partition int32) []byte {
	return be.AppendUint32(append(make([]byte, 0, ownerSize), topic[:]...), uint32(partition))
}

func chunkChecksum(chunk, owner []byte) uint32 {
	return crc32.Update(crc32.Checksum(owner, castagnoli), castagnoli, chunk[4:])
}

// finishChunk fills in the header of a chunk whose payload is there. A shared one has no owner.
func finishChunk(chunk []byte, encoding byte, inflated int, owner []byte) {
	chunk[4] = encoding
	be.PutUint32(chunk[5:], uint32(len(chunk)-chunkHeaderSize))
	be.PutUint32(chunk[9:], uint32(inflated))
	be.PutUint32(chunk, chunkChecksum(chunk, owner))
}

// DecodeChunk verifies a chunk and returns a partition's run of batches. If the chunk was stored plain,
// the result is a part of it; otherwise it is newly allocated. The caller adds the object's name to an error.
func DecodeChunk(chunk []byte, topic [16]byte, partition int32) ([]byte, error) {
	return new(Decoder).Decode(0, chunk, topic, partition)
}

func decodePayload(chunk, owner []byte) ([]byte, error) {
	if len(chunk) < chunkHeaderSize || int64(be.Uint32(chunk[5:])) != int64(len(chunk)-chunkHeaderSize) {
		return nil, damaged("a chunk is cut short, or its length is wrong")
	}
	if be.Uint32(chunk) != chunkChecksum(chunk, owner) {
		return nil, damaged("a chunk does not match its checksum")
	}
	payload, size := chunk[chunkHeaderSize:], int64(be.Uint32(chunk[9:]))
	switch chunk[4] {
	case encodingPlain:
		if int64(len(payload)) != size {
			return nil, damaged("a chunk holds %d bytes and claims %d", len(payload), size)
		}
		return payload, nil
	case encodingZstd, encodingShared:
		return inflate(splitFrames(payload), size)
	}
	return nil, fmt.Errorf("%w: found chunk encoding %d: upgrade Millrace", format.ErrNewer, chunk[4])
}

// splitFrames cuts a payload after each frame of one block, as Encode writes them. Any other ends the cutting.
func splitFrames(payload []byte) (frames [][]byte) {
	const blockHeaderSize = 3
	for len(payload) > 0 {
		var h zstd.Header
		n := len(payload)
		if h.Decode(payload) == nil && h.FirstBlock.Last && !h.HasCheckSum {
			n = min(n, h.HeaderSize+blockHeaderSize+h.FirstBlock.CompressedSize)
		}
		frames, payload = append(frames, payload[:n]), payload[n:]
	}
	return frames
}

func inflate(frames [][]byte, size int64) ([]byte, error) {
	const slack = 16 // lets the decoder copy in wide steps up to the end
	if size > maxInflatedBytes {
		return nil, damaged("a zstd frame claims %d bytes", size)
	}
	plain := make([]byte, 0, size+slack)
	for _, frame := range frames {
		// Given an empty slice, the decoder writes straight into it. Otherwise it copies each block once more.
		more, err := decoder().DecodeAll(frame, plain[len(plain):])
		if err != nil {
			return nil, damaged("zstd: %v", err)
		}
		plain = append(plain, more...)
	}
	if int64(len(plain)) != size {
		return nil, damaged("a zstd frame holds %d bytes and claims %d", len(plain), size)
	}
	return plain, nil
}

// Numbered is a stored batch with its offset. The batch's own base offset field means nothing until it is patched.
type Numbered struct {
	Base  int64
	Batch record.Batch
}

// End returns the offset that follows the batch.
func (p Numbered) End() int64 { return p.Base + p.Batch.Span() }

// Number yields the batches of one extent from a decoded chunk: it passes over skip batches, and gives
// the following ones consecutive offsets from base until end. It changes nothing in run, which may be
// shared. If the batches do not fit the extent exactly, it ends with an error.
func Number(run []byte, skip int, base, end int64) iter.Seq2[Numbered, error] {
	return func(yield func(Numbered, error) bool) {
		for rest, i, offset := run, 0, base; offset < end; i++ {
			batch, after, err := record.Next(rest)
			if err != nil || i >= skip && offset+batch.Span() > end {
				yield(Numbered{}, damaged("a chunk does not hold offsets %d to %d", base, end-1))
				return
			}
			rest = after
			if i < skip {
				continue
			}
			if !yield(Numbered{offset, batch}, nil) {
				return
			}
			offset += batch.Span()
		}
	}
}
