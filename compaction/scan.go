package compaction

import (
	"math"
	"sort"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// view is one partition under the journal's lock. Nothing in it may be kept.
type view struct {
	*state.Partition
	s      *state.State
	topic  *state.Topic
	id     state.PartitionID
	config *topicconfig.Values
	now    moment
	// againMs is how soon time alone may change what was found.
	againMs *int64
}

// waited reports whether a wait is over, and otherwise notes when it will be. Every judgement of time goes through it.
func (v view) waited(elapsedMs, waitMs int64) bool {
	if left := waitMs - elapsedMs; elapsedMs < waitMs && left > 0 { // or else it overflowed
		*v.againMs = min(*v.againMs, left)
	}
	return elapsedMs >= waitMs
}

func (v view) lookAgainSoon() { *v.againMs = 0 }

// visit visits those of the partitions that hold data, and lets go of the state now and then.
func (w *Worker) visit(now moment, ids []state.PartitionID, visit func(view)) {
	if len(ids) == 0 {
		return
	}
	w.journal.Walk(func(s *state.State, pause func()) {
		v := view{s: s, now: now, againMs: new(int64)}
		var settings uint64
		for _, id := range ids {
			if t := s.Topics[id.Topic]; t != nil && (t != v.topic || settings != s.SettingsChanged) {
				v.topic, v.config, settings = t, new(topicconfig.Resolve(t.Configs, s.Defaults)), s.SettingsChanged
			}
			if v.Partition, v.id, *v.againMs = s.Partition(id), id, math.MaxInt64; v.Partition != nil && len(v.Extents) > 0 {
				visit(v)
			}
			pause()
		}
	})
}

// look visits one partition, if it still exists and this agent still holds its lease.
func (w *Worker) look(id state.PartitionID, visit func(view)) {
	if w.journal.Holds(id.Slot()) {
		w.visit(w.moment(), []state.PartitionID{id}, visit)
	}
}

// split returns the partition's segments and index pages, which come first, and the extents after them.
func (v view) split() (sealed, unsealed []state.Extent) {
	n := sort.Search(len(v.Extents), func(i int) bool { return !v.Extents[i].Kind().Sealed() })
	return v.Extents[:n], v.Extents[n:]
}

// arrival returns when the first and the last records in an extent's object reached the cluster.
func (v view) arrival(e state.Extent) (oldestMs, newestMs int64) {
	if o := v.s.Objects[e.Object]; o != nil {
		return o.OldestMs, o.NewestMs
	}
	return e.MaxTimestamp, e.MaxTimestamp
}

// level is that of the extent's pack or index page, or zero.
func (v view) level(e state.Extent) uint8 {
	if o := v.s.Objects[e.Object]; o != nil {
		return o.Level
	}
	return 0
}

// refs copies extents of the partition.
func (v view) refs(extents []state.Extent) []extent.Ref {
	return extent.LogOf(v.s, v.id).Refs(v.s, extents)
}
