package state

// Session is what the state knows of one agent's time under one etcd lease.
type Session struct {
	// Number is the place of its first entry, and is part of its objects' names. So a number up to
	// Count that no session has is that of an ended one.
	Number uint64
	// Counter is that of its last entry.
	Counter uint64
	// Floor is its lowest unfinished object counter. No object below it can enter the state.
	Floor uint64
	// LastIntake is the counter of its last committed intake object.
	LastIntake uint64
}

func codeSession(c *codec, s *Session) {
	num(c, &s.Number)
	num(c, &s.Counter)
	num(c, &s.Floor)
	num(c, &s.LastIntake)
}

// EndSessions forgets writers whose etcd leases are gone, and who therefore cannot append again.
type EndSessions struct {
	Writers []uint64
}

func (*EndSessions) kind() commandKind { return kindEndSessions }

func (e *EndSessions) code(c *codec) { list(c, &e.Writers, num) }

func (e *EndSessions) apply(s *State) Result {
	for _, writer := range e.Writers {
		if s.Sessions[writer] != s.writer {
			delete(s.Sessions, writer)
		}
	}
	return Result{}
}
