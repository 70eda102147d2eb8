package state

import (
	"slices"

	"github.com/millrace/millrace/internal/format"
)

// A recovery aborts a transaction whose commit was in etcd alone. So from format 2 consumers are shown a commit
// only once an entry says that the bucket holds it, unless it wrote only to quick topics.

// hiddenCommit is a committed transaction's first offset in one partition, and the place of its commit.
type hiddenCommit struct {
	place uint64
	first int64
}

type hiddenState struct {
	// hidden is in the order of places.
	hidden map[PartitionID][]hiddenCommit
	// shownThrough is the furthest place that an entry has said the bucket holds.
	shownThrough uint64
}

func (s *State) codeHidden(c *codec) {
	num(c, &s.shownThrough)
	tableBy(c, &s.hidden, PartitionID.Compare, codePartitionID, func(c *codec, commits *[]hiddenCommit) {
		list(c, commits, func(c *codec, h *hiddenCommit) {
			num(c, &h.place)
			num(c, &h.first)
		})
	})
}

func (s *State) hide(id PartitionID, first int64) {
	if s.Format >= format.V2 {
		s.hidden[id] = append(s.hidden[id], hiddenCommit{s.Count, first})
	}
}

func (s *State) showThrough(place uint64) {
	if place <= s.shownThrough {
		return
	}
	s.shownThrough = place
	for id, commits := range s.hidden {
		if commits[0].place > place {
			continue
		}
		s.grown = append(s.grown, id)
		if s.hidden[id] = slices.DeleteFunc(commits, func(h hiddenCommit) bool { return h.place <= place }); len(s.hidden[id]) == 0 {
			delete(s.hidden, id)
		}
	}
}

// HidesThrough reports whether a commit at or before a place is still hidden.
func (s *State) HidesThrough(place uint64) bool {
	for _, commits := range s.hidden {
		if commits[0].place <= place {
			return true
		}
	}
	return false
}

// Visible is the last stable offset as clients are told it. The partition must exist.
func (s *State) Visible(id PartitionID) int64 {
	p := s.Partition(id)
	visible := p.Stable()
	for _, h := range s.hidden[id] {
		visible = min(visible, max(h.first, p.Start))
	}
	return visible
}
