package metadata

import (
	"sync"

	"github.com/millrace/millrace/metadata/state"
)

// subscribers are the fetches that wait for records.
type subscribers struct {
	mu          sync.Mutex
	byPartition map[state.PartitionID]map[chan struct{}]struct{}
}

// Subscribe returns a channel that receives after any of the partitions has grown or been deleted.
// Look at the state after subscribing, or a change may slip by.
func (j *Journal) Subscribe(partitions []state.PartitionID) (grown <-chan struct{}, cancel func()) {
	s, wake := &j.subscribers, make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byPartition == nil {
		s.byPartition = map[state.PartitionID]map[chan struct{}]struct{}{}
	}
	for _, id := range partitions {
		if s.byPartition[id] == nil {
			s.byPartition[id] = map[chan struct{}]struct{}{}
		}
		s.byPartition[id][wake] = struct{}{}
	}
	return wake, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, id := range partitions {
			if delete(s.byPartition[id], wake); len(s.byPartition[id]) == 0 {
				delete(s.byPartition, id)
			}
		}
	}
}

func (s *subscribers) wake(grown []state.PartitionID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range grown {
		for wake := range s.byPartition[id] {
			signal(wake)
		}
	}
}

func (s *subscribers) wakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, waiting := range s.byPartition {
		for wake := range waiting {
			signal(wake)
		}
	}
}
