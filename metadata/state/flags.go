package state

// MaxFlags bounds State.Flags.
const MaxFlags = 256

// QuickFlag is in State.Flags, and not zero, while the agents' flags make topics quick by default.
const QuickFlag = "millrace.ack.after"

// QuickByFlags reports whether topics are quick where no setting says otherwise.
func (s *State) QuickByFlags() bool { return s.Flags[QuickFlag] != 0 }

func (s *State) codeFlags(c *codec) { table(c, &s.Flags, text, num) }

// RememberFlag notes the value that the agents' flags have come to give a cluster setting.
type RememberFlag struct {
	Setting string
	// Was is the value that the writer judged by, or zero for none.
	Was, Ms int64
}

func (*RememberFlag) kind() commandKind { return kindRememberFlag }

func (r *RememberFlag) code(c *codec) {
	text(c, &r.Setting)
	num(c, &r.Was)
	num(c, &r.Ms)
}

func (r *RememberFlag) apply(s *State) Result {
	switch was, known := s.Flags[r.Setting]; {
	case was != r.Was:
		return refuse(Outdated)
	case !known && len(s.Flags) >= MaxFlags:
		return refuse(OverCap)
	}
	if s.Flags[r.Setting] = r.Ms; r.Setting == QuickFlag {
		s.reconfigure(0)
	}
	return Result{}
}
