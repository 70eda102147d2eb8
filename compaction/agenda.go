package compaction

import (
	"container/heap"
	"maps"
	"math"
	"slices"

	"github.com/millrace/millrace/metadata/state"
)

// agenda knows which of this agent's partitions one step must look at: those that have changed, and those whose time
// has come. An idle partition costs it nothing. It belongs to the step's goroutine.
type agenda struct {
	// sealedOnly is set if the step has no concern with records that are not sealed.
	sealedOnly bool
	// seen is the place up to which each slot's changes have been looked at, and zero for another agent's slot.
	seen     [state.Slots]uint64
	settings uint64
	// timers is by the time at which to look again. rationed holds those with a chore that waits for the budget, by its rank.
	timers, rationed queue
}

// visitDue visits the partitions that have changed or are due.
func (w *Worker) visitDue(a *agenda, visit func(view)) {
	now, due := w.moment(), w.changed(a)
	for a.timers.Len() > 0 && a.timers.items[0].key <= now.ms {
		due = append(due, a.timers.pop())
	}
	w.revisit(a, now, due, visit)
}

func (w *Worker) changed(a *agenda) (ids []state.PartitionID) {
	var held [state.Slots]bool
	for slot := range held {
		if held[slot] = w.journal.Holds(slot); !held[slot] && a.seen[slot] != 0 {
			a.seen[slot] = 0
			a.timers.dropSlot(slot)
			a.rationed.dropSlot(slot)
		}
	}
	w.journal.Walk(func(s *state.State, pause func()) {
		afresh := a.settings != s.SettingsChanged
		a.settings = s.SettingsChanged
		for slot := range held {
			if !held[slot] {
				continue
			}
			if afresh {
				a.seen[slot] = 0
			}
			listed := len(ids)
			ids, a.seen[slot] = slices.AppendSeq(ids, s.ChangedSince(slot, a.seen[slot], a.sealedOnly)), s.Count
			for range ids[listed:] {
				pause()
			}
		}
	})
	return ids
}

// revisit takes partitions off the agenda, and puts each back for when its visit says.
func (w *Worker) revisit(a *agenda, now moment, ids []state.PartitionID, visit func(view)) {
	slices.SortFunc(ids, state.PartitionID.Compare)
	ids = slices.Compact(ids)
	for _, id := range ids {
		a.timers.remove(id)
		a.rationed.remove(id)
	}
	w.visit(now, ids, func(v view) {
		switch visit(v); {
		case *v.againMs == 0: // even if the clock is put back
			a.timers.push(v.id, math.MinInt64)
		case *v.againMs < math.MaxInt64-now.ms:
			a.timers.push(v.id, now.ms+*v.againMs)
		}
	})
}

// gather returns the chores of a step that can be done now, in order, and how many there are in all.
func (w *Worker) gather(a *agenda, f *failures, plan func(view) (chore, bool)) (chores []chore, all int) {
	w.visitDue(a, func(v view) {
		switch c, due := plan(v); {
		case due && c.rationed:
			a.rationed.push(v.id, c.rank)
		case due:
			chores = append(chores, c)
			v.lookAgainSoon()
		}
	})
	all = len(chores) + a.rationed.Len()
	// Those that fail must not use up the turns of the others.
	turns := slices.DeleteFunc(slices.Collect(maps.Keys(f.copy())), func(id state.PartitionID) bool { return !a.rationed.remove(id) })
	for range min(a.rationed.Len(), int(w.ageSeals.TokensAt(w.now()))) {
		turns = append(turns, a.rationed.pop())
	}
	w.revisit(a, w.moment(), turns, func(v view) {
		if c, due := plan(v); due {
			chores = append(chores, c)
			v.lookAgainSoon()
		}
	})
	slices.SortStableFunc(chores, compareChores)
	return chores, all
}

// queue is a heap of partitions, least key first, in which each is at most once.
type queue struct {
	items []queued
	at    map[state.PartitionID]int
}

type queued struct {
	id  state.PartitionID
	key int64
}

func (q *queue) Len() int           { return len(q.items) }
func (q *queue) Less(i, j int) bool { return q.items[i].key < q.items[j].key }

func (q *queue) Swap(i, j int) {
	q.items[i], q.items[j] = q.items[j], q.items[i]
	q.at[q.items[i].id], q.at[q.items[j].id] = i, j
}

func (q *queue) Push(item any) {
	q.at[item.(queued).id], q.items = len(q.items), append(q.items, item.(queued))
}

func (q *queue) Pop() any {
	last := q.items[len(q.items)-1]
	q.items = q.items[:len(q.items)-1]
	delete(q.at, last.id)
	return last.id
}

func (q *queue) push(id state.PartitionID, key int64) {
	if q.at == nil {
		q.at = map[state.PartitionID]int{}
	}
	heap.Push(q, queued{id, key})
}

func (q *queue) pop() state.PartitionID { return heap.Pop(q).(state.PartitionID) }

func (q *queue) remove(id state.PartitionID) bool {
	i, found := q.at[id]
	if found {
		heap.Remove(q, i)
	}
	return found
}

func (q *queue) dropSlot(slot int) {
	for id := range q.at {
		if id.Slot() == slot {
			q.remove(id)
		}
	}
}
