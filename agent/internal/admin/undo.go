package admin

import (
	"encoding/hex"
	"slices"

	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/metadata/state"
)

// Restorable lists the deleted topics that are chosen. Entries may be applied whenever it calls pause.
func Restorable(s *state.State, chosen func(topic string) bool, pause func()) report.Restorable {
	r := report.Restorable{GraceMs: s.UndoMs(), CutShortMs: s.UndoCutShort.TimeMs, Topics: []report.DeletedTopic{}}
	for _, number := range slices.Backward(slices.Clone(s.DeletedTopics())) {
		if d, t := s.Deleted[number], s.Held(number); d != nil && chosen(t.Name) {
			r.Topics = append(r.Topics, report.DeletedTopic{Name: t.Name, ID: hex.EncodeToString(t.ID[:]), DeletedMs: d.TimeMs, Partitions: len(t.Partitions), Size: TopicSize(t, pause)})
		}
		pause()
	}
	return r
}

// Dropped returns what each partition of a topic holds below its log start, or nil if none holds anything.
func Dropped(t *state.Topic, pause func()) (dropped []report.Offsets) {
	some := false
	for _, p := range t.Partitions {
		dropped, some = append(dropped, report.Offsets{From: p.Floor(), To: p.Start}), some || len(p.Trims) > 0
		pause()
	}
	if !some {
		return nil
	}
	return dropped
}
