package state

import "sort"

// maxTicks bounds State.Ticks. At it every other one goes, which only makes things expire later.
const maxTicks = 2048

// Tick ties a place to time measured on monotonic clocks. Ticks let an idleness of days be measured
// by agents that each live for hours, without trusting a wall clock.
type Tick struct {
	Place uint64
	// ElapsedMs is a lower bound on the time since the first tick.
	ElapsedMs int64
}

func codeTick(c *codec, m *Tick) {
	num(c, &m.Place)
	num(c, &m.ElapsedMs)
}

// LastTick returns the newest tick, or the zero one.
func (s *State) LastTick() Tick {
	if len(s.Ticks) == 0 {
		return Tick{}
	}
	return s.Ticks[len(s.Ticks)-1]
}

// ElapsedSince returns a lower bound on the milliseconds since a place.
func (s *State) ElapsedSince(place uint64) int64 {
	if next := sort.Search(len(s.Ticks), func(i int) bool { return s.Ticks[i].Place >= place }); next < len(s.Ticks) {
		return s.LastTick().ElapsedMs - s.Ticks[next].ElapsedMs
	}
	return 0
}

// MarkTime adds a tick: at least ElapsedMs have passed since the tick at place After.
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
	last := s.LastTick()
	if last.Place != m.After {
		return refuse(Outdated) // another agent has counted the same time
	}
	if len(s.Ticks) >= maxTicks {
		for i := range maxTicks / 2 {
			s.Ticks[i] = s.Ticks[2*i+1]
		}
		s.Ticks = s.Ticks[:maxTicks/2]
	}
	s.Ticks = append(s.Ticks, Tick{Place: s.Count, ElapsedMs: last.ElapsedMs + m.ElapsedMs})
	return Result{}
}
