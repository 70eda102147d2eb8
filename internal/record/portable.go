package record

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// Our decoders read more than consumers' do. A batch that one of those cannot inflate stops it for good,
// so a produced batch must keep to what all of them read.

var (
	lz4Magic = []byte("\x04\x22\x4d\x18")

	errLZ4Frames    = errors.New("they must be exactly one frame, of the standard format and with independent blocks")
	errGzipMembers  = errors.New("they must be exactly one member")
	errXerialFormat = errors.New("their framing has no version")
)

// checkLZ4Frame looks only at the framing, and leaves the rest to the decoder.
func checkLZ4Frame(src []byte) error {
	const (
		headerSize, wordSize                                         = 7, 4
		independent, blockChecksums, contentSize, checksum, rawBlock = 0x20, 0x10, 0x08, 0x04, 1 << 31
	)
	if len(src) < headerSize || !bytes.HasPrefix(src, lz4Magic) || src[len(lz4Magic)]&independent == 0 {
		return errLZ4Frames
	}
	ifSet := func(flag byte, size int64) int64 {
		if src[len(lz4Magic)]&flag == 0 {
			return 0
		}
		return size
	}
	for at := headerSize + ifSet(contentSize, 8); at+wordSize <= int64(len(src)); {
		word := binary.LittleEndian.Uint32(src[at:])
		if at += wordSize; word == 0 {
			if at+ifSet(checksum, wordSize) == int64(len(src)) {
				return nil
			}
			break
		}
		at += int64(word&^rawBlock) + ifSet(blockChecksums, wordSize)
	}
	return errLZ4Frames
}
