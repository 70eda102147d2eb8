package segment

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

const (
	// FooterSize is the length of the footer that ends an intake object or pack.
	FooterSize = 13
	magic      = "MLRC"
	// sharesLast stands for the length of a chunk that the entry before has given already.
	sharesLast = 0
)

// Topic is what recovery needs to bring a topic back.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions int32
	Configs    map[string]string // only those set on the topic itself
}

// Directory describes an intake object or a pack. Its chunks are in order, and leave no gaps.
type Directory struct {
	WrittenMs int64
	Topics    []Topic
	Chunks    []Chunk
	// Provenance, which is opaque here, ties an intake object to the journal. It exists from format 2.
	Provenance []byte
}

// AppendDirectory finishes an object with its directory and footer. It panics if a chunk's topic is
// not listed, since such an object could not be recovered.
func AppendDirectory(object []byte, d Directory) []byte {
	start := len(object)
	object = appendInts(object, d.WrittenMs, int64(len(d.Topics)))
	indexes := make(map[[16]byte]int64, len(d.Topics))
	for i, t := range d.Topics {
		indexes[t.ID] = int64(i)
		object = appendString(append(object, t.ID[:]...), t.Name)
		object = appendInts(object, int64(t.Partitions), int64(len(t.Configs)))
		for _, key := range slices.Sorted(maps.Keys(t.Configs)) {
			object = appendString(appendString(object, key), t.Configs[key])
		}
	}
	object = appendInts(object, int64(len(d.Chunks)))
	for i, c := range d.Chunks {
		if i > 0 && c.Position == d.Chunks[i-1].Position {
			c.Length = sharesLast
		}
		index, ok := indexes[c.Topic]
		if !ok {
			panic(fmt.Sprintf("segment: the directory lacks topic %x", c.Topic))
		}
		object = appendInts(object, index, int64(c.Partition), int64(c.Length), int64(c.Bytes), int64(c.Batches),
			c.Base, c.Span, c.MaxTimestamp-d.WrittenMs)
	}
	layout := format.V1
	if len(d.Provenance) > 0 {
		layout, object = format.V2, append(appendInts(object, int64(len(d.Provenance))), d.Provenance...)
	}
	footerAt := len(object)
	object = be.AppendUint32(be.AppendUint32(object, 0), uint32(footerAt-start))
	object = append(append(object, byte(layout)), magic...)
	be.PutUint32(object[footerAt:], directoryChecksum(object[start:footerAt], object[footerAt:]))
	return object
}

func directoryChecksum(directory, footer []byte) uint32 {
	return crc32.Update(crc32.Checksum(directory, castagnoli), castagnoli, footer[4:])
}

// TrailerSize returns the length of directory and footer together, given at least an object's last FooterSize bytes.
func TrailerSize(tail []byte) (int64, error) {
	if len(tail) < FooterSize || string(tail[len(tail)-len(magic):]) != magic {
		return 0, damaged("it does not end in a footer: it is cut short, or not an intake object or pack")
	}
	return int64(be.Uint32(tail[len(tail)-FooterSize+4:])) + FooterSize, nil
}

// ParseDirectory reads the directory from a whole object, or from at least its last TrailerSize bytes.
func ParseDirectory(tail []byte) (Directory, error) {
	size, err := TrailerSize(tail)
	if err != nil {
		return Directory{}, err
	}
	if size > int64(len(tail)) {
		return Directory{}, damaged("its directory is cut short")
	}
	body, footer := tail[int64(len(tail))-size:len(tail)-FooterSize], tail[len(tail)-FooterSize:]
	if be.Uint32(footer) != directoryChecksum(body, footer) {
		return Directory{}, damaged("its directory does not match its checksum")
	}
	if err := checkLayout(footer[8], format.V1, format.V2); err != nil {
		return Directory{}, err
	}
	r := varints{rest: body}
	d := Directory{WrittenMs: r.int64()}
	for n := r.int32(); n > 0 && !r.broken; n-- {
		d.Topics = append(d.Topics, r.topic())
	}
	position := int64(0)
	for n := r.int32(); n > 0 && !r.broken; n-- {
		index := int(r.int32())
		if index >= len(d.Topics) {
			return Directory{}, damaged("a chunk names no topic of the directory")
		}
		c := Chunk{Topic: d.Topics[index].ID, Partition: r.int32(), Position: position, Length: r.int32(), Bytes: r.int32(),
			Batches: r.int32(), Base: r.int64(), Span: r.int64(), MaxTimestamp: r.int64() + d.WrittenMs}
		if last := len(d.Chunks) - 1; c.Length == sharesLast && last >= 0 {
			c.Position, c.Length = d.Chunks[last].Position, d.Chunks[last].Length
		}
		d.Chunks, position = append(d.Chunks, c), c.end()
	}
	if format.Version(footer[8]) >= format.V2 {
		d.Provenance = r.take(int(r.int32()))
	}
	if r.broken || len(r.rest) > 0 {
		return Directory{}, damaged("its directory is malformed")
	}
	return d, nil
}

// In returns the chunk's bytes within the whole object, or fewer if the object is cut short.
func (c Chunk) In(object []byte) []byte {
	size := int64(len(object))
	return object[min(c.Position, size):min(c.end(), size)]
}

func appendInts(dst []byte, values ...int64) []byte {
	for _, v := range values {
		dst = binary.AppendVarint(dst, v)
	}
	return dst
}

func appendString(dst []byte, s string) []byte { return append(appendInts(dst, int64(len(s))), s...) }

// varints reads what appendInts and appendString wrote. After a fault it reads zeros.
type varints struct {
	rest   []byte
	broken bool
}

func (r *varints) fail() { r.rest, r.broken = nil, true }

func (r *varints) int64() int64 {
	v, n := binary.Varint(r.rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// int32 reads a count, size or index, which is never negative.
func (r *varints) int32() int32 {
	v := r.int64()
	if v < 0 || v > math.MaxInt32 {
		r.fail()
		return 0
	}
	return int32(v)
}

func (r *varints) take(n int) []byte {
	if n > len(r.rest) {
		r.fail()
		return nil
	}
	out := r.rest[:n]
	r.rest = r.rest[n:]
	return out
}

func (r *varints) checksum() uint32 {
	if sum := r.take(crc32.Size); !r.broken {
		return le.Uint32(sum)
	}
	return 0
}

func (r *varints) string() string { return string(r.take(int(r.int32()))) }

func (r *varints) topic() (t Topic) {
	copy(t.ID[:], r.take(len(t.ID)))
	t.Name, t.Partitions = r.string(), r.int32()
	for n := r.int32(); n > 0 && !r.broken; n-- {
		if t.Configs == nil {
			t.Configs = map[string]string{}
		}
		key := r.string()
		t.Configs[key] = r.string()
	}
	return t
}
