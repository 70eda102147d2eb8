package compaction

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// maxBackoff is the longest that a failing partition waits for its next try. The wait starts at two
	// intervals, and doubles.
	maxBackoff = 5 * time.Minute
	// failuresUntilNoted keeps a short outage out of the journal.
	failuresUntilNoted = 3
)

// chore is what one step has to do for one partition.
type chore struct {
	id    state.PartitionID
	topic string
	// rationed is set if it draws on the budget for segments that are not full.
	rationed bool
	// rank orders chores, least first.
	rank int64
	// backlog, if set, counts it until it is done.
	backlog *atomic.Int64
	do      func(context.Context) error
}

func compareChores(a, b chore) int { return cmp.Compare(a.rank, b.rank) }

// Stuck is a partition on which a step failed when it was last tried.
type Stuck struct {
	Topic       string
	Partition   int32
	Step, Cause string
}

type failure struct {
	Stuck
	times int
	last  time.Time
}

// failures keeps one step's troubles to the partitions that have them.
type failures struct {
	step string
	mu   sync.Mutex
	of   map[state.PartitionID]failure
}

// Stuck lists this agent's partitions on which upkeep fails.
func (w *Worker) Stuck() (stuck []Stuck) {
	for _, f := range []*failures{&w.sealFailures, &w.rewriteFailures, &w.indexFailures} {
		of := f.copy()
		for _, id := range slices.SortedFunc(maps.Keys(of), state.PartitionID.Compare) {
			stuck = append(stuck, of[id].Stuck)
		}
	}
	return stuck
}

func (f *failures) copy() map[state.PartitionID]failure {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.of)
}

// keepOnly forgets the partitions that have no chore any more.
func (f *failures) keepOnly(chores []chore) {
	f.mu.Lock()
	defer f.mu.Unlock()
	kept := map[state.PartitionID]failure{}
	for _, c := range chores {
		if failed, ok := f.of[c.id]; ok {
			kept[c.id] = failed
		}
	}
	f.of = kept
}

func (f *failures) record(c chore, now time.Time, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		delete(f.of, c.id)
		return
	}
	f.of[c.id] = failure{Stuck{c.topic, c.id.Index, f.step, err.Error()}, f.of[c.id].times + 1, now}
}

// doChores does all that a step has to do, in order. A partition that has failed backs off, and then goes last.
func (w *Worker) doChores(ctx context.Context, f *failures, atOnce int, chores []chore) error {
	f.keepOnly(chores)
	failed := f.copy()
	slices.SortStableFunc(chores, func(a, b chore) int { return cmp.Compare(failed[a.id].times, failed[b.id].times) })
	var jobs []func(context.Context) error
	for _, c := range chores {
		if before, ok := failed[c.id]; ok && w.within(before.last, min(w.config.Interval<<min(before.times, 16), maxBackoff)) {
			continue
		}
		if !c.rationed || w.ageSeals.AllowN(w.now(), 1) {
			jobs = append(jobs, func(ctx context.Context) error { w.doChore(ctx, f, c); return nil })
		}
	}
	if err := w.runJobs(ctx, atOnce, jobs); err != nil {
		return err
	}
	return w.commit(ctx, w.stuckNotes(f)...)
}

func (w *Worker) doChore(ctx context.Context, f *failures, c chore) {
	err := w.judge(ctx, c.do(ctx))
	if ctx.Err() != nil || errors.Is(err, ErrOvertaken) {
		return
	}
	f.record(c, w.now(), err)
	if err != nil {
		w.stats.failures.Add(1)
		if w.complaints.Allow() {
			w.log.Warn("upkeep failed on a partition, which backs off while the others go on",
				"topic", c.topic, "partition", c.id.Index, "step", f.step, "error", err)
		}
	} else if c.backlog != nil {
		c.backlog.Add(-1)
	}
}

// stuckNotes returns the commands that bring the state's list in line with this agent's failures.
func (w *Worker) stuckNotes(f *failures) (notes []state.Command) {
	var noted map[state.Chore]string
	var room int
	w.journal.View(func(s *state.State) {
		if s.Format >= format.V2 {
			noted, room = maps.Clone(s.Stuck), state.MaxStuck-len(s.Stuck)
		}
	})
	failed := f.copy()
	for c := range noted {
		if c.Step == f.step && failed[c.Partition].times == 0 && w.journal.Holds(c.Partition.Slot()) {
			notes = append(notes, &state.NoteStuck{Chore: c})
		}
	}
	for id, failure := range failed {
		if c := (state.Chore{Partition: id, Step: f.step}); room > 0 && failure.times >= failuresUntilNoted && noted[c] == "" {
			cause := strings.ToValidUTF8(failure.Cause[:min(len(failure.Cause), state.MaxStuckBytes)], "")
			notes, room = append(notes, &state.NoteStuck{Chore: c, Cause: cause}), room-1
		}
	}
	return notes
}
