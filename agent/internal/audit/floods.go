package audit

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/wait"
)

const (
	// summaryInterval is how long repeats are counted before they are written.
	summaryInterval = time.Minute
	// In that time so many different events are told apart, and so many of one caller. The others are
	// counted by caller and outcome, for maxCallers callers, and past those by outcome alone.
	maxEvents, maxEventsOfOne, maxCallers = 1000, 100, 1000

	// variousActions is the Action of such a count.
	variousActions = "various"
)

type caller struct{ user, host string }

// floods counts what has happened since the last summary, and has not been written.
type floods struct {
	counts   map[Event]int
	events   int
	byCaller map[caller]int
}

func newFloods() floods { return floods{counts: map[Event]int{}, byCaller: map[caller]int{}} }

// add reports whether the event is to be written now, which only the first of its kind can be.
func (f *floods) add(e Event, mayWrite bool) (write bool) {
	if _, seen := f.counts[e]; !seen {
		who := caller{e.User, e.Host}
		own, known := f.byCaller[who]
		switch {
		case f.events < maxEvents && own < maxEventsOfOne:
			f.events, f.byCaller[who], f.counts[e] = f.events+1, own+1, 0
			if mayWrite {
				return true
			}
		case known || len(f.byCaller) < maxCallers:
			f.byCaller[who], e = own, Event{User: e.User, Host: e.Host, Action: variousActions, Outcome: e.Outcome}
		default:
			e = Event{Action: variousActions, Outcome: e.Outcome}
		}
	}
	f.counts[e]++
	return false
}

// Run writes a summary every so often, and a last one when ctx ends.
func (t *Trail) Run(ctx context.Context) {
	for more := true; more; {
		more = wait.For(ctx, summaryInterval)
		t.mu.Lock()
		counts := t.floods.counts
		t.floods = newFloods()
		t.mu.Unlock()
		for _, e := range slices.SortedFunc(maps.Keys(counts), Event.compare) {
			if counts[e] > 0 {
				t.write(e, counts[e])
			}
		}
	}
}
