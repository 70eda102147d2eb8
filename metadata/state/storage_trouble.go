package state

import "cmp"

const (
	// MaxStuck bounds State.Stuck. Past it, agents name partitions only in their logs and metrics.
	MaxStuck = 1000
	// MaxStuckBytes bounds the text of one.
	MaxStuckBytes = 1024
)

// troubleState is what one agent's upkeep has found, for the others and for the operator. Only Wrap heeds it.
type troubleState struct {
	// Damaged holds the objects that could not be read. Some may have left Objects since.
	Damaged map[ObjectID]struct{}
	// Stuck holds why a step of upkeep keeps failing on a partition, which may have been deleted since.
	Stuck map[Chore]string
}

// Chore is one step of upkeep on one partition.
type Chore struct {
	Partition PartitionID
	Step      string
}

// Compare orders chores by partition.
func (c Chore) Compare(other Chore) int {
	return cmp.Or(c.Partition.Compare(other.Partition), cmp.Compare(c.Step, other.Step))
}

func codeChore(c *codec, chore *Chore) {
	codePartitionID(c, &chore.Partition)
	text(c, &chore.Step)
}

func newTroubleState() troubleState {
	return troubleState{Damaged: map[ObjectID]struct{}{}, Stuck: map[Chore]string{}}
}

func (s *State) codeTroubles(c *codec) {
	tableBy(c, &s.Damaged, ObjectID.Compare, codeObjectID, nothing)
	tableBy(c, &s.Stuck, Chore.Compare, codeChore, text)
}

// NoteDamage says that an object cannot be read, or that this is over.
type NoteDamage struct {
	Object ObjectID
	Over   bool
}

func (*NoteDamage) kind() commandKind { return kindNoteDamage }

func (n *NoteDamage) code(c *codec) {
	codeObjectID(c, &n.Object)
	flag(c, &n.Over)
}

func (n *NoteDamage) apply(s *State) Result {
	switch {
	case n.Over:
		delete(s.Damaged, n.Object)
	case s.Objects[n.Object] == nil:
		return refuse(Outdated)
	default:
		s.Damaged[n.Object] = struct{}{}
	}
	return Result{}
}

// NoteStuck says why a chore keeps failing, or without a Cause that this is over.
type NoteStuck struct {
	Chore Chore
	Cause string
}

func (*NoteStuck) kind() commandKind { return kindNoteStuck }

func (n *NoteStuck) code(c *codec) {
	codeChore(c, &n.Chore)
	text(c, &n.Cause)
}

func (n *NoteStuck) apply(s *State) Result {
	switch {
	case n.Cause == "":
		delete(s.Stuck, n.Chore)
	case len(s.Stuck) >= MaxStuck || len(n.Cause) > MaxStuckBytes:
		return refuse(OverCap)
	default:
		s.Stuck[n.Chore] = n.Cause
	}
	return Result{}
}
