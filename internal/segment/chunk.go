package segment

import (
	"fmt"
	"hash/crc32"
	"iter"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace/millrace/internal/record"
)

const (
	// MaxChunkBytes is where a partition's run is cut into another chunk, since a reader must fetch and
	// inflate a chunk whole. Only a single larger batch exceeds it.
	MaxChunkBytes = 4 << 20

	// maxInflatedBytes bounds what a chunk, or a block of frames, may claim to hold.
	maxInflatedBytes = framesPerBlock * (record.MaxUncompressedBytes + record.HeaderSize)

	// minCompressBytes is the size below which zstd's framing eats what it saves.
	minCompressBytes = 256

	chunkHeaderSize = 13
	encodingPlain   = 1
	encodingZstd    = 2
)

// The zstd constructors fail only on a bad option, and these are constant. Both serve many goroutines.
var (
	chunkEncoder = sync.OnceValue(func() *zstd.Encoder { return newEncoder(false) })
	decoder      = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(maxInflatedBytes),
			zstd.WithDecodeAllCapLimit(true))
		return d
	})
	scratchPool = sync.Pool{New: func() any { return new([]byte) }}
)

func newEncoder(checksum bool) *zstd.Encoder {
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(checksum))
	return e
}

func releaseScratch(scratch *[]byte) {
	if cap(*scratch) <= 4*MaxChunkBytes {
		scratchPool.Put(scratch)
	}
}

// Chunk describes one chunk of an intake object or pack.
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

// AppendChunk encodes consecutive batches of one partition as one chunk at the end of object. The
// result's Base is -1. It may be called from many goroutines.
func AppendChunk(object []byte, topic [16]byte, partition int32, batches []record.Batch) ([]byte, Chunk) {
	start := len(object)
	c := Describe(topic, partition, batches)
	c.Position = int64(start)
	compressible := 0
	for _, b := range batches {
		if b.Codec() == record.None {
			compressible += len(b)
		}
	}
	object = append(object, make([]byte, chunkHeaderSize)...)
	payloadAt := len(object)
	encoding := byte(encodingPlain)
	if compressible >= minCompressBytes && compressible >= int(c.Bytes)/4 {
		object = appendCompressed(object, batches)
		if saved := int(c.Bytes) - (len(object) - payloadAt); saved >= int(c.Bytes)/16 {
			encoding = encodingZstd
		}
	}
	if encoding == encodingPlain {
		object = appendBatches(object[:payloadAt], batches)
	}
	chunk := object[start:]
	chunk[4] = encoding
	be.PutUint32(chunk[5:], uint32(len(chunk)-chunkHeaderSize))
	be.PutUint32(chunk[9:], uint32(c.Bytes))
	be.PutUint32(chunk, chunkChecksum(chunk, topic, partition))
	c.Length = int32(len(chunk))
	return object, c
}

func appendBatches(dst []byte, batches []record.Batch) []byte {
	for _, b := range batches {
		dst = append(dst, b...)
	}
	return dst
}

func appendCompressed(dst []byte, batches []record.Batch) []byte {
	if len(batches) == 1 {
		return chunkEncoder().EncodeAll(batches[0], dst)
	}
	scratch := scratchPool.Get().(*[]byte)
	defer releaseScratch(scratch)
	*scratch = appendBatches((*scratch)[:0], batches)
	return chunkEncoder().EncodeAll(*scratch, dst)
}

func chunkChecksum(chunk []byte, topic [16]byte, partition int32) uint32 {
	var owner [20]byte
	copy(owner[:], topic[:])
	be.PutUint32(owner[16:], uint32(partition))
	return crc32.Update(crc32.Checksum(owner[:], castagnoli), castagnoli, chunk[4:])
}

// CheckChunk verifies that chunk is exactly one undamaged chunk of the given partition.
func CheckChunk(chunk []byte, topic [16]byte, partition int32) error {
	if len(chunk) < chunkHeaderSize || int64(be.Uint32(chunk[5:])) != int64(len(chunk)-chunkHeaderSize) {
		return damaged("a chunk is cut short, or its length is wrong")
	}
	if be.Uint32(chunk) != chunkChecksum(chunk, topic, partition) {
		return damaged("a chunk of partition %d does not match its checksum", partition)
	}
	return nil
}

// DecodeChunk verifies a chunk and returns its run of batches. If the chunk was stored plain, the
// result is a part of it; otherwise it is newly allocated. The caller adds the object's name to an error.
func DecodeChunk(chunk []byte, topic [16]byte, partition int32) ([]byte, error) {
	if err := CheckChunk(chunk, topic, partition); err != nil {
		return nil, err
	}
	payload, size := chunk[chunkHeaderSize:], int64(be.Uint32(chunk[9:]))
	switch chunk[4] {
	case encodingPlain:
		if int64(len(payload)) != size {
			return nil, damaged("a chunk holds %d bytes and claims %d", len(payload), size)
		}
		return payload, nil
	case encodingZstd:
		return inflate(payload, size)
	}
	return nil, fmt.Errorf("%w (chunk encoding %d)", ErrNewerFormat, chunk[4])
}

func inflate(frame []byte, size int64) ([]byte, error) {
	const slack = 16 // lets the decoder copy in wide steps up to the end
	if size > maxInflatedBytes {
		return nil, damaged("a zstd frame claims %d bytes", size)
	}
	plain, err := decoder().DecodeAll(frame, make([]byte, 0, size+slack))
	if err != nil {
		return nil, damaged("zstd: %v", err)
	}
	if int64(len(plain)) != size {
		return nil, damaged("a zstd frame holds %d bytes and claims %d", len(plain), size)
	}
	return plain, nil
}

// Placed is a stored batch with its offset. The batch's own base offset field means nothing until it is patched.
type Placed struct {
	Base  int64
	Batch record.Batch
}

// End returns the offset that follows the batch.
func (p Placed) End() int64 { return p.Base + p.Batch.Span() }

// Place yields the batches of one extent from a decoded chunk: it passes over skip batches, and gives
// the following ones consecutive offsets from base until end. It changes nothing in run, which may be
// shared. If the batches do not fit the extent exactly, it ends with an error.
func Place(run []byte, skip int, base, end int64) iter.Seq2[Placed, error] {
	return func(yield func(Placed, error) bool) {
		for rest, i, offset := run, 0, base; offset < end; i++ {
			batch, after, err := record.Next(rest)
			if err != nil || i >= skip && offset+batch.Span() > end {
				yield(Placed{}, damaged("a chunk does not hold offsets %d to %d", base, end-1))
				return
			}
			rest = after
			if i < skip {
				continue
			}
			if !yield(Placed{offset, batch}, nil) {
				return
			}
			offset += batch.Span()
		}
	}
}
