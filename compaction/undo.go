package compaction

import (
	"slices"
	"time"

	"github.com/millrace/millrace/metadata/state"
)

// grace is how long deletions can be undone, and the last place whose deletions no longer can.
type grace struct {
	ms int64
	state.EndOfGrace
}

func (w *Worker) grace() (g grace) {
	var count uint64
	w.journal.View(func(s *state.State) { g.ms, count = s.UndoMs(), s.Count })
	if g.Early = g.ms > 0 && w.config.ShortOfSpace != nil && w.config.ShortOfSpace(); g.Early || g.ms == 0 {
		g.Through = count
	} else {
		g.Through = w.journal.PlaceAgo(time.Duration(g.ms) * time.Millisecond)
	}
	return g
}

// isOver reports whether the grace of a partition's oldest trim is.
func (g grace) isOver(v view) bool {
	if len(v.Trims) == 0 {
		return false
	}
	place := v.Trims[0].Place
	if place > g.Through && (g.Early || v.now.clock == nil || v.waited(v.now.clock.AgeMs(v.s, place), g.ms)) {
		v.lookAgainSoon()
	}
	return place <= g.Through
}

func (w *Worker) forgetTrims(g grace, ids []state.PartitionID) (commands []state.Command) {
	for some := range slices.Chunk(ids, rangesPerCommand) {
		commands = append(commands, &state.ForgetTrims{EndOfGrace: g.EndOfGrace, Partitions: some})
	}
	w.warnIfEarly(g, commands)
	return commands
}

func (w *Worker) forgetTopics() (commands []state.Command) {
	g := w.grace()
	w.journal.View(func(s *state.State) {
		for _, number := range s.DeletedTopics() {
			if s.Deleted[number].Place > g.Through {
				break
			}
			commands = append(commands, &state.ForgetTopic{EndOfGrace: g.EndOfGrace, Topic: number})
		}
	})
	w.warnIfEarly(g, commands)
	return commands
}

func (w *Worker) warnIfEarly(g grace, commands []state.Command) {
	if g.Early && len(commands) > 0 && w.complaints.Allow() {
		w.log.Warn("space is short, so deleted topics and records go now, and cannot be restored")
	}
}
