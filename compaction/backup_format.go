package compaction

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// The backup is a chain of objects under consecutive numbers, from a checkpoint on. Each is a
// big-endian header and one zstd frame:
//
//	 0  4  "MLRB"
//	 4  1  format version
//	 5  1  kind
//	 6  4  incarnation
//	10  8  number of the chain's checkpoint, or 0 if there is none yet
//	18  8  entries in the journal once this object is applied
//	26  8  wall clock in ms
//	34  4  CRC-32C of the frame
//	38  4  CRC-32C of the bytes above
const (
	backupPrefix     = "backup/"
	backupMagic      = "MLRB"
	backupFormatV1   = 1
	backupHeaderSize = 42
)

// BackupKind says what a backup object holds.
type BackupKind uint8

// The kinds of backup object.
const (
	// BackupCheckpoint holds a checkpoint of the state.
	BackupCheckpoint BackupKind = 1 + iota
	// BackupEntries holds journal entries, each after its length as 4 bytes.
	BackupEntries
	// BackupFence holds nothing. Recovery writes it to take the next number away from old agents.
	BackupFence
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// BackupHeader describes one object of the backup.
type BackupHeader struct {
	Kind        BackupKind
	Incarnation uint32
	Checkpoint  uint64
	Count       uint64
	WrittenMs   int64
}

func backupName(number uint64) string { return fmt.Sprintf("%s%020d", backupPrefix, number) }

func parseBackupName(name string) (number uint64, ok bool) {
	number, _ = strconv.ParseUint(strings.TrimPrefix(name, backupPrefix), 10, 64)
	return number, backupName(number) == name
}

// The zstd constructors fail only on a bad option, and these are constant.
var (
	backupEncoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
		return e
	})
	backupDecoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		return d
	})
)

func encodeBackup(h BackupHeader, payload []byte) []byte {
	frame := backupEncoder().EncodeAll(payload, nil)
	out := be.AppendUint32(append([]byte(backupMagic), backupFormatV1, byte(h.Kind)), h.Incarnation)
	out = be.AppendUint64(be.AppendUint64(be.AppendUint64(out, h.Checkpoint), h.Count), uint64(h.WrittenMs))
	out = be.AppendUint32(out, crc32.Checksum(frame, castagnoli))
	return append(be.AppendUint32(out, crc32.Checksum(out, castagnoli)), frame...)
}

// IsBackup reports whether an object that starts with these bytes is part of a backup.
func IsBackup(head []byte) bool { return strings.HasPrefix(string(head), backupMagic) }

func parseBackupHeader(data []byte) (BackupHeader, error) {
	if len(data) < backupHeaderSize || be.Uint32(data[38:]) != crc32.Checksum(data[:38], castagnoli) {
		return BackupHeader{}, fmt.Errorf("%w: a backup's header does not match its checksum", state.ErrDamaged)
	}
	if data[4] != backupFormatV1 {
		return BackupHeader{}, fmt.Errorf("%w: a backup has version %d: upgrade Millrace", state.ErrNewerFormat, data[4])
	}
	return BackupHeader{BackupKind(data[5]), be.Uint32(data[6:]), be.Uint64(data[10:]), be.Uint64(data[18:]), int64(be.Uint64(data[26:]))}, nil
}

// Backup is one decoded object of the backup. Its Kind says which other field is set.
type Backup struct {
	BackupHeader
	State   *state.State
	Entries []state.Entry
}

// DecodeBackup verifies and decodes one object of the backup.
func DecodeBackup(data []byte) (b Backup, err error) {
	if b.BackupHeader, err = parseBackupHeader(data); err != nil {
		return b, err
	}
	if be.Uint32(data[34:]) != crc32.Checksum(data[backupHeaderSize:], castagnoli) {
		return b, fmt.Errorf("%w: a backup does not match its checksum", state.ErrDamaged)
	}
	payload, err := backupDecoder().DecodeAll(data[backupHeaderSize:], nil)
	if err != nil {
		return b, fmt.Errorf("%w: %w", state.ErrDamaged, err)
	}
	if b.Kind == BackupCheckpoint {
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

// backupTip is the last object of the backup. The zero one stands for no backup at all.
type backupTip struct {
	BackupHeader
	number uint64
	// oldest is the lowest number in the bucket, which may lie below the chain.
	oldest                      uint64
	checkpointBytes, entryBytes int64
}

// overtakenAttempts bounds how often a reader starts again because the backup was trimmed under it.
const overtakenAttempts = 5

func readBackupTip(ctx context.Context, bucket objectstore.Bucket) (tip backupTip, err error) {
	for range overtakenAttempts {
		if tip, err = tryBackupTip(ctx, bucket); !errors.Is(err, objectstore.ErrNotFound) {
			break
		}
	}
	return tip, err
}

func tryBackupTip(ctx context.Context, bucket objectstore.Bucket) (tip backupTip, err error) {
	sizes := map[uint64]int64{}
	for object, err := range objectstore.List(ctx, bucket, backupPrefix, "") {
		if err != nil {
			return tip, err
		}
		if number, ok := parseBackupName(object.Name); ok {
			if tip.number, sizes[number] = number, object.Size; tip.oldest == 0 {
				tip.oldest = number
			}
		}
	}
	if tip.number == 0 {
		return tip, nil
	}
	name := backupName(tip.number)
	head, err := bucket.Get(ctx, name, 0, backupHeaderSize)
	if err != nil {
		return tip, err
	}
	if tip.BackupHeader, err = parseBackupHeader(head); err != nil {
		return tip, fmt.Errorf("%s: %w", name, err)
	}
	tip.checkpointBytes = sizes[tip.Checkpoint]
	for number, size := range sizes {
		if number > tip.Checkpoint {
			tip.entryBytes += size
		}
	}
	return tip, nil
}

// loadChain returns the state that the backup holds up to tip, and when the last of it was written.
func loadChain(ctx context.Context, bucket objectstore.Bucket, tip backupTip) (s *state.State, writtenMs int64, err error) {
	s = state.New()
	for number := tip.Checkpoint; number > 0 && number <= tip.number; number++ {
		name := backupName(number)
		data, err := bucket.Get(ctx, name, 0, objectstore.ToEnd)
		if err != nil {
			return nil, 0, fmt.Errorf("reading the backup: %w", err)
		}
		b, err := DecodeBackup(data)
		if err == nil {
			s, err = b.applyTo(s)
		}
		if err != nil {
			return nil, 0, fmt.Errorf("%s: %w", name, err)
		}
		if b.Kind != BackupFence {
			writtenMs = b.WrittenMs
		}
	}
	return s, writtenMs, nil
}

func (b Backup) applyTo(s *state.State) (*state.State, error) {
	if b.State != nil {
		s = b.State
	}
	for _, entry := range b.Entries {
		if _, err := s.Apply(entry); err != nil {
			return nil, err
		}
	}
	if s.Count != b.Count {
		return nil, fmt.Errorf("%w: it should end at entry %d, and ends at %d", state.ErrGap, b.Count, s.Count)
	}
	return s, nil
}

// LoadBackup returns the state as the bucket's backup has it, which is some seconds behind etcd's.
func LoadBackup(ctx context.Context, bucket objectstore.Bucket) (s *state.State, err error) {
	for range overtakenAttempts {
		var tip backupTip
		if tip, err = readBackupTip(ctx, bucket); err != nil {
			return nil, err
		}
		if s, _, err = loadChain(ctx, bucket, tip); !errors.Is(err, objectstore.ErrNotFound) {
			break
		}
	}
	return s, err
}
