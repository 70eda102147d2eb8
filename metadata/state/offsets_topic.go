package state

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/tidwall/btree"

	"github.com/millrace/millrace/internal/format"
)

// From format 2, __consumer_offsets is a view of the groups. Each committed offset and each group carries the number of
// its last change, which is its record's offset there. Only the latest tombstones are kept for the topic's own sake.

const (
	// OffsetsTopicName names a topic that is not among State.Topics. It has one partition, without extents.
	OffsetsTopicName   = "__consumer_offsets"
	offsetsTopicNumber = math.MaxUint32

	// MaxTombstoneBytes bounds the weight of its tombstones. Past it the oldest go.
	MaxTombstoneBytes = 4 << 20
	tombstoneWeight   = 96
	// recoveryGap is more changes than a recovery can have lost.
	recoveryGap = 1 << 30
)

// OffsetsPartition is that topic's partition.
var OffsetsPartition = PartitionID{Topic: offsetsTopicNumber}

// KeyKind says what a record of the topic is about. The numbers are the versions of Kafka's keys.
type KeyKind int16

// The kinds.
const (
	OffsetKey KeyKind = 1 + iota
	ClassicGroupKey
	ConsumerGroupKey
)

// Stamp is a record's offset and time. The offset is zero for what has no record.
type Stamp struct{ Offset, TimeMs int64 }

func codeStamp(c *codec, s *Stamp) {
	if !c.first {
		num(c, &s.Offset)
		num(c, &s.TimeMs)
	}
}

// OffsetsRecord is one record of the topic. It is a tombstone if it has neither Commit nor Of.
type OffsetsRecord struct {
	Stamp
	Kind         KeyKind
	Group, Topic string
	Index        int32

	Commit *GroupOffset
	// Of is the state's own.
	Of *Group
}

func (r *OffsetsRecord) weight() int { return tombstoneWeight + len(r.Group) + len(r.Topic) }

// subject is what a record shows: an offset, or with the zero partition the group itself.
type subject struct {
	group     *Group
	partition PartitionID
}

type offsetsTopicState struct {
	offsetsTopic *Topic
	tombstones   []OffsetsRecord

	// Derived, and rebuilt by Restore.
	subjects       *btree.Map[int64, subject]
	tombstoneBytes int
	// dying holds the tombstones of the command being applied, with the stamps of the records that they replace.
	dying []OffsetsRecord
}

func newOffsetsTopicState() offsetsTopicState {
	return offsetsTopicState{subjects: btree.NewMap[int64, subject](0), offsetsTopic: &Topic{
		Number: offsetsTopicNumber, ID: TopicID([]byte("consumer_offsets")), Name: OffsetsTopicName,
		Configs: map[string]string{"cleanup.policy": "compact"}, Partitions: []*Partition{{}},
	}}
}

func (s *State) codeOffsetsTopic(c *codec) {
	num(c, &s.offsetsTopic.Partitions[0].End)
	list(c, &s.tombstones, func(c *codec, r *OffsetsRecord) {
		codeStamp(c, &r.Stamp)
		num(c, &r.Kind)
		text(c, &r.Group)
		text(c, &r.Topic)
		num(c, &r.Index)
	})
}

func (s *State) indexOffsetsTopic() {
	for id, g := range s.Groups {
		if g.id = id; g.stamp.Offset != 0 {
			s.subjects.Set(g.stamp.Offset, subject{group: g})
		}
		for partition, o := range g.Offsets {
			if s.offsetsIn[partition.Topic]++; o.stamp.Offset != 0 {
				s.subjects.Set(o.stamp.Offset, subject{g, partition})
			}
		}
	}
	for i := range s.tombstones {
		s.tombstoneBytes += s.tombstones[i].weight()
	}
}

// OffsetsTopic returns it, or nil in format 1.
func (s *State) OffsetsTopic() *Topic {
	if s.Format < format.V2 {
		return nil
	}
	return s.offsetsTopic
}

// Internal reports whether it is that topic, which can only be read.
func (t *Topic) Internal() bool { return t.Number == offsetsTopicNumber }

func (s *State) nextStamp() Stamp {
	p := s.offsetsTopic.Partitions[0]
	if n := len(s.grown); n == 0 || s.grown[n-1] != OffsetsPartition {
		s.grown = append(s.grown, OffsetsPartition)
	}
	p.End = max(p.End, 1) + 1
	return Stamp{p.End - 1, s.nowMs}
}

func (s *State) restamp(old Stamp, of subject) Stamp {
	if s.Format < format.V2 {
		return Stamp{}
	}
	stamp := s.nextStamp()
	s.subjects.Delete(old.Offset)
	s.subjects.Load(stamp.Offset, of)
	return stamp
}

// putOffset is the one way to commit an offset. Calls must come in an order that is the same on every agent.
func (s *State) putOffset(g *Group, id PartitionID, offset GroupOffset) {
	old, held := g.Offsets[id]
	if !held {
		s.offsetsIn[id.Topic]++
	}
	offset.stamp = s.restamp(old.stamp, subject{g, id})
	g.Offsets[id] = offset
}

// removeOffset is the one way to forget one.
func (s *State) removeOffset(g *Group, id PartitionID) {
	stamp, name := g.Offsets[id].stamp, s.nameOf(id.Topic)
	switch heir := s.TopicNamed(name); {
	case heir != nil && heir.Number != id.Topic && hasKey(g.Offsets, PartitionID{heir.Number, id.Index}):
		s.subjects.Delete(stamp.Offset) // its key is now that of an offset in the topic that was made again
	case stamp.Offset != 0:
		s.dying = append(s.dying, OffsetsRecord{Stamp: stamp, Kind: OffsetKey, Group: g.id, Topic: name, Index: id.Index})
	}
	s.saveOffset(g.id, id, g.Offsets[id])
	delete(g.Offsets, id)
	if s.offsetsIn[id.Topic]--; s.offsetsIn[id.Topic] == 0 {
		delete(s.offsetsIn, id.Topic)
		s.forgetIfBare(id.Topic)
	}
}

func (h GroupHeader) keyKind() KeyKind {
	if h.Incremental {
		return ConsumerGroupKey
	}
	return ClassicGroupKey
}

// putHeader gives a group a new record, and a tombstone for its old one if that had another key. Share groups have none.
func (s *State) putHeader(g *Group, header GroupHeader) {
	if header.keyKind() != g.keyKind() {
		s.removeHeader(g)
	}
	if g.GroupHeader = header; !header.Shares() {
		g.stamp = s.restamp(g.stamp, subject{group: g})
	}
}

func (s *State) removeHeader(g *Group) {
	if g.stamp.Offset != 0 {
		s.dying, g.stamp = append(s.dying, OffsetsRecord{Stamp: g.stamp, Kind: g.keyKind(), Group: g.id}), Stamp{}
	}
}

// bury numbers a command's tombstones. It found them in the order of maps, which differs from agent to agent.
func (s *State) bury() {
	slices.SortFunc(s.dying, func(a, b OffsetsRecord) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, r := range s.dying {
		s.subjects.Delete(r.Offset)
		r.Stamp = s.nextStamp()
		s.tombstones, s.tombstoneBytes = append(s.tombstones, r), s.tombstoneBytes+r.weight()
		for ; s.tombstoneBytes > MaxTombstoneBytes; s.tombstones = s.tombstones[1:] {
			s.tombstoneBytes -= s.tombstones[0].weight()
		}
	}
	s.dying = nil
}

// OffsetsRecords yields the topic's records from an offset on.
func (s *State) OffsetsRecords(from int64) iter.Seq[OffsetsRecord] {
	return func(yield func(OffsetsRecord) bool) {
		tombstones, more := s.tombstones[sort.Search(len(s.tombstones), func(i int) bool { return s.tombstones[i].Offset >= from }):], true
		buriedBelow := func(offset int64) {
			for ; more && len(tombstones) > 0 && tombstones[0].Offset < offset; tombstones = tombstones[1:] {
				more = yield(tombstones[0])
			}
		}
		s.subjects.Ascend(from, func(offset int64, of subject) bool {
			buriedBelow(offset)
			more = more && yield(s.recordOf(of))
			return more
		})
		buriedBelow(math.MaxInt64)
	}
}

func (s *State) recordOf(of subject) OffsetsRecord {
	g := of.group
	if of.partition.Topic == 0 {
		return OffsetsRecord{Stamp: g.stamp, Kind: g.keyKind(), Group: g.id, Of: g}
	}
	commit := g.Offsets[of.partition]
	return OffsetsRecord{Stamp: commit.stamp, Kind: OffsetKey, Group: g.id, Topic: s.nameOf(of.partition.Topic), Index: of.partition.Index, Commit: &commit}
}

// StampGroup gives records to a group, and to some of its offsets, that have not changed since format 1.
type StampGroup struct {
	Group      string
	Partitions []PartitionID
}

func (*StampGroup) kind() commandKind { return kindStampGroup }

func (t *StampGroup) code(c *codec) {
	text(c, &t.Group)
	list(c, &t.Partitions, codePartitionID)
}

func (g *Group) unstamped() bool { return g.stamp.Offset == 0 && g.Version != 0 && !g.Shares() }

func (t *StampGroup) apply(s *State) Result {
	g := s.Groups[t.Group]
	if g == nil {
		return Result{}
	}
	s.keptGroups.willChange(t.Group)
	if g.unstamped() {
		s.putHeader(g, g.GroupHeader)
	}
	for _, id := range t.Partitions {
		if offset, held := g.Offsets[id]; held && offset.stamp.Offset == 0 {
			s.putOffset(g, id, offset)
		}
	}
	return Result{}
}

// Unstamped returns the commands for all that has no record yet. Entries may be applied whenever it calls pause.
func (s *State) Unstamped(pause func()) (commands []Command) {
	for group, g := range s.Groups {
		if g.unstamped() {
			commands = append(commands, &StampGroup{Group: group})
		}
		var due []PartitionID
		for id, offset := range g.Offsets {
			if offset.stamp.Offset == 0 {
				due = append(due, id)
			}
			pause()
		}
		for some := range slices.Chunk(due, forgottenAtOnce) {
			commands = append(commands, &StampGroup{group, some})
		}
		pause()
	}
	return commands
}
