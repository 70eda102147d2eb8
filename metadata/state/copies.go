package state

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

// A copy is a topic that another cluster's records are written to, at the offsets that they have there. It is one from its
// birth until FinishCopy, and never again. So an agent that finds a topic open is right however stale it is, and only
// the commands here need to check.

// CopyOf is among a copy's settings, and names its source. Being a setting, it is in every intake object's directory.
const CopyOf = "millrace.copy.of"

// The refusals of copies.
const (
	NotACopy      Refusal = "the topic is not being copied"
	NotAtTheEnd   Refusal = "the records do not begin at the partition's end"
	CommittedHere Refusal = "the group has committed offsets of its own in the topic"
)

const (
	kindBeginCopy commandKind = 200 + iota
	kindProduceCopies
	kindFollowStart
	kindCopyOffsets
	kindFinishCopy
)

func copyCommands() commandTable {
	return commandTable{
		kindBeginCopy:     since[BeginCopy](format.V2),
		kindProduceCopies: since[ProduceCopies](format.V2),
		kindFollowStart:   since[FollowStart](format.V2),
		kindCopyOffsets:   since[CopyOffsets](format.V2),
		kindFinishCopy:    since[FinishCopy](format.V2),
	}
}

// IsCopy reports whether the topic, which may be nil, is being copied.
func (t *Topic) IsCopy() bool { return t != nil && t.Configs[CopyOf] != "" }

// SumOfEnds changes whenever a partition grows. It may wrap.
func (t *Topic) SumOfEnds() (sum int64) {
	for _, p := range t.Partitions {
		sum += p.End
	}
	return sum
}

// BeginCopy makes a copy. An open topic of that name gives way if nothing was ever written to it: a consumer
// that came early, or a tool that declares topics, may have made it.
type BeginCopy struct{ CreateTopic }

func (*BeginCopy) kind() commandKind { return kindBeginCopy }

// Check returns the refusal that applying the command now would give.
func (b *BeginCopy) Check(s *State) Refusal {
	old := s.topicsByName[b.Name]
	switch {
	case b.Configs[CopyOf] == "":
		return InvalidRequest
	case old == nil:
		return b.CreateTopic.Check(s)
	case old.IsCopy() || s.topicsByID[b.ID] != nil || slices.ContainsFunc(old.Partitions, func(p *Partition) bool { return p.End > 0 }):
		return TopicExists
	case b.Partitions < 1:
		return InvalidPartitions
	case s.partitionCount-len(old.Partitions)+int(b.Partitions) > s.partitionCap() || s.lacksRoomForTable(0, b.Configs):
		return OverCap
	}
	return ""
}

func (b *BeginCopy) apply(s *State) Result {
	if r := b.Check(s); r != "" {
		return refuse(r)
	}
	if old := s.topicsByName[b.Name]; old != nil {
		(&DeleteTopic{Topic: old.Number}).apply(s)
	}
	return b.CreateTopic.apply(s)
}

// CopiedRun is all that one chunk holds of a partition of a copy. Its batches take every offset from Base up to End.
type CopiedRun struct {
	Partition           PartitionID
	Base, End           int64
	Position, Length    int64
	Bytes, MaxTimestamp int64
}

// ProduceCopies is for a flush that holds copied runs. It answers for them after the flush's other batches.
type ProduceCopies struct {
	ProduceDeadLetters
	Runs []CopiedRun
}

func (*ProduceCopies) kind() commandKind { return kindProduceCopies }

func (p *ProduceCopies) code(c *codec) {
	p.ProduceDeadLetters.code(c)
	list(c, &p.Runs, func(c *codec, run *CopiedRun) {
		codePartitionID(c, &run.Partition)
		num(c, &run.Base)
		delta(c, &run.End, run.Base)
		num(c, &run.Position)
		num(c, &run.Length)
		num(c, &run.Bytes)
		num(c, &run.MaxTimestamp)
	})
}

func (p *ProduceCopies) apply(s *State) Result {
	p.Flush.copied = p.Runs
	return p.ProduceDeadLetters.apply(s)
}

func (s *State) appendCopied(object ObjectID, run CopiedRun) Written {
	switch p := s.Partition(run.Partition); {
	case p == nil:
		return Written{Refusal: UnknownPartition}
	case !s.Topics[run.Partition.Topic].IsCopy():
		return Written{Refusal: NotACopy}
	case run.Base != p.End || run.End <= run.Base:
		return Written{Refusal: NotAtTheEnd}
	}
	p := s.change(run.Partition)
	p.End = run.End
	s.appendExtent(run.Partition, p, Extent{
		Base: run.Base, End: run.End, Object: object, Position: run.Position, Length: run.Length, Bytes: run.Bytes, MaxTimestamp: run.MaxTimestamp,
	})
	return Written{Offset: run.Base, Timestamp: run.MaxTimestamp}
}

// AppendCopied puts a run at the end of a copy's partition, where it must begin.
func (r *Recovery) AppendCopied(object ObjectID, run CopiedRun) { r.s.appendCopied(object, run) }

// FollowStart is DeleteRecords for a copy. A start beyond the end takes the end along.
type FollowStart struct{ DeleteRecords }

func (*FollowStart) kind() commandKind { return kindFollowStart }

func (f *FollowStart) apply(s *State) Result {
	switch {
	case s.Partition(f.Partition) == nil:
		return refuse(UnknownPartition)
	case !s.Topics[f.Partition.Topic].IsCopy():
		return refuse(NotACopy)
	}
	p := s.change(f.Partition)
	if f.Before > p.End {
		if p.Tabled == p.End { // a table misses nothing that was never here
			p.Tabled = f.Before
		}
		p.End, s.grown = f.Before, append(s.grown, f.Partition)
	}
	s.raiseStart(p, f.Before)
	return f.answer(p.Start)
}

// CopyOffsets stores the offsets that a group has on a copy's source, each at most at its partition's end.
type CopyOffsets struct {
	Group string
	Topic uint32
	// Offsets is keyed by the partition's index.
	Offsets map[int32]CopiedOffset
}

// CopiedOffset replaces Was, which is -1 for none. So a copier that is late cannot undo another's work.
type CopiedOffset struct {
	Was, Offset int64
	Metadata    string
}

func (*CopyOffsets) kind() commandKind { return kindCopyOffsets }

func (o *CopyOffsets) code(c *codec) {
	text(c, &o.Group)
	num(c, &o.Topic)
	table(c, &o.Offsets, num, func(c *codec, offset *CopiedOffset) {
		num(c, &offset.Was)
		num(c, &offset.Offset)
		text(c, &offset.Metadata)
	})
}

// Check returns the refusal that applying the command now would give, but for OverCap.
func (o *CopyOffsets) Check(s *State) Refusal {
	t, g := s.Topics[o.Topic], s.Groups[o.Group]
	switch {
	case t == nil:
		return UnknownPartition
	case !t.IsCopy():
		return NotACopy
	case g == nil:
		return ""
	case g.Shares():
		return UnknownGroup
	}
	for index := range t.Partitions {
		id := PartitionID{o.Topic, int32(index)}
		if offset, held := g.Offsets[id]; held && !offset.copied || g.Unstable(id) {
			return CommittedHere
		}
	}
	for index, next := range o.Offsets {
		if offset, held := g.Offsets[PartitionID{o.Topic, index}]; held && offset.Offset != next.Was {
			return Outdated
		}
	}
	return ""
}

func (o *CopyOffsets) apply(s *State) Result {
	if r := o.Check(s); r != "" {
		return refuse(r)
	}
	commit := CommitOffsets{Group: o.Group, Offsets: map[PartitionID]GroupOffset{}}
	for index, offset := range o.Offsets {
		// The source's leader epoch means nothing here, and a consumer that was given it would wait for it for ever.
		if p := s.Topics[o.Topic].Partition(index); p != nil {
			commit.Offsets[PartitionID{o.Topic, index}] = GroupOffset{Offset: min(offset.Offset, p.End), LeaderEpoch: -1, copied: true, Metadata: offset.Metadata}
		}
	}
	return commit.store(s)
}

// FinishCopy opens a copy for writing, unless it has grown since its writer looked.
type FinishCopy struct {
	Topic     uint32
	SumOfEnds int64
}

func (*FinishCopy) kind() commandKind { return kindFinishCopy }

func (f *FinishCopy) code(c *codec) {
	num(c, &f.Topic)
	num(c, &f.SumOfEnds)
}

func (f *FinishCopy) apply(s *State) Result {
	t := s.Topics[f.Topic]
	switch {
	case t == nil:
		return refuse(UnknownPartition)
	case !t.IsCopy():
		return Result{}
	case t.SumOfEnds() != f.SumOfEnds:
		return refuse(Outdated)
	}
	s.keptTopics.willChange(f.Topic)
	t.Configs, s.SettingsChanged = maps.Clone(t.Configs), s.Count
	delete(t.Configs, CopyOf)
	s.reconfigure(f.Topic)
	return Result{}
}
