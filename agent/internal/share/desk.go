package share

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/millrace/millrace/metadata/state"
)

// maxWindow bounds the records in flight in one queue, where the end of a batch takes them past the group's bound.
const maxWindow = 5000

// desk keeps this agent's fetches in one queue from asking for the same records. That only saves work: the state
// decides who gets them. Service.mu guards it.
type desk struct {
	// reading is set while a fetch has yet to say what it will ask for.
	reading bool
	// asked holds the commands that are on their way.
	asked   []*state.AcquireRecords
	waiting map[chan struct{}]struct{}
}

func (d *desk) wake() {
	for waiter := range d.waiting {
		select {
		case waiter <- struct{}{}:
		default:
		}
	}
}

// spokenFor returns the offsets of the commands that are on their way, in order.
func (d *desk) spokenFor() (ranges []state.OffsetRange) {
	for _, command := range d.asked {
		ranges = append(append(ranges, command.Records...), command.Absent...)
	}
	slices.SortFunc(ranges, func(a, b state.OffsetRange) int { return cmp.Compare(a.Base, b.Base) })
	return ranges
}

// opening is consecutive offsets that may be acquired.
type opening struct {
	state.OffsetRange
	deliveries int16
	// rank counts the records in the window before it.
	rank int64
}

// openings yields the available offsets below end that are not spoken for.
func openings(q *state.Queue, end int64, spokenFor []state.OffsetRange) iter.Seq[opening] {
	return func(yield func(opening) bool) {
		var rank int64
		offer := func(r state.OffsetRange, deliveries int16) bool {
			for base, last := r.Base, min(r.End, end); base < last; {
				for len(spokenFor) > 0 && spokenFor[0].End <= base {
					spokenFor = spokenFor[1:]
				}
				taken := state.OffsetRange{Base: last, End: last}
				if len(spokenFor) > 0 && spokenFor[0].Base < last {
					taken = spokenFor[0]
				}
				if base < taken.Base && !yield(opening{state.OffsetRange{Base: base, End: taken.Base}, deliveries, rank + base - r.Base}) {
					return false
				}
				base = taken.End
			}
			return true
		}
		for r, span := range q.All() {
			if span.Status == state.Available && !offer(r, span.Deliveries) {
				return
			}
			if span.Status != state.Absent {
				rank += r.Len()
			}
		}
		offer(state.OffsetRange{Base: q.End(), End: math.MaxInt64}, 0)
	}
}

// room is how many of an opening's first records fit a window of some size. What has been delivered is in it already.
func (o opening) room(window int64) int64 {
	if o.deliveries > 0 {
		return o.Len()
	}
	return max(min(o.Len(), window-o.rank), 0)
}
