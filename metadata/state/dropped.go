package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

const (
	// reapedAtOnce is how many partitions and extents of deleted topics one command lets go of, from format 2.
	reapedAtOnce = 8192
	// searchedGroupBytes is the most weight of groups that a deletion searches for the topic's offsets. Past it they are left to expiry.
	searchedGroupBytes = 512 << 10
)

type droppedState struct {
	// dropped holds what is left of topics that are too large to delete in one step. No client sees them.
	dropped     map[uint32]*Topic
	keptDropped keeper[uint32]
	// offsetsIn counts the groups' committed offsets, by topic. It is derived.
	offsetsIn map[uint32]int
}

func (s *State) codeDropped(c *codec) { s.codeTopicTable(c, &s.dropped, &s.keptDropped) }

// Reaping reports whether ReapTopics has work to do.
func (s *State) Reaping() bool { return s.firstToReap() != nil }

func (s *State) firstToReap() (first *Topic) {
	for _, t := range s.dropped {
		if len(t.Partitions) > 0 && (first == nil || t.Number < first.Number) {
			first = t
		}
	}
	return first
}

// HasStrayOffsets reports whether ExpireOffsets has those of a deleted topic to forget.
func (s *State) HasStrayOffsets() bool {
	hasOffsets := func(number uint32) bool { return s.offsetsIn[number] > 0 }
	return slices.ContainsFunc(s.deletedOrder, hasOffsets) || slices.ContainsFunc(slices.Collect(maps.Keys(s.dropped)), hasOffsets)
}

// nameOf returns the name of a topic that has offsets, even if it was deleted.
func (s *State) nameOf(topic uint32) string {
	return cmp.Or(s.Topic(topic), s.held[topic], s.dropped[topic]).Name
}

// forgetIfBare ends the deletion of a topic of which nothing is left.
func (s *State) forgetIfBare(topic uint32) {
	if t := s.dropped[topic]; t != nil && len(t.Partitions)+s.offsetsIn[topic] == 0 {
		s.keptDropped.willChange(topic)
		delete(s.dropped, topic)
	}
}

// reap lets go of a deleted topic's last partitions, or in format 1 of all.
func (s *State) reap(t *Topic) {
	s.keptDropped.willChange(t.Number)
	for work := 0; len(t.Partitions) > 0 && (work < reapedAtOnce || s.Format == format.V1); work++ {
		last := len(t.Partitions) - 1
		if p := t.Partitions[last]; !p.shared {
			for _, e := range p.Extents {
				s.drop(p, e)
			}
			s.unlink(p)
			s.producerCount, work = s.producerCount-len(p.Producers), work+len(p.Extents)
		}
		t.Partitions = t.Partitions[:last]
	}
	s.forgetIfBare(t.Number)
}

// ReapTopics goes on with the deletion of a large topic.
type ReapTopics struct{}

func (*ReapTopics) kind() commandKind { return kindReapTopics }

func (*ReapTopics) code(*codec) {}

func (*ReapTopics) apply(s *State) Result {
	if t := s.firstToReap(); t != nil {
		s.reap(t)
	}
	return Result{}
}
