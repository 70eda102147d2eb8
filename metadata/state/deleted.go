package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

// A deleted topic is held for the grace, under its number. No client sees it, but its extents are merged, and a transaction
// that wrote to it gets its markers there. So a restore has only to give it a name, and its groups their positions.

const (
	// MaxDeletedWeight bounds what is held: a topic weighs deletedTopicWeight, and each of its partitions, commits and queues about 1.
	// Past it the oldest go early.
	MaxDeletedWeight   = 1_000_000
	deletedTopicWeight = 100

	// NotRestorable refuses to restore a topic that is not held.
	NotRestorable Refusal = "no such deleted topic is held"
)

const (
	kindRestoreTopic commandKind = 210 + iota
	kindForgetTopic
	kindForgetTrims
)

func undoCommands() commandTable {
	return commandTable{
		kindRestoreTopic: since[RestoreTopic](format.V2),
		kindForgetTopic:  since[ForgetTopic](format.V2),
		kindForgetTrims:  since[ForgetTrims](format.V2),
	}
}

// Moment is a place, with the time of day of its entry.
type Moment struct {
	Place  uint64
	TimeMs int64
}

func codeMoment(c *codec, m *Moment) {
	num(c, &m.Place)
	num(c, &m.TimeMs)
}

// Deletion is when a topic was deleted, and where its groups stood.
type Deletion struct {
	Moment
	// Both are keyed by group and partition.
	offsets map[QueueID]GroupOffset
	queues  map[QueueID]*Queue
	weight  int
}

type deletedState struct {
	// held is Topics and the deleted ones together, which is how a checkpoint has them.
	held map[uint32]*Topic
	// Deleted is by the topic's number.
	Deleted map[uint32]*Deletion
	// UndoCutShort is when a grace last ended early.
	UndoCutShort Moment
	keptDeleted  keeper[uint32]

	// Derived. deletedOrder is oldest first.
	deletedOrder  []uint32
	deletedByID   map[TopicID]*Topic
	deletedWeight int
}

func newDeletedState() deletedState {
	return deletedState{held: map[uint32]*Topic{}, Deleted: map[uint32]*Deletion{}, deletedByID: map[TopicID]*Topic{}}
}

func (s *State) codeDeleted(c *codec) {
	codeMoment(c, &s.UndoCutShort)
	largeTable(c, &s.Deleted, &s.keptDeleted, cmp.Compare[uint32], num, pointed(func(c *codec, d *Deletion) {
		codeMoment(c, &d.Moment)
		num(c, &d.weight)
		tableBy(c, &d.offsets, QueueID.Compare, codeQueueID, codeStoredOffset)
		tableBy(c, &d.queues, QueueID.Compare, codeQueueID, pointed(codeQueue))
	}))
	if c.reading {
		for number := range s.Deleted {
			c.damaged = c.damaged || s.held[number] == nil
		}
	}
}

// indexHeld sorts a checkpoint's topics into those that clients see and those that they do not.
func (s *State) indexHeld() {
	for number, t := range s.held {
		if d := s.Deleted[number]; d != nil {
			s.deletedOrder, s.deletedByID[t.ID], s.deletedWeight = append(s.deletedOrder, number), t, s.deletedWeight+d.weight
		} else {
			s.indexTopic(t)
		}
	}
	slices.SortFunc(s.deletedOrder, s.compareDeleted)
}

func (s *State) compareDeleted(a, b uint32) int {
	return cmp.Or(cmp.Compare(s.Deleted[a].Place, s.Deleted[b].Place), cmp.Compare(a, b))
}

// Held returns the topic with this number, even if it is deleted and within its grace, or nil.
func (s *State) Held(number uint32) *Topic { return s.held[number] }

// HeldPartition is Partition for Held's topics.
func (s *State) HeldPartition(id PartitionID) *Partition { return s.held[id.Topic].Partition(id.Index) }

// DeletedTopics returns the numbers of those that are held, oldest first. The slice is the state's own.
func (s *State) DeletedTopics() []uint32 { return s.deletedOrder }

// DeletedWithID returns a deleted topic that is held, or nil.
func (s *State) DeletedWithID(id TopicID) *Topic { return s.deletedByID[id] }

// hold begins the grace of a topic that is being deleted.
func (s *State) hold(t *Topic) {
	d := &Deletion{Moment: Moment{s.Count, s.nowMs}, queues: map[QueueID]*Queue{}}
	s.keptDeleted.willChange(t.Number)
	s.Deleted[t.Number], s.deletedByID[t.ID] = d, t
	at, _ := slices.BinarySearchFunc(s.deletedOrder, t.Number, s.compareDeleted)
	s.deletedOrder = slices.Insert(s.deletedOrder, at, t.Number)
	s.weigh(d, deletedTopicWeight+len(t.Partitions))
	for id := range s.queuesByTopic[t.Number] {
		d.queues[id] = s.Queues[id]
		s.weigh(d, s.Queues[id].weight(id)/offsetWeight)
	}
	for s.deletedWeight > MaxDeletedWeight && s.deletedOrder[0] != t.Number {
		s.UndoCutShort = d.Moment
		s.abandon(s.held[s.deletedOrder[0]])
	}
}

func (s *State) weigh(d *Deletion, more int) {
	d.weight, s.deletedWeight = d.weight+more, s.deletedWeight+more
}

// saveOffset keeps a group's commit with its topic, if that is deleted and held.
func (s *State) saveOffset(group string, id PartitionID, offset GroupOffset) {
	d, key := s.Deleted[id.Topic], QueueID{group, id}
	if d != nil && d.offsets[key].order <= offset.order {
		s.keptDeleted.willChange(id.Topic)
		if d.offsets == nil {
			d.offsets = map[QueueID]GroupOffset{}
		}
		d.offsets[key] = offset
		s.weigh(d, offset.weight()/offsetWeight)
	}
}

// unhold ends a grace, if the topic has one, and returns what was kept for it.
func (s *State) unhold(t *Topic) *Deletion {
	d := s.Deleted[t.Number]
	if d != nil {
		at, _ := slices.BinarySearchFunc(s.deletedOrder, t.Number, s.compareDeleted)
		s.deletedOrder, s.deletedWeight = slices.Delete(s.deletedOrder, at, at+1), s.deletedWeight-d.weight
		s.keptDeleted.willChange(t.Number)
		delete(s.Deleted, t.Number)
		delete(s.deletedByID, t.ID)
	}
	return d
}

// abandon leaves a deleted topic to be reaped.
func (s *State) abandon(t *Topic) {
	s.unhold(t)
	s.keptTopics.willChange(t.Number)
	s.keptDropped.willChange(t.Number)
	delete(s.held, t.Number)
	s.dropped[t.Number] = t
}

// ForgetTopic ends a deleted topic's grace.
type ForgetTopic struct {
	EndOfGrace
	Topic uint32
}

func (*ForgetTopic) kind() commandKind { return kindForgetTopic }

func (f *ForgetTopic) code(c *codec) {
	f.EndOfGrace.code(c)
	num(c, &f.Topic)
}

func (f *ForgetTopic) apply(s *State) Result {
	if d := s.Deleted[f.Topic]; d == nil || d.Place > f.Through { // it was restored meanwhile, and perhaps deleted again
		return refuse(Outdated)
	}
	t := s.held[f.Topic]
	s.abandon(t)
	s.reap(t)
	f.note(s)
	return Result{}
}

// RestoreTopic brings a deleted topic back under a name, with its id, records, settings, and its groups' positions.
type RestoreTopic struct {
	ID   TopicID
	Name string
}

func (*RestoreTopic) kind() commandKind { return kindRestoreTopic }

func (r *RestoreTopic) code(c *codec) {
	fixed(c, r.ID[:])
	text(c, &r.Name)
}

// Check returns the refusal that applying the command now would give.
func (r *RestoreTopic) Check(s *State) Refusal {
	t := s.deletedByID[r.ID]
	if t == nil {
		return NotRestorable
	}
	if refusal := (&CreateTopic{ID: r.ID, Name: r.Name, Partitions: int32(len(t.Partitions))}).Check(s); refusal != "" {
		return refusal
	}
	d, weight, newGroups, queueBytes := s.Deleted[t.Number], 0, map[string]bool{}, 0
	for key, offset := range d.offsets {
		if weight += offset.weight(); s.Groups[key.Group] == nil && !newGroups[key.Group] {
			newGroups[key.Group], weight = true, weight+groupWeight+len(key.Group)
		}
	}
	for id, q := range d.queues {
		queueBytes += q.weight(id)
	}
	if weight > 0 && s.groupBytes+weight > MaxGroupBytes || len(s.Groups)+len(newGroups) > MaxGroups ||
		len(s.Queues)+len(d.queues) > MaxQueues || queueBytes > 0 && s.queueBytes+queueBytes > MaxQueueBytes {
		return OverCap
	}
	return ""
}

func (r *RestoreTopic) apply(s *State) Result {
	if refusal := r.Check(s); refusal != "" {
		return refuse(refusal)
	}
	t := s.deletedByID[r.ID]
	s.keptTopics.willChange(t.Number)
	t.Name = r.Name
	s.indexTopic(t)
	s.revive(t)
	s.followTable(t)
	return Result{}
}

// revive gives a topic that is among Topics again its groups' positions. A group that has become one of the other kind gets none.
func (s *State) revive(t *Topic) {
	d := s.unhold(t)
	s.lastTopic++ // so that TopicsVersion changes
	s.SettingsChanged = s.Count
	s.reconfigure(t.Number)
	for _, key := range slices.SortedFunc(maps.Keys(d.offsets), QueueID.Compare) {
		g, offset := cmp.Or(s.Groups[key.Group], new(Group)), d.offsets[key]
		weight := offset.weight()
		if stray, held := g.Offsets[key.Partition]; g.Shares() || stray.order > offset.order {
			continue
		} else if held {
			weight -= stray.weight()
		}
		if g = s.admitGroup(key.Group, weight); g != nil {
			offset.place = s.Count
			s.putOffset(g, key.Partition, offset)
		}
	}
	for id, q := range d.queues {
		if g := s.Groups[id.Group]; g != nil && g.Shares() {
			s.putQueue(id, q)
		}
	}
}
