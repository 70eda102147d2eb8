package state

import "sort"

// maxMarks bounds State.Marks. At it every other one goes, which only makes things expire later.
const maxMarks = 2048

// Mark ties a place to time measured on monotonic clocks. Marks let an idleness of days be measured
// by agents that each live for hours, without trusting a wall clock.
type Mark struct {
	Place uint64
	// ElapsedMs is a lower bound on the time since the first mark.
	ElapsedMs int64
}

func codeMark(c *codec, m *Mark) {
	num(c, &m.Place)
	num(c, &m.ElapsedMs)
}

// LastMark returns the newest mark, or the zero one.
func (s *State) LastMark() Mark {
	if len(s.Marks) == 0 {
		return Mark{}
	}
	return s.Marks[len(s.Marks)-1]
}

// elapsedSince returns a lower bound on the milliseconds since a place.
func (s *State) elapsedSince(place uint64) int64 {
	if next := sort.Search(len(s.Marks), func(i int) bool { return s.Marks[i].Place >= place }); next < len(s.Marks) {
		return s.LastMark().ElapsedMs - s.Marks[next].ElapsedMs
	}
	return 0
}

// MarkTime adds a mark: at least ElapsedMs have passed since the mark at place After.
type MarkTime struct {
	After     uint64
	ElapsedMs int64
}

func (*MarkTime) kind() commandKind { return kindMarkTime }

func (m *MarkTime) code(c *codec) {
	num(c, &m.After)
	num(c, &m.ElapsedMs)
}

func (m *MarkTime) apply(s *State) Result {
	last := s.LastMark()
	if last.Place != m.After {
		return refuse(Outdated) // another agent has counted the same time
	}
	if len(s.Marks) >= maxMarks {
		for i := range maxMarks / 2 {
			s.Marks[i] = s.Marks[2*i+1]
		}
		s.Marks = s.Marks[:maxMarks/2]
	}
	s.Marks = append(s.Marks, Mark{Place: s.Count, ElapsedMs: last.ElapsedMs + m.ElapsedMs})
	return Result{}
}
