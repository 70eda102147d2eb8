package intake

import (
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// A copied write has a chunk to itself, or a share of one, and the directory says which offsets it is to have. It is
// taken only at the partition's end, so it cannot overtake a retry, and is never withdrawn.

// copiedLast moves the copied writes behind the others.
func copiedLast(writes []*Write) []*Write {
	var copied []*Write
	ordered := writes[:0]
	for _, w := range writes {
		if w.Copied {
			copied = append(copied, w)
		} else {
			ordered = append(ordered, w)
		}
	}
	return append(ordered, copied...)
}

func (w *Write) copiedRun() segment.Run {
	run := segment.Run{Topic: w.Topic.ID, Partition: w.Partition.Index, Copied: true}
	for b := range record.Split(w.Batch) { // its framing has been checked
		run.Batches = append(run.Batches, b)
	}
	return run
}

func (w *Write) records() (count int) {
	for b := range record.Split(w.Batch) {
		count += int(b.Count())
	}
	return count
}

func describeCopied(writes []*Write, chunks []segment.Chunk) (runs []state.CopiedRun) {
	for i, c := range chunks {
		runs = append(runs, state.CopiedRun{
			Partition: writes[i].Partition, Base: c.Base, End: c.Base + c.Span,
			Position: c.Position, Length: int64(c.Length), Bytes: int64(c.Bytes), MaxTimestamp: c.MaxTimestamp,
		})
	}
	return runs
}
