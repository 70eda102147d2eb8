package state

import (
	"cmp"

	"github.com/millrace/millrace/internal/format"
)

// reapedAtOnce is how many partitions and extents of deleted topics one command lets go of, from format 2.
const reapedAtOnce = 8192

type droppedState struct {
	// dropped holds what is left of topics that are too large to delete in one step. No client sees them.
	dropped     map[uint32]*Topic
	keptDropped keeper[uint32]
}

func (s *State) codeDropped(c *codec) { s.codeTopicTable(c, &s.dropped, &s.keptDropped) }

// Reaping reports whether ReapTopics has work to do.
func (s *State) Reaping() bool { return len(s.dropped) > 0 }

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
	if s.dropped[t.Number] = t; len(t.Partitions) == 0 {
		delete(s.dropped, t.Number)
	}
}

// ReapTopics goes on with the deletion of a large topic.
type ReapTopics struct{}

func (*ReapTopics) kind() commandKind { return kindReapTopics }

func (*ReapTopics) code(*codec) {}

func (*ReapTopics) apply(s *State) Result {
	var first uint32
	for number := range s.dropped {
		first = min(cmp.Or(first, number), number)
	}
	if first != 0 {
		s.reap(s.dropped[first])
	}
	return Result{}
}
