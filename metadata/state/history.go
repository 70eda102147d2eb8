package state

import (
	"cmp"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// maxBirths bounds the sessions whose births are remembered. An orphan of an older one passes for the cluster's own.
const maxBirths = 4096

// History sums up a journal's entries, from the one that raised it to format 2, and before that is zero.
// It tells apart two journals that have grown from one copy. Unlike Digest, it does not rest on any agent's state.
type History uint64

func codeHistory(c *codec, h *History) { fixed64(c, (*uint64)(h)) }

// birth is the History after a session's first entry, whose place is the session's number.
type birth struct {
	session uint64
	history History
}

type historyState struct {
	History History
	// births lists every session from the place birthsFrom on, oldest first.
	births     []birth
	birthsFrom uint64
}

func (s *State) codeHistory(c *codec) {
	codeHistory(c, &s.History)
	num(c, &s.birthsFrom)
	list(c, &s.births, func(c *codec, b *birth) {
		num(c, &b.session)
		codeHistory(c, &b.history)
	})
}

// chronicle folds in an entry that has just been applied.
func (s *State) chronicle(e Entry) {
	c := &codec{buf: s.scratch[:0]}
	codeHistory(c, &s.History)
	fixed64(c, &e.sum)
	s.History, s.birthsFrom = History(xxhash.Sum64(c.buf)), cmp.Or(s.birthsFrom, s.Count)
	if e.Counter != 1 {
		return
	}
	if s.births = append(s.births, birth{s.Count, s.History}); len(s.births) > maxBirths {
		s.births = s.births[1:]
		s.birthsFrom = s.births[0].session
	}
}

func (s *State) birthOf(session uint64) (History, bool) {
	at, found := slices.BinarySearchFunc(s.births, session, func(b birth, session uint64) int { return cmp.Compare(b.session, session) })
	if !found {
		return 0, false
	}
	return s.births[at].history, true
}

// Disowns reports whether an object is known to come from another journal than this one, such as a copy
// that went its own way. from is nil unless the object says where it comes from. The state must be current.
func (s *State) Disowns(id ObjectID, from *Provenance) bool {
	if id.Incarnation != s.Incarnation {
		return false
	}
	if from != nil && from.Place > s.Count {
		return true
	}
	if s.birthsFrom == 0 || id.Session < s.birthsFrom || id.Session > s.Count {
		return false
	}
	own, born := s.birthOf(id.Session)
	return !born || from != nil && from.Birth != own
}
