package backup

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// The backup is a chain of objects under consecutive numbers, from a checkpoint on. Each is a
// big-endian header and one zstd frame:
//
//	 0  4  "MLRB"
//	 4  1  the cluster's format
//	 5  1  kind
//	 6  4  incarnation
//	10  8  number of the chain's checkpoint, or 0 if there is none yet
//	18  8  entries in the journal once this object is applied
//	26  8  wall clock in ms
//	34  4  CRC-32C of the frame
//	38  4  CRC-32C of the bytes above
//	42  8  from format 2: the journal's History at that entry
//	50  4  from format 2: CRC-32C of the bytes above
const (
	// Prefix is the part of the bucket that holds the backup.
	Prefix        = "backup/"
	magic         = "MLRB"
	headerSizeV1  = 42
	maxHeaderSize = 54
)

// Kind says what a backup object holds.
type Kind uint8

// The kinds of backup object.
const (
	// Checkpoint holds a checkpoint of the state.
	Checkpoint Kind = 1 + iota
	// Entries holds journal entries, each after its length as 4 bytes.
	Entries
	// Fence holds nothing. Recovery writes it to take the next number away from old agents.
	Fence
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Header describes one object of the backup.
type Header struct {
	Kind        Kind
	Incarnation uint32
	Checkpoint  uint64
	Count       uint64
	WrittenMs   int64
	Format      format.Version
	History     state.History
}

func (h Header) size() int {
	if h.Format < format.V2 {
		return headerSizeV1
	}
	return maxHeaderSize
}

// Name returns the name of the object under a number.
func Name(number uint64) string { return fmt.Sprintf("%s%020d", Prefix, number) }

func parseName(name string) (number uint64, ok bool) {
	number, _ = strconv.ParseUint(strings.TrimPrefix(name, Prefix), 10, 64)
	return number, Name(number) == name
}

// The zstd constructors fail only on a bad option, and these are constant.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		return d
	})
)

func encode(h Header, payload []byte) []byte {
	frame := encoder().EncodeAll(payload, nil)
	out := be.AppendUint32(append([]byte(magic), byte(h.Format), byte(h.Kind)), h.Incarnation)
	out = be.AppendUint64(be.AppendUint64(be.AppendUint64(out, h.Checkpoint), h.Count), uint64(h.WrittenMs))
	out = be.AppendUint32(out, crc32.Checksum(frame, castagnoli))
	if out = sealed(out); h.Format >= format.V2 {
		out = sealed(be.AppendUint64(out, uint64(h.History)))
	}
	return append(out, frame...)
}

// sealed appends the checksum of a header so far.
func sealed(header []byte) []byte { return be.AppendUint32(header, crc32.Checksum(header, castagnoli)) }

func checkSeal(data []byte, size int) error {
	if end := size - crc32.Size; len(data) < size || be.Uint32(data[end:]) != crc32.Checksum(data[:end], castagnoli) {
		return fmt.Errorf("%w: a backup's header does not match its checksum", state.ErrDamaged)
	}
	return nil
}

// IsBackup reports whether an object that starts with these bytes is part of a backup.
func IsBackup(head []byte) bool { return strings.HasPrefix(string(head), magic) }

func parseHeader(data []byte) (Header, error) {
	if err := checkSeal(data, headerSizeV1); err != nil {
		return Header{}, err
	}
	h := Header{Kind(data[5]), be.Uint32(data[6:]), be.Uint64(data[10:]), be.Uint64(data[18:]), int64(be.Uint64(data[26:])), format.Version(data[4]), 0}
	if err := h.Format.CheckReadable(); err != nil {
		return Header{}, fmt.Errorf("a backup is %w", err)
	}
	if err := checkSeal(data, h.size()); err != nil {
		return Header{}, err
	}
	if h.Format >= format.V2 {
		h.History = state.History(be.Uint64(data[headerSizeV1:]))
	}
	return h, nil
}

// unwrap checks a whole object against its checksums.
func unwrap(data []byte) (h Header, frame []byte, err error) {
	if h, err = parseHeader(data); err != nil {
		return h, nil, err
	}
	if frame = data[h.size():]; be.Uint32(data[34:]) != crc32.Checksum(frame, castagnoli) {
		return h, nil, fmt.Errorf("%w: a backup does not match its checksum", state.ErrDamaged)
	}
	return h, frame, nil
}

// Object is one decoded object of the backup. Its Kind says which other field is set.
type Object struct {
	Header
	State   *state.State
	Entries []state.Entry
}

// Decode verifies and decodes one object of the backup.
func Decode(data []byte) (b Object, err error) {
	var frame []byte
	if b.Header, frame, err = unwrap(data); err != nil {
		return b, err
	}
	payload, err := decoder().DecodeAll(frame, nil)
	if err != nil {
		return b, fmt.Errorf("%w: %w", state.ErrDamaged, err)
	}
	if b.Kind == Checkpoint {
		b.State, err = state.Restore(payload)
		return b, err
	}
	for len(payload) > 0 {
		if len(payload) < 4 || int64(be.Uint32(payload)) > int64(len(payload)-4) {
			return b, fmt.Errorf("%w: a backed-up entry is cut short", state.ErrDamaged)
		}
		end := 4 + int(be.Uint32(payload))
		entry, err := state.DecodeEntry(payload[4:end])
		if err != nil {
			return b, err
		}
		b.Entries, payload = append(b.Entries, entry), payload[end:]
	}
	return b, nil
}
