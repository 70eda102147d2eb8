package state

import (
	"slices"
	"strconv"

	"github.com/millrace/millrace/internal/format"
)

// From format 2 a deletion can be undone for a while. Records below a partition's log start stay in its extents, down to its
// floor, where upkeep moves them like any others. Clients go by the log start, and storage by the floor.

const (
	// UndoSetting is the cluster's grace, and DefaultUndoMs is part of format 2.
	UndoSetting   = "millrace.undo.ms"
	DefaultUndoMs = 3_600_000

	// Trims within one trimsPerGrace-th of the grace are kept as one, which goes when the last of them would.
	trimsPerGrace = 8
	maxTrims      = 2 * trimsPerGrace
)

// UndoMs is how long what is deleted can be brought back.
func (s *State) UndoMs() int64 {
	if s.Format < format.V2 {
		return 0
	}
	if ms, err := strconv.ParseInt(s.Defaults[UndoSetting], 10, 64); err == nil {
		return ms
	}
	return DefaultUndoMs
}

// Trim is one or more rises of a log start.
type Trim struct {
	// From is the log start before the first, which came at SinceMs. The last came at Place.
	From, SinceMs int64
	Place         uint64
}

func codeTrim(c *codec, t *Trim) {
	num(c, &t.From)
	num(c, &t.SinceMs)
	num(c, &t.Place)
}

// Floor is the first offset that is still stored.
func (p *Partition) Floor() int64 {
	if len(p.Trims) > 0 {
		return p.Trims[0].From
	}
	return p.Start
}

// raiseStart moves the log start offset, never down. A copy's source decides what the copy keeps.
func (s *State) raiseStart(p *Partition, start int64) {
	if start <= p.Start {
		return
	}
	from, graceMs, n := p.Start, s.UndoMs(), len(p.Trims)
	p.Start, p.sealedChanged = start, s.Count
	switch {
	case graceMs == 0 || s.Topics[p.id.Topic].IsCopy():
		p.Trims = nil
		s.dropBelowFloor(p)
	case n == maxTrims || n > 0 && s.nowMs >= p.Trims[n-1].SinceMs && s.nowMs-p.Trims[n-1].SinceMs < graceMs/trimsPerGrace:
		p.Trims[n-1].Place = s.Count
	default:
		p.Trims = append(p.Trims, Trim{from, s.nowMs, s.Count})
	}
}

// dropBelowFloor lets go of what lies wholly below it.
func (s *State) dropBelowFloor(p *Partition) {
	floor := p.Floor()
	gone := p.indexOf(floor)
	for _, e := range p.Extents[:gone] {
		s.drop(p, e)
	}
	p.splice(0, gone)
	p.Aborted = slices.Delete(p.Aborted, 0, p.abortedBelow(floor))
	if len(p.Extents) > 0 && p.Extents[0].Base < floor {
		s.waste(p.Extents[0].Object)
	}
}

// EndOfGrace is the part of a command that says whose grace is over: all that was deleted at or before the place Through.
type EndOfGrace struct {
	Through uint64
	// Early is set if it was cut short for want of space.
	Early bool
}

func (e *EndOfGrace) code(c *codec) {
	num(c, &e.Through)
	flag(c, &e.Early)
}

func (e *EndOfGrace) note(s *State) {
	if e.Early {
		s.UndoCutShort = Moment{s.Count, s.nowMs}
	}
}

// ForgetTrims raises the floors of partitions. It passes over any that is gone.
type ForgetTrims struct {
	EndOfGrace
	Partitions []PartitionID
}

func (*ForgetTrims) kind() commandKind { return kindForgetTrims }

func (f *ForgetTrims) code(c *codec) {
	f.EndOfGrace.code(c)
	list(c, &f.Partitions, codePartitionID)
}

func (f *ForgetTrims) apply(s *State) Result {
	for _, id := range f.Partitions {
		p := s.change(id)
		if p == nil || len(p.Trims) == 0 || p.Trims[0].Place > f.Through {
			continue
		}
		if p.Trims = slices.DeleteFunc(p.Trims, func(t Trim) bool { return t.Place <= f.Through }); len(p.Trims) == 0 {
			p.Trims = nil
		}
		p.sealedChanged = s.Count
		s.dropBelowFloor(p)
		f.note(s)
	}
	return Result{}
}
