package segment

import (
	"hash/crc32"
	"iter"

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
	// These two exist from format 2.
	encodingParts       = 4
	encodingSharedParts = 5
)

// Chunk describes one partition's batches in a chunk. Those that share one have the same Position and Length.
type Chunk struct {
	Topic     [16]byte
	Partition int32
	Position  int64 // where it starts in the object
	Length    int32 // its bytes in the object, header included
	Bytes     int32 // the bytes of its batches
	Batches   int32
	// Base is the offset of its first batch, or -1 if that is not known yet: in an intake object, unless it is copied.
	Base         int64
	Span         int64 // how many offsets its batches take
	MaxTimestamp int64
}

// Describe returns all that a chunk's description takes from its batches, or from their headers. Its Base is -1.
func Describe(topic [16]byte, partition int32, batches []record.Batch) Chunk {
	c := Chunk{Topic: topic, Partition: partition, Batches: int32(len(batches)), Base: -1, MaxTimestamp: record.NoTimestamp}
	for _, b := range batches {
		c.Bytes += int32(b.Size())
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

// InflatedSize returns what a verified chunk holds.
func InflatedSize(chunk []byte) int { return int(be.Uint32(chunk[9:])) }

// DecodeChunk verifies a chunk and returns a partition's run of batches. If the chunk was stored plain,
// the result is a part of it; otherwise it is newly allocated. The caller adds the object's name to an error.
func DecodeChunk(chunk []byte, topic [16]byte, partition int32) ([]byte, error) {
	return new(Decoder).Decode(0, chunk, topic, partition)
}

func decodePayload(chunk, owner []byte) ([]byte, error) {
	parts, err := verifiedParts(chunk, owner)
	if err != nil {
		return nil, err
	}
	return inflateParts(parts...)
}

func verifiedParts(chunk, owner []byte) ([]part, error) {
	if len(chunk) < chunkHeaderSize || int64(be.Uint32(chunk[5:])) != int64(len(chunk)-chunkHeaderSize) {
		return nil, damaged("a chunk is cut short, or its length is wrong")
	}
	if be.Uint32(chunk) != chunkChecksum(chunk, owner) {
		return nil, damaged("a chunk does not match its checksum")
	}
	return partsOf(chunk)
}

func lacksOffsets(base, end int64) error {
	return damaged("a chunk does not hold offsets %d to %d", base, end-1)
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
				yield(Numbered{}, lacksOffsets(base, end))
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
