package backup

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// foundRun is a chunk of a copy, with the offsets that its directory gives it.
type foundRun struct {
	segment.Chunk
	object  state.ObjectID
	records int64
}

// fillCopy gives a copy's leftovers the offsets that they were sent for. No other record can have had those: a copy is opened
// only once the bucket knows of all its runs, so one that is left over in an open topic was refused. Where a damaged object
// leaves a hole, the copy ends there, and `millrace migrate copy` brings the rest again.
func (r *replayer) fillCopy(id state.PartitionID) {
	runs := r.left[id].copied
	// Of two copiers' runs from one offset, either may have been taken, and the other's successors need not fit it.
	// So the chain that reaches furthest is followed.
	slices.SortStableFunc(runs, func(a, b foundRun) int { return cmp.Compare(b.Base, a.Base) })
	reach, first := map[int64]int64{}, map[int64]foundRun{}
	for _, run := range runs {
		if end := max(run.Base+run.Span, reach[run.Base+run.Span]); end > reach[run.Base] {
			reach[run.Base], first[run.Base] = end, run
		}
	}
	for p := r.Partition(id); first[p.End].Span > 0; {
		run := first[p.End]
		r.AppendCopied(run.object, state.CopiedRun{
			Partition: id, Base: run.Base, End: run.Base + run.Span,
			Position: run.Position, Length: int64(run.Length), Bytes: int64(run.Bytes), MaxTimestamp: run.MaxTimestamp,
		})
		r.report.ReplayedRecords += run.records
	}
	r.kept = append(r.kept, id)
}
