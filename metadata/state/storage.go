package state

import "github.com/millrace/millrace/internal/format"

const (
	kindReplace commandKind = 60 + iota
	kindExpireRecords
	kindMarkClean
	kindCondemnOrphans
	kindForgetGarbage
	kindReplaceUnder
	kindNoteDamage
	kindNoteStuck
	kindAllowQuick
	kindProduceQuick
	kindCloseSpool
	kindReleaseSpool
)

const (
	kindWrap commandKind = 100 + iota
	kindUnwrap
	kindCondemnUnlisted
	kindReapTopics
	kindForgetProducers
	kindForgetTransactionalIDs
	kindForgetOffsets
)

// storageCommands lists the commands that move and drop stored data.
func storageCommands() commandTable {
	return commandTable{
		kindReplace:         since[Replace](format.V1),
		kindExpireRecords:   since[ExpireRecords](format.V1),
		kindMarkClean:       since[MarkClean](format.V1),
		kindCondemnOrphans:  since[CondemnOrphans](format.V1),
		kindForgetGarbage:   since[ForgetGarbage](format.V1),
		kindReplaceUnder:    since[ReplaceUnder](format.V2),
		kindNoteDamage:      since[NoteDamage](format.V2),
		kindNoteStuck:       since[NoteStuck](format.V2),
		kindAllowQuick:      since[AllowQuick](format.V2),
		kindProduceQuick:    since[ProduceQuick](format.V2),
		kindCloseSpool:      since[CloseSpool](format.V2),
		kindReleaseSpool:    since[ReleaseSpool](format.V2),
		kindWrap:            since[Wrap](format.V2),
		kindUnwrap:          since[Unwrap](format.V2),
		kindCondemnUnlisted: since[CondemnUnlisted](format.V2),
		kindReapTopics:      since[ReapTopics](format.V2),
	}
}

// ExpireRecords is retention: it raises the log start offsets of many partitions, and passes over any that is gone.
type ExpireRecords struct {
	Starts []LogStart
}

// LogStart is a partition's new first offset.
type LogStart struct {
	Partition PartitionID
	Offset    int64
}

func (*ExpireRecords) kind() commandKind { return kindExpireRecords }

func (e *ExpireRecords) code(c *codec) {
	list(c, &e.Starts, func(c *codec, start *LogStart) {
		codePartitionID(c, &start.Partition)
		num(c, &start.Offset)
	})
}

func (e *ExpireRecords) apply(s *State) Result {
	for _, start := range e.Starts {
		if p := s.change(start.Partition); p != nil {
			s.raiseStart(p, min(start.Offset, p.Stable()))
		}
	}
	return Result{}
}

// MarkClean records a finished pass of key compaction, unless another has come further.
type MarkClean struct {
	Partition PartitionID
	Point     CleanPoint
}

func (*MarkClean) kind() commandKind { return kindMarkClean }

func (m *MarkClean) code(c *codec) {
	codePartitionID(c, &m.Partition)
	codeCleanPoint(c, &m.Point)
}

func (m *MarkClean) apply(s *State) Result {
	switch p := s.change(m.Partition); {
	case p == nil:
		return refuse(UnknownPartition)
	case m.Point.Offset < p.Clean.Offset || m.Point.Offset > p.End:
		return refuse(Outdated)
	default:
		s.noteThinned(p, m.Point.Offset)
		p.Clean, p.sealedChanged = m.Point, s.Count
		return Result{}
	}
}
