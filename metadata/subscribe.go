package metadata

import (
	"slices"
	"sync"

	"github.com/millrace/millrace/metadata/state"
)

// subscribers are the fetches that wait for records.
type subscribers struct {
	mu          sync.Mutex
	byPartition map[state.PartitionID][]*Watch
}

// Watch tells which of its partitions have grown or been deleted. Look at the state after adding one, or a change may slip by.
type Watch struct {
	of    *subscribers
	woken chan struct{}
	// changed is guarded by of.mu, and is nil if nobody will ask.
	changed map[state.PartitionID]struct{}
}

// NewWatch returns one without partitions. Remove all that are added.
func (j *Journal) NewWatch() *Watch {
	return &Watch{&j.subscribers, make(chan struct{}, 1), map[state.PartitionID]struct{}{}}
}

// Subscribe is a Watch for a moment, which does not tell which partition it was.
func (j *Journal) Subscribe(partitions []state.PartitionID) (grown <-chan struct{}, cancel func()) {
	w := &Watch{of: &j.subscribers, woken: make(chan struct{}, 1)}
	w.Add(partitions...)
	return w.woken, func() { w.Remove(partitions...) }
}

// Add begins to watch partitions.
func (w *Watch) Add(partitions ...state.PartitionID) {
	s := w.of
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byPartition == nil {
		s.byPartition = map[state.PartitionID][]*Watch{}
	}
	for _, id := range partitions {
		if watches := s.byPartition[id]; !slices.Contains(watches, w) {
			s.byPartition[id] = append(watches, w)
		}
	}
}

// Remove undoes Add.
func (w *Watch) Remove(partitions ...state.PartitionID) {
	s := w.of
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range partitions {
		delete(w.changed, id)
		if rest := slices.DeleteFunc(s.byPartition[id], func(other *Watch) bool { return other == w }); len(rest) > 0 {
			s.byPartition[id] = rest
		} else {
			delete(s.byPartition, id)
		}
	}
}

// Woken receives after a change.
func (w *Watch) Woken() <-chan struct{} { return w.woken }

// Take returns the partitions that have changed since the last call.
func (w *Watch) Take() (changed map[state.PartitionID]struct{}) {
	w.of.mu.Lock()
	defer w.of.mu.Unlock()
	if len(w.changed) > 0 {
		changed, w.changed = w.changed, map[state.PartitionID]struct{}{}
	}
	return changed
}

func (s *subscribers) wake(grown []state.PartitionID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range grown {
		if s.tell(id); id.Index != state.WholeTopic {
			continue
		}
		for other := range s.byPartition {
			if other.Topic == id.Topic {
				s.tell(other)
			}
		}
	}
}

func (s *subscribers) wakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.byPartition {
		s.tell(id)
	}
}

func (s *subscribers) tell(id state.PartitionID) {
	for _, w := range s.byPartition[id] {
		if w.changed != nil {
			w.changed[id] = struct{}{}
		}
		signal(w.woken)
	}
}
