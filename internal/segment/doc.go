// Package segment holds the formats and names of the objects that carry records: intake objects,
// packs and sealed segments. docs/storage.md describes them byte by byte.
//
// An intake object or a pack is
//
//	chunk ... | directory | footer
//
// A chunk holds consecutive whole batches of one partition, and can be decoded from its own bytes:
//
//	0  4  CRC-32C of topic id (16 bytes), partition (4) and the rest of the chunk
//	4  1  encoding: 1 plain, 2 zstd frames, 3 shared, 4 parts, 5 shared parts
//	5  4  length of the payload
//	9  4  length of the payload once inflated
//	13    payload
//
// In an intake object, partitions with few bytes share a chunk. Its checksum covers just the rest of
// the chunk, and its payload inflates to one share after another:
//
//	0  16  topic id
//	16  4  partition
//	20  4  length of the batches
//	24     batches
//
// From format 2 a payload may be parts, each of which inflates by itself:
//
//	0  1  kind: 1 plain, 2 zstd frames, 3 an S2 block, 4 a batch's header and then its records in a zstd frame
//	1  4  length of the data
//	5  4  length of the data once inflated
//	9     data
//
// The footer locates the directory, which describes the object without etcd:
//
//	0  4  CRC-32C of the directory and the rest of the footer
//	4  4  length of the directory
//	8  1  the format from which its layout exists: 2 if the directory ends in a provenance, or else 1
//	9  4  "MLRC"
//
// Fixed-width integers are big-endian.
package segment

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

var (
	// ErrDamaged means that an object's bytes are not the ones that were written.
	ErrDamaged = errors.New("damaged object")
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func damaged(message string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(message, args...))
}

// checkLayout checks an object's version, which is the format from which its layout exists.
func checkLayout(version byte, known ...format.Version) error {
	if slices.Contains(known, format.Version(version)) {
		return nil
	}
	return cmp.Or(format.Version(version).CheckReadable(), damaged("it has no layout of format %d", version))
}
