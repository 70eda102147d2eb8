package segment

import (
	"slices"

	"github.com/millrace/millrace/internal/record"
)

const (
	// maxCopyLossPercent is how much larger a segment may be for taking frames over, rather than compressing afresh.
	maxCopyLossPercent = 4
	// copiesPerTrial is how many spans are copied on the strength of one that was done both ways.
	copiesPerTrial = 32
)

// seekEntry is one zstd frame's lengths, stored and inflated.
type seekEntry struct{ length, size int }

// span gathers the batches of one stretch of a sealed log, and compresses them: as one frame, or by taking over
// the frames that their records came in. How much that loses depends on the data, so it is tried now and then.
type span struct {
	// plain holds the batches, but of those in apart only the headers.
	plain         []byte
	apart         []heldFrame
	size, batches int

	// copies is how many more spans may be copied, if their batches are not far smaller than triedBatchBytes.
	copies, triedBatchBytes int

	// work is about how many bytes zstd could have compressed in the time that all spans took.
	work int

	whole, stored []byte
	entries       []seekEntry
}

// heldFrame is records of this size that belong at a position of span.plain.
type heldFrame struct {
	at, size int
	frame    []byte
}

// add returns the span's copy of the batch, or of its header.
func (s *span) add(p Packed) record.Batch {
	s.plain, s.size, s.batches = append(s.plain, p.Batch...), s.size+p.Batch.Size(), s.batches+1
	if p.Frame != nil {
		s.apart = append(s.apart, heldFrame{len(s.plain), p.Batch.Size() - len(p.Batch), p.Frame})
	}
	return s.plain[len(s.plain)-len(p.Batch):]
}

// encode fills stored and entries, and empties the span.
func (s *span) encode() (err error) {
	switch mostlyApart := len(s.plain) <= s.size/8; {
	case !mostlyApart:
		err = s.compressAfresh()
	case s.batches == 1:
		s.copyFrames()
	case s.copies > 0 && s.size/s.batches >= s.triedBatchBytes/2:
		s.copyFrames()
		s.copies--
	default:
		s.copyFrames()
		copied := len(s.stored)
		err = s.compressAfresh()
		if s.copies, s.triedBatchBytes = 0, s.size/s.batches; copied <= len(s.stored)*(100+maxCopyLossPercent)/100 {
			s.copies = copiesPerTrial
		}
	}
	clear(s.apart)
	s.plain, s.apart, s.size, s.batches = s.plain[:0], s.apart[:0], 0, 0
	return err
}

func (s *span) compress(plain []byte) {
	if before := len(s.stored); len(plain) > 0 {
		s.stored = frameEncoder().EncodeAll(plain, s.stored)
		s.entries, s.work = append(s.entries, seekEntry{len(s.stored) - before, len(plain)}), s.work+len(plain)
	}
}

func (s *span) copyFrames() {
	s.stored, s.entries = s.stored[:0], s.entries[:0]
	done := 0
	for _, held := range s.apart {
		s.compress(s.plain[done:held.at])
		s.stored, s.entries, done = append(s.stored, held.frame...), append(s.entries, seekEntry{len(held.frame), held.size}), held.at
	}
	s.compress(s.plain[done:])
	s.work += len(s.stored)
}

func (s *span) compressAfresh() (err error) {
	s.stored, s.entries = s.stored[:0], s.entries[:0]
	if len(s.apart) == 0 {
		s.compress(s.plain)
		return nil
	}
	s.whole = slices.Grow(s.whole[:0], s.size+inflateSlack)
	done := 0
	for _, held := range s.apart {
		if s.whole, err = (part{partZstd, held.size, held.frame}).inflateTo(append(s.whole, s.plain[done:held.at]...)); err != nil {
			return err
		}
		done = held.at
	}
	s.compress(append(s.whole, s.plain[done:]...))
	return nil
}
