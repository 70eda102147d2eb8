package extent

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// AbortedIn returns the aborted transactions that the state knows to overlap the offsets from base up to end.
// A segment's own index has those whose markers are sealed.
func AbortedIn(p *state.Partition, base, end int64) (aborted []segment.AbortedTxn) {
	for _, a := range p.AbortedIn(base, end) {
		aborted = append(aborted, segment.AbortedTxn{ProducerID: a.ProducerID, First: a.First, Last: a.Last})
	}
	return aborted
}

// Distinct orders transactions by their markers, and drops the repeats of one that spans several segments.
func Distinct(aborted []segment.AbortedTxn) []segment.AbortedTxn {
	slices.SortFunc(aborted, func(a, b segment.AbortedTxn) int { return cmp.Compare(a.Last, b.Last) })
	return slices.Compact(aborted)
}
