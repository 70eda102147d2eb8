package state

import (
	"math"

	"github.com/millrace/millrace/internal/format"
)

// gapBytes is the size of the batch without records that carries a consumer across a gap.
const gapBytes = 61

// maxGap is the most offsets that such a batch can span.
const maxGap = math.MaxInt32

// Skip moves a partition's end up to an offset, and gives those between to no record. A gap needs format 2,
// so a state that is older is raised.
func (r *Recovery) Skip(id PartitionID, to int64) {
	for p := r.s.change(id); p.End < to; {
		end := min(to, p.End+maxGap)
		r.s.Format = max(r.s.Format, format.V2)
		r.s.appendExtent(id, p, Extent{Base: p.End, End: end, Bytes: gapBytes, MaxTimestamp: r.s.nowMs})
		p.End = end
	}
}
