package segment

import (
	"context"
	"errors"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/objectstore"
)

// Salvage reads what it can of a sealed log that may be damaged, and needs none of its indexes. It calls
// visit in order: with the batches of each frame that is sound, and with nil for whatever is not.
func Salvage(ctx context.Context, src Source, logName string, visit func(run []byte) error) error {
	src = &Window{Source: src}
	r, err := OpenLog(ctx, src, logName)
	switch {
	case errors.Is(err, objectstore.ErrNotFound), errors.Is(err, errOtherSegment):
		return visit(nil)
	case errors.Is(err, ErrDamaged):
		return salvageFromStart(ctx, src, logName, visit)
	case err != nil:
		return err
	}
	for i := range r.frames {
		run, err := r.readFrames(ctx, r.frames[i:i+1])
		if errors.Is(err, ErrDamaged) {
			run, err = nil, nil
		}
		if err == nil {
			err = visit(run)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// salvageFromStart does without the seek table, by zstd's own framing and checksums. It ends at the first
// fault, since what looks like a frame after that may be a producer's bytes.
func salvageFromStart(ctx context.Context, src Source, name string, visit func(run []byte) error) error {
	var begun []byte // a header whose records are in the next frame
	for position := int64(0); ; {
		head, err := src.Get(ctx, name, position, zstd.HeaderMaxSize)
		if err != nil {
			return err
		}
		if len(head) >= 4 && le.Uint32(head) == summaryMagic {
			return nil
		}
		run, length, err := readUnlistedFrame(ctx, src, name, position, head)
		if errors.Is(err, ErrDamaged) {
			return visit(nil)
		}
		if err != nil {
			return err
		}
		position, begun = position+length, append(begun, run...)
		if whole := wholeBatches(begun); whole > 0 {
			if err := visit(begun[:whole]); err != nil {
				return err
			}
			begun = begun[whole:]
		}
		if len(begun) > record.HeaderSize {
			return visit(nil)
		}
	}
}

// wholeBatches returns the length of those that a run begins with.
func wholeBatches(run []byte) (length int) {
	for b := range record.Split(run) {
		length += len(b)
	}
	return length
}

func readUnlistedFrame(ctx context.Context, src Source, name string, position int64, head []byte) (run []byte, length int64, err error) {
	const mostWithoutSize = 1 << 10 // the encoder leaves out the size of a frame that is smaller
	var h zstd.Header
	if h.Decode(head) != nil || !h.HasCheckSum || h.FrameContentSize > maxInflatedBytes {
		return nil, 0, ErrDamaged
	}
	length = int64(h.HeaderSize)
	for last := false; !last; {
		header, err := src.Get(ctx, name, position+length, blockHeaderSize)
		if err != nil {
			return nil, 0, err
		}
		if len(header) < blockHeaderSize || length > maxInflatedBytes {
			return nil, 0, ErrDamaged
		}
		var more int
		more, last = blockLength(header)
		length += int64(more)
	}
	length += frameChecksumSize
	frame, err := src.Get(ctx, name, position, length)
	if err != nil {
		return nil, 0, err
	}
	if run, err = checkingDecoder().DecodeAll(frame, make([]byte, 0, max(h.FrameContentSize, mostWithoutSize))); err != nil {
		return nil, 0, ErrDamaged
	}
	return run, length, nil
}
