package compaction

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// recheckInterval is how long work keeps away from a damaged object before looking whether it has been restored.
const recheckInterval = 10 * time.Minute

const damageRemedy = "restore it, or run `millrace repair`"

// unreadableObject returns the object that is to blame for an error, if one is.
func unreadableObject(err error) (state.ObjectID, bool) {
	var fault extent.ObjectError
	return fault.Object, errors.As(err, &fault) && extent.Unreadable(err)
}

// judge makes it known if an error is an object's fault, or turns it into ErrOvertaken if that has been replaced.
func (w *Worker) judge(ctx context.Context, err error) error {
	id, ok := unreadableObject(err)
	if !ok {
		return err
	}
	if err := w.journal.Barrier(ctx); err != nil {
		return err
	}
	var live, shared, noted bool
	w.journal.View(func(s *state.State) {
		_, noted = s.Damaged[id]
		live, shared = s.Objects[id] != nil, s.Format >= format.V2
	})
	if !live {
		return ErrOvertaken
	}
	if !noted && w.complaints.Allow() {
		w.log.Error("an object cannot be read, and upkeep goes on around it: "+damageRemedy, "error", err)
	}
	if !noted && (!shared || w.commit(ctx, &state.NoteDamage{Object: id}) != nil) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.unshared[id] = w.now()
	}
	return fmt.Errorf("%w: %s", err, damageRemedy)
}

// damagedObjects returns those of the state's objects that the cluster, or else this agent, knows to be damaged.
func (w *Worker) damagedObjects() map[state.ObjectID]bool {
	w.mu.Lock()
	maps.DeleteFunc(w.unshared, func(_ state.ObjectID, found time.Time) bool { return !w.within(found, recheckInterval) })
	known := slices.Collect(maps.Keys(w.unshared))
	w.mu.Unlock()
	damaged := map[state.ObjectID]bool{}
	w.journal.View(func(s *state.State) {
		for _, id := range slices.AppendSeq(known, maps.Keys(s.Damaged)) {
			if s.Objects[id] != nil {
				damaged[id] = true
			}
		}
	})
	return damaged
}

// Recheck takes objects off the state's list of damaged ones once they are restored or gone. Slot 0's holder does it.
func (w *Worker) Recheck(ctx context.Context) error {
	if !w.journal.Holds(0) || w.within(w.rechecked, recheckInterval) {
		return nil
	}
	w.rechecked = w.now()
	refs := map[state.ObjectID][]extent.Ref{}
	w.journal.View(func(s *state.State) {
		for id := range s.Damaged {
			refs[id] = nil
		}
	})
	if len(refs) == 0 {
		return nil
	}
	var ids []state.PartitionID
	w.journal.Walk(func(s *state.State, pause func()) {
		for slot := range state.Slots {
			ids = slices.AppendSeq(ids, s.ChangedSince(slot, 0, false))
			pause()
		}
	})
	w.visit(w.moment(), ids, func(v view) {
		for i, e := range v.Extents {
			if found, damaged := refs[e.Object]; damaged {
				refs[e.Object] = append(found, v.refs(v.Extents[i:i+1])...)
			}
		}
	})
	var over []state.Command
	for id := range refs {
		err := extent.Scan(ctx, w.bucket, refs[id], func(c *extent.Contents) error {
			if extent.IsPage(c.Extent) {
				_, err := c.Entries(ctx, w.bucket)
				return err
			}
			return c.Each(ctx, 0, func(segment.Numbered) error { return nil })
		})
		if err == nil {
			over = append(over, &state.NoteDamage{Object: id, Over: true})
		}
	}
	return w.commit(ctx, over...)
}
