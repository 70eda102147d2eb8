package compaction

import (
	"maps"
	"slices"
	"sort"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// partitionsPerView bounds how long a scan keeps entries from being applied.
const partitionsPerView = 2048

// view is one partition under the journal's lock. Nothing in it may be kept.
type view struct {
	*state.Partition
	s      *state.State
	topic  *state.Topic
	id     state.PartitionID
	config *topicconfig.Values
}

func viewOf(s *state.State, id state.PartitionID) (v view, ok bool) {
	p := s.Partition(id)
	if p == nil {
		return v, false
	}
	config := topicconfig.Resolve(s.Topics[id.Topic].Configs, s.Defaults)
	return view{p, s, s.Topics[id.Topic], id, &config}, true
}

// scan visits the partitions that hold data, and lets go of the state now and then.
func (w *Worker) scan(visit func(view)) {
	var topics []uint32
	w.journal.View(func(s *state.State) { topics = slices.Collect(maps.Keys(s.Topics)) })
	slices.Sort(topics)
	for next := 0; len(topics) > 0; {
		w.journal.View(func(s *state.State) {
			for left := partitionsPerView; left > 0 && len(topics) > 0; left-- {
				v, exists := viewOf(s, state.PartitionID{Topic: topics[0]})
				for ; exists && left > 0 && next < len(v.topic.Partitions); next, left = next+1, left-1 {
					if v.Partition, v.id.Index = v.topic.Partitions[next], int32(next); len(v.Extents) > 0 {
						visit(v)
					}
				}
				if !exists || next == len(v.topic.Partitions) {
					topics, next = topics[1:], 0
				}
			}
		})
	}
}

// scanHeld is scan for the partitions whose leases this agent holds.
func (w *Worker) scanHeld(visit func(view)) {
	var held [state.Slots]bool
	for slot := range held {
		held[slot] = w.journal.Holds(slot)
	}
	w.scan(func(v view) {
		if held[v.id.Slot()] {
			visit(v)
		}
	})
}

// look visits one partition, if it still exists and this agent still holds its lease.
func (w *Worker) look(id state.PartitionID, visit func(view)) {
	if w.journal.Holds(id.Slot()) {
		w.journal.View(func(s *state.State) {
			if v, ok := viewOf(s, id); ok && len(v.Extents) > 0 {
				visit(v)
			}
		})
	}
}

// split returns the partition's segments, which come first, and the extents after them.
func (v view) split() (sealed, unsealed []state.Extent) {
	n := sort.Search(len(v.Extents), func(i int) bool { return v.Extents[i].Kind() != state.InSegment })
	return v.Extents[:n], v.Extents[n:]
}

// arrival returns when the first and the last records in an extent's object reached the cluster.
func (v view) arrival(e state.Extent) (oldestMs, newestMs int64) {
	if o := v.s.Objects[e.Object]; o != nil {
		return o.OldestMs, o.NewestMs
	}
	return e.MaxTimestamp, e.MaxTimestamp
}

// refs copies extents of the partition.
func (v view) refs(extents []state.Extent) []extent.Ref {
	return extent.LogOf(v.s, v.id).Refs(v.s, extents)
}
