package state

import (
	"cmp"
	"iter"
	"maps"

	"github.com/millrace/millrace/internal/format"
)

// A queue is one share group's progress in one partition. The group's members are kept as any group's are.

const (
	// MaxQueues caps them. Past it a new one is refused with OverCap.
	MaxQueues = 50_000
	// MaxQueueBytes caps their weight, which is roughly their memory. From half of it nothing more is handed out,
	// which leaves room for acknowledgements to split what has been.
	MaxQueueBytes           = 128 << 20
	queueWeight, spanWeight = 384, 40

	// ShareProtocolType marks an incremental group as a share group.
	ShareProtocolType = "share"

	// NotHeld refuses to acknowledge a record that the member does not hold.
	NotHeld Refusal = "the member does not hold the record"
)

const (
	kindStartQueue commandKind = 130 + iota
	kindResetQueues
	kindDeleteQueues
	kindAcquireRecords
	kindAcknowledgeRecords
	kindReleaseRecords
	kindProduceDeadLetters
	kindAlterGroupConfigs
	kindStampGroup
)

func queueCommands() commandTable {
	return commandTable{
		kindStartQueue:         since[StartQueue](format.V2),
		kindResetQueues:        since[ResetQueues](format.V2),
		kindDeleteQueues:       since[DeleteQueues](format.V2),
		kindAcquireRecords:     since[AcquireRecords](format.V2),
		kindAcknowledgeRecords: since[AcknowledgeRecords](format.V2),
		kindReleaseRecords:     since[ReleaseRecords](format.V2),
		kindProduceDeadLetters: since[ProduceDeadLetters](format.V2),
		kindAlterGroupConfigs:  since[AlterGroupConfigs](format.V2),
	}
}

// Shares reports whether it is a share group.
func (h GroupHeader) Shares() bool { return h.Incremental && h.ProtocolType == ShareProtocolType }

// QueueID names a queue.
type QueueID struct {
	Group     string
	Partition PartitionID
}

func codeQueueID(c *codec, id *QueueID) {
	text(c, &id.Group)
	codePartitionID(c, &id.Partition)
}

// Compare orders queues by group, then partition.
func (id QueueID) Compare(other QueueID) int {
	return cmp.Or(cmp.Compare(id.Group, other.Group), id.Partition.Compare(other.Partition))
}

// Slot is the lease whose holder ends the queue's locks and writes its dead letters.
func (id QueueID) Slot() int { return (SlotOf(id.Group) + id.Partition.Slot()) % Slots }

// queueIndex is sets of queues, none of them empty.
type queueIndex[K comparable] map[K]map[QueueID]struct{}

func (x queueIndex[K]) enter(key K, id QueueID, in bool) {
	if !in {
		if delete(x[key], id); len(x[key]) == 0 {
			delete(x, key)
		}
		return
	}
	if x[key] == nil {
		x[key] = map[QueueID]struct{}{}
	}
	x[key][id] = struct{}{}
}

type queueState struct {
	// Queues holds them all. A queue is replaced, never changed.
	Queues     map[QueueID]*Queue
	keptQueues keeper[QueueID]

	// Derived from them.
	queueBytes    int
	undeliverable int64
	queuesByGroup queueIndex[string]
	queuesByTopic queueIndex[uint32]
	busyQueues    queueIndex[int]
}

func newQueueState() queueState {
	return queueState{Queues: map[QueueID]*Queue{}, queuesByGroup: queueIndex[string]{}, queuesByTopic: queueIndex[uint32]{}, busyQueues: queueIndex[int]{}}
}

func (s *State) codeQueues(c *codec) {
	largeTable(c, &s.Queues, &s.keptQueues, QueueID.Compare, codeQueueID, pointed(codeQueue))
	if c.reading {
		for id, q := range s.Queues {
			s.indexQueue(id, nil, q)
		}
	}
}

// putQueue is the one way to add, replace or, with nil, remove a queue.
func (s *State) putQueue(id QueueID, q *Queue) {
	s.keptQueues.willChange(id)
	s.indexQueue(id, s.Queues[id], q)
	if s.Queues[id] = q; q == nil {
		delete(s.Queues, id)
	}
}

func (s *State) indexQueue(id QueueID, old, q *Queue) {
	s.queueBytes += q.weight(id) - old.weight(id)
	s.undeliverable += cmp.Or(q, &Queue{}).Undeliverable - cmp.Or(old, &Queue{}).Undeliverable
	if old == nil || q == nil {
		s.queuesByGroup.enter(id.Group, id, q != nil)
		s.queuesByTopic.enter(id.Partition.Topic, id, q != nil)
	}
	s.busyQueues.enter(id.Slot(), id, q != nil && q.OldestLock+uint64(q.Undeliverable) > 0)
}

func (s *State) dropQueues(ids map[QueueID]struct{}) {
	for id := range ids {
		s.putQueue(id, nil)
	}
}

// QueuesOf yields a group's queues, in no order.
func (s *State) QueuesOf(group string) iter.Seq[QueueID] { return maps.Keys(s.queuesByGroup[group]) }

// QueueCount is how many a group has.
func (s *State) QueueCount(group string) int { return len(s.queuesByGroup[group]) }

// UndeliverableCount is how many records of all queues wait for their dead letters.
func (s *State) UndeliverableCount() int64 { return s.undeliverable }

// BusyQueues yields those of a slot that have locks or undeliverable records.
func (s *State) BusyQueues(slot int) iter.Seq[QueueID] { return maps.Keys(s.busyQueues[slot]) }

func (s *State) hasRoomForQueues(group string, count int) bool {
	return count == 0 || len(s.Queues)+count <= MaxQueues && s.queueBytes+count*(queueWeight+len(group)) <= MaxQueueBytes/2
}

// StartQueue makes a share group's queue at an offset, unless it is there.
type StartQueue struct {
	Queue  QueueID
	Offset int64
}

func (*StartQueue) kind() commandKind { return kindStartQueue }

func (q *StartQueue) code(c *codec) {
	codeQueueID(c, &q.Queue)
	num(c, &q.Offset)
}

func (q *StartQueue) apply(s *State) Result {
	switch g := s.Groups[q.Queue.Group]; {
	case g == nil || !g.Shares():
		return refuse(UnknownGroup)
	case s.Partition(q.Queue.Partition) == nil:
		return refuse(UnknownPartition)
	case s.Queues[q.Queue] != nil:
	case !s.hasRoomForQueues(q.Queue.Group, 1):
		return refuse(OverCap)
	default:
		s.putQueue(q.Queue, &Queue{Start: q.Offset, Made: s.Count})
	}
	return Result{}
}

func (s *State) checkEmptyShareGroup(id string) Refusal {
	switch g := s.Groups[id]; {
	case g == nil || !g.Shares():
		return UnknownGroup
	case len(g.Members) > 0:
		return GroupNotEmpty
	}
	return ""
}

// ResetQueues starts the queues of a share group without members afresh, and makes the group if need be.
// Partitions that have been deleted meanwhile are passed over.
type ResetQueues struct {
	Group  string
	Starts map[PartitionID]int64
}

func (*ResetQueues) kind() commandKind { return kindResetQueues }

func (r *ResetQueues) code(c *codec) {
	text(c, &r.Group)
	tableBy(c, &r.Starts, PartitionID.Compare, codePartitionID, num)
}

func (r *ResetQueues) apply(s *State) Result {
	exists, added := s.Groups[r.Group] != nil, 0
	if refusal := s.checkEmptyShareGroup(r.Group); exists && refusal != "" {
		return refuse(refusal)
	}
	maps.DeleteFunc(r.Starts, func(id PartitionID, _ int64) bool { return s.Partition(id) == nil })
	for id := range r.Starts {
		if s.Queues[QueueID{r.Group, id}] == nil {
			added++
		}
	}
	if !s.hasRoomForQueues(r.Group, added) {
		return refuse(OverCap)
	}
	if !exists {
		update := UpdateGroup{Group: r.Group, Header: GroupHeader{Incremental: true, ProtocolType: ShareProtocolType}}
		if result := update.apply(s); result.Refusal != "" {
			return result
		}
	}
	for id, start := range r.Starts {
		s.putQueue(QueueID{r.Group, id}, &Queue{Start: start, Made: s.Count})
	}
	return Result{}
}

// DeleteQueues forgets the progress in one topic of a share group without members. It answers with the number of queues.
type DeleteQueues struct {
	answers[int64]
	Group string
	Topic uint32
}

func (*DeleteQueues) kind() commandKind { return kindDeleteQueues }

func (d *DeleteQueues) code(c *codec) {
	text(c, &d.Group)
	num(c, &d.Topic)
}

func (d *DeleteQueues) apply(s *State) Result {
	if r := s.checkEmptyShareGroup(d.Group); r != "" {
		return refuse(r)
	}
	before, among := len(s.Queues), s.queuesByGroup[d.Group]
	if ofTopic := s.queuesByTopic[d.Topic]; len(ofTopic) < len(among) {
		among = ofTopic
	}
	for id := range among {
		if id.Group == d.Group && id.Partition.Topic == d.Topic {
			s.putQueue(id, nil)
		}
	}
	return d.answer(int64(before - len(s.Queues)))
}
