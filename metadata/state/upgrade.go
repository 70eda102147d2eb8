package state

import "github.com/millrace/millrace/internal/format"

// RaiseFormat moves the cluster to a later format. Its entry is in that format already, so a build that
// does not know it stops there.
type RaiseFormat struct {
	To format.Version
}

func (*RaiseFormat) kind() commandKind { return kindRaiseFormat }

func (r *RaiseFormat) code(c *codec) { num(c, &r.To) }

func (r *RaiseFormat) apply(s *State) Result {
	s.Format, s.SettingsChanged = max(s.Format, r.To), s.Count
	return Result{}
}

// FormatOf returns the oldest format of an entry that can hold the command.
func FormatOf(command Command) format.Version {
	from := commands[command.kind()].from
	if raise, ok := command.(*RaiseFormat); ok {
		return max(from, raise.To)
	}
	return from
}

// Allows refuses a command that a cluster of this format cannot have yet.
func Allows(cluster format.Version, command Command) error {
	if raise, ok := command.(*RaiseFormat); ok {
		return raise.To.CheckReadable()
	}
	return cluster.Allows(NameOf(command), FormatOf(command))
}
