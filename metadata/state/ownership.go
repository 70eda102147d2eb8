package state

import "github.com/millrace/millrace/internal/format"

const (
	kindClaimSlot commandKind = 120 + iota
	kindFenced
)

// NotOwner refuses a claim or a command of an agent whose slot has gone to another.
const NotOwner Refusal = "another agent has claimed the slot since"

func ownershipCommands() commandTable {
	return commandTable{kindClaimSlot: since[ClaimSlot](format.V2), kindFenced: since[Fenced](format.V2)}
}

// Owner is the last claim to a slot.
type Owner struct {
	// Writer is the session that made it, and Tenure the revision at which etcd gave that session the lease.
	Writer uint64
	Tenure int64
	// Epoch rises with each new owner of the slot.
	Epoch uint64
}

type ownershipState struct {
	// Owners holds, by slot, those that have been claimed.
	Owners map[int]Owner
}

func (s *State) codeOwners(c *codec) {
	table(c, &s.Owners, num, func(c *codec, o *Owner) {
		fixed64(c, &o.Writer)
		num(c, &o.Tenure)
		num(c, &o.Epoch)
	})
}

// ClaimSlot makes its writer a slot's owner, and answers with the epoch. No command of an earlier epoch applies after it.
type ClaimSlot struct {
	answers[uint64]
	Slot   int
	Tenure int64
}

func (*ClaimSlot) kind() commandKind { return kindClaimSlot }

func (cl *ClaimSlot) code(c *codec) {
	num(c, &cl.Slot)
	num(c, &cl.Tenure)
}

func (cl *ClaimSlot) apply(s *State) Result {
	switch owner := s.Owners[cl.Slot]; {
	case cl.Slot < 0 || cl.Slot >= Slots:
		return refuse(InvalidRequest)
	case owner.Writer == s.writerID && owner.Tenure == cl.Tenure:
		return cl.answer(owner.Epoch)
	case owner.Tenure >= cl.Tenure && s.Sessions[owner.Writer] != nil: // an ended session's revision may be another etcd's
		return refuse(NotOwner)
	default:
		s.Owners[cl.Slot] = Owner{Writer: s.writerID, Tenure: cl.Tenure, Epoch: owner.Epoch + 1}
		return cl.answer(owner.Epoch + 1)
	}
}

// Fenceable is a command of background work. Nothing but Apply may need to find it in an entry.
type Fenceable interface {
	Command
	fenceable()
}

func (*Replace) fenceable() {}

// Fenced is a command that applies only while its writer owns a slot, at this epoch.
type Fenced struct {
	Slot    int
	Epoch   uint64
	Command Fenceable
}

func (*Fenced) kind() commandKind { return kindFenced }

func (f *Fenced) code(c *codec) {
	num(c, &f.Slot)
	num(c, &f.Epoch)
	var kind commandKind
	if !c.reading {
		kind = f.Command.kind()
	}
	num(c, &kind)
	if known, ok := commands[kind]; ok && c.reading {
		f.Command, _ = known.blank().(Fenceable)
	}
	if f.Command == nil {
		c.fail()
		return
	}
	f.Command.code(c)
}

func (f *Fenced) apply(s *State) Result {
	if owner := s.Owners[f.Slot]; owner.Writer != s.writerID || owner.Epoch != f.Epoch {
		return refuse(NotOwner)
	}
	return f.Command.apply(s)
}
