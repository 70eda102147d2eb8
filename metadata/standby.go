package metadata

import (
	"context"
	"slices"
)

// An agent's standing says whether it belongs in the roster.
const (
	// entering lasts from Take until the agent has the newest session of its node id there.
	entering int32 = iota
	entered
	standingBy
)

// StandBy is in place of Take, or before it: the agent follows the roster, and stays out of it.
func (s *Slots) StandBy(ctx context.Context) error {
	s.standing.Store(standingBy)
	return s.await(ctx, "read the roster", func(r *Roster) bool { return r.values != nil })
}

// StandsBy reports whether the agent stays out of the roster until the next Take. It also does so of itself, once
// another agent with its node id has come.
func (s *Slots) StandsBy() bool { return s.standing.Load() == standingBy }

// Peers reports whether the roster has an agent that does not drain: one with this agent's node id, and one with another.
func (s *Slots) Peers() (namesake, other bool) { return s.peersIn(s.Roster()) }

func (s *Slots) peersIn(r *Roster) (namesake, other bool) {
	id, own := s.Self().NodeID, s.journal.writer()
	for _, m := range r.sessions {
		if !m.Draining && m.writer != own {
			namesake, other = namesake || m.NodeID == id, other || m.NodeID != id
		}
	}
	return namesake, other
}

// reviewStanding makes an agent give way to a namesake that came after it, or while it had no session.
func (s *Slots) reviewStanding(r *Roster, writer uint64) {
	if slices.ContainsFunc(r.Members, func(m *Member) bool { return m.writer == writer }) {
		s.standing.CompareAndSwap(entering, entered)
	} else if namesake, _ := s.peersIn(r); namesake {
		s.standing.CompareAndSwap(entered, standingBy)
	}
}
