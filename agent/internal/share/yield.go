package share

import (
	"slices"
	"time"

	"github.com/millrace/millrace/metadata/state"
)

// A client that fetches ahead cannot acknowledge until that fetch is answered. If the window is full of records that
// it holds, the whole group would wait for the fetch's time. So it is answered early, and later each time if it is just slow.

// firstPatience doubles with each yield, up to maxYields times.
const firstPatience, maxYields = 250 * time.Microsecond, 20

// blocksOthers reports whether the member holds records in a queue that has a backlog, and how long its fetch may then wait.
func (f *fetching) blocksOthers() (patience time.Duration, blocks bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range f.Wants {
		if _, served := f.session.served[f.Wants[i].Partition]; !served || f.desks[i].reading {
			continue
		}
		v := f.look(&f.Wants[i])
		if v.queue != nil && v.queue.End() < v.end && slices.ContainsFunc(v.queue.Spans, func(span state.Span) bool {
			return span.Status == state.Held && span.Lock.Member == f.session.Member
		}) {
			return firstPatience << f.session.yields, true
		}
	}
	return 0, false
}

func (f *fetching) yielded() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.session.yields = min(f.session.yields+1, maxYields)
}
