package state

// gapBytes is the size of the batch without records that carries a consumer across a gap.
const gapBytes = 61

// Skip moves a partition's end up to an offset, at most 2^31-1 further, and gives those between to no record.
// The state must be of format 2 or later.
func (r *Recovery) Skip(id PartitionID, to int64) {
	if p := r.s.Partition(id); to > p.End {
		r.s.appendExtent(id, p, Extent{Base: p.End, End: to, Bytes: gapBytes, MaxTimestamp: r.s.nowMs})
		p.End = to
	}
}
