package segment

import (
	"bytes"
	"slices"
)

// A run of a few KiB costs zstd two to four times the CPU of a large one for each byte, and shrinks
// half as well. So small runs that lie side by side in an intake object are compressed as one chunk.
const (
	// maxShareBytes is the size from which a run gains too little by sharing.
	maxShareBytes = 8 << 10
	// maxSharedBytes bounds what a reader inflates for the sake of one share.
	maxSharedBytes = 32 << 10

	shareHeaderSize = ownerSize + 4
)

// countSharing returns how many of the first runs go in one chunk, and the size of its payload.
func countSharing(runs []Run) (n, size int) {
	for _, run := range runs {
		share := shareHeaderSize + run.size()
		again := func(earlier Run) bool { return earlier.Partition == run.Partition && earlier.Topic == run.Topic }
		if share > maxShareBytes || size+share > maxSharedBytes || slices.ContainsFunc(runs[:n], again) {
			break
		}
		n, size = n+1, size+share
	}
	if n < 2 {
		return 1, runs[0].size()
	}
	return n, size
}

func appendShares(dst []byte, runs []Run) []byte {
	for _, run := range runs {
		dst = be.AppendUint32(append(dst, ownerOf(run.Topic, run.Partition)...), uint32(run.size()))
		dst = appendBatches(dst, run.Batches)
	}
	return dst
}

// IsShared reports whether a chunk says that it holds several partitions' batches.
func IsShared(chunk []byte) bool {
	return len(chunk) >= chunkHeaderSize && (chunk[4] == encodingShared || chunk[4] == encodingSharedParts)
}

// Shares is the inflated payload of a shared chunk.
type Shares []byte

// DecodeShared verifies and inflates a chunk for which IsShared holds.
func DecodeShared(chunk []byte) (Shares, error) { return decodePayload(chunk, nil) }

// Of returns one partition's run of batches.
func (s Shares) Of(topic [16]byte, partition int32) ([]byte, error) {
	for owner := ownerOf(topic, partition); len(s) >= shareHeaderSize; {
		end := shareHeaderSize + int64(be.Uint32(s[ownerSize:]))
		if end > int64(len(s)) {
			break
		}
		if bytes.HasPrefix(s, owner) {
			return s[shareHeaderSize:end:end], nil
		}
		s = s[end:]
	}
	return nil, damaged("a shared chunk holds nothing of partition %d", partition)
}

// Decoder decodes the chunks of one object. Taken in their order, a shared one is inflated only once.
type Decoder struct {
	position int64
	shares   Shares
}

// Decode is DecodeChunk for the chunk at a position of the object.
func (d *Decoder) Decode(position int64, chunk []byte, topic [16]byte, partition int32) (_ []byte, err error) {
	if !IsShared(chunk) {
		return decodePayload(chunk, ownerOf(topic, partition))
	}
	if d.shares == nil || d.position != position {
		d.position = position
		if d.shares, err = DecodeShared(chunk); err != nil {
			return nil, err
		}
	}
	return d.shares.Of(topic, partition)
}
