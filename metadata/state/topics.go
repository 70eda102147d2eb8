package state

import (
	"cmp"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/format"
)

const (
	// MaxTopics caps the cluster's topics. Past it CreateTopic is refused with OverCap.
	MaxTopics = 100_000
	// MaxPartitions caps the partitions of all topics together. Each that has been written to takes about 200 bytes
	// of every agent's memory, besides its extents. Format 1 has half as many.
	MaxPartitions = 1_000_000

	// Slots is the number of partition leases. It divides evenly among 1 to 6, 8, 10 or 12 agents, and
	// all of them can be claimed within the 128 operations of one etcd transaction.
	Slots = 120
)

// TopicID is the UUID by which clients know a topic. A recreated topic has a new one.
type TopicID [16]byte

// Topic is a named set of partitions.
type Topic struct {
	// Number names the topic in the journal, in fewer bytes than ID. It is never reused.
	Number uint32
	ID     TopicID
	Name   string
	// Configs holds the settings made on this topic. It is replaced, never changed.
	Configs    map[string]string
	Partitions []*Partition
}

// PartitionID names a partition by its topic's number.
type PartitionID struct {
	Topic uint32
	Index int32
}

func codePartitionID(c *codec, id *PartitionID) {
	num(c, &id.Topic)
	num(c, &id.Index)
}

// Compare orders partitions by topic, then index.
func (id PartitionID) Compare(other PartitionID) int {
	return cmp.Or(cmp.Compare(id.Topic, other.Topic), cmp.Compare(id.Index, other.Index))
}

// Slot is the lease that the partition falls under. A topic's partitions take consecutive slots.
func (id PartitionID) Slot() int {
	return int((uint64(id.Topic) + uint64(uint32(id.Index))) % Slots)
}

// SlotOf is the lease that a group or a transactional id falls under.
func SlotOf(name string) int {
	h := fnv.New32a()
	_, _ = h.Write([]byte(name))
	return int(h.Sum32() % Slots)
}

// TopicNamed returns the topic with this name, or nil.
func (s *State) TopicNamed(name string) *Topic {
	if name == OffsetsTopicName {
		return s.OffsetsTopic()
	}
	return s.topicsByName[name]
}

// TopicWithID returns the topic with this id, or nil.
func (s *State) TopicWithID(id TopicID) *Topic {
	if id == s.offsetsTopic.ID {
		return s.OffsetsTopic()
	}
	return s.topicsByID[id]
}

// Topic returns the topic with this number, or nil.
func (s *State) Topic(number uint32) *Topic {
	if number == offsetsTopicNumber {
		return s.OffsetsTopic()
	}
	return s.Topics[number]
}

// Partition returns the partition, or nil.
func (s *State) Partition(id PartitionID) *Partition { return s.Topic(id.Topic).Partition(id.Index) }

// Partition returns the partition with this index, or nil. The topic may be nil.
func (t *Topic) Partition(index int32) *Partition {
	if t == nil || index < 0 || int(index) >= len(t.Partitions) {
		return nil
	}
	return t.Partitions[index]
}

// metricName is what Kafka's metrics make of a topic's name. Kafka lets no two topics share one.
func metricName(topic string) string { return strings.ReplaceAll(topic, ".", "_") }

func (s *State) indexTopic(t *Topic) {
	s.Topics[t.Number] = t
	s.topicsByName[t.Name], s.topicsByID[t.ID], s.topicsByMetric[metricName(t.Name)] = t, t, t
	s.partitionCount += len(t.Partitions)
}

func (s *State) partitionCap() int {
	if s.Format == format.V1 {
		return MaxPartitions / 2
	}
	return MaxPartitions
}

func (s *State) addPartitions(t *Topic, total int32) {
	var epochs []EpochStart
	if epoch := s.LeaderEpoch(); epoch > 0 {
		epochs = []EpochStart{{Epoch: epoch}}
	}
	more := max(int(total)-len(t.Partitions), 0)
	t.Partitions = slices.Grow(t.Partitions, more)
	for blank := s.blankWith(epochs); len(t.Partitions) < int(total); {
		t.Partitions = append(t.Partitions, blank)
	}
	s.partitionCount += more
}

// CreateTopic makes a topic. It answers with the topic's number.
type CreateTopic struct {
	answers[uint64]
	ID         TopicID
	Name       string
	Partitions int32
	Configs    map[string]string
}

func (*CreateTopic) kind() commandKind { return kindCreateTopic }

func (t *CreateTopic) code(c *codec) {
	fixed(c, t.ID[:])
	text(c, &t.Name)
	num(c, &t.Partitions)
	table(c, &t.Configs, text, text)
}

// Check returns the refusal that applying the command now would give.
func (t *CreateTopic) Check(s *State) Refusal {
	switch {
	case s.topicsByName[t.Name] != nil || s.topicsByID[t.ID] != nil:
		return TopicExists
	case s.topicsByMetric[metricName(t.Name)] != nil:
		return TopicNameCollides
	case t.Partitions < 1:
		return InvalidPartitions
	case len(s.Topics) >= MaxTopics || s.partitionCount+int(t.Partitions) > s.partitionCap() || s.lacksRoomForTable(0, t.Configs):
		return OverCap
	}
	return ""
}

func (t *CreateTopic) apply(s *State) Result {
	if r := t.Check(s); r != "" {
		return refuse(r)
	}
	if twin := s.deletedByID[t.ID]; twin != nil { // a copy that is made again; objects' names must say whose they are
		s.abandon(twin)
	}
	s.lastTopic++
	topic := &Topic{Number: s.lastTopic, ID: t.ID, Name: t.Name, Configs: t.Configs}
	s.keptTopics.willChange(topic.Number)
	s.held[topic.Number] = topic
	s.indexTopic(topic)
	s.addPartitions(topic, t.Partitions)
	s.followTable(topic)
	return t.answer(uint64(topic.Number))
}

// GrowTopic raises a topic's partition count to Partitions.
type GrowTopic struct {
	Topic      uint32
	Partitions int32
}

func (*GrowTopic) kind() commandKind { return kindGrowTopic }

func (g *GrowTopic) code(c *codec) {
	num(c, &g.Topic)
	num(c, &g.Partitions)
}

// Check returns the refusal that applying the command now would give.
func (g *GrowTopic) Check(s *State) Refusal {
	t := s.Topics[g.Topic]
	switch {
	case t == nil:
		return UnknownPartition
	case int(g.Partitions) <= len(t.Partitions):
		return InvalidPartitions
	case s.partitionCount+int(g.Partitions)-len(t.Partitions) > s.partitionCap():
		return OverCap
	}
	return ""
}

func (g *GrowTopic) apply(s *State) Result {
	if r := g.Check(s); r != "" {
		return refuse(r)
	}
	s.keptTopics.willChange(g.Topic)
	s.addPartitions(s.Topics[g.Topic], g.Partitions)
	s.reconfigure(g.Topic)
	return Result{}
}

// DeleteTopic removes a topic with its records and its groups' offsets. They are held for the grace, if there is one.
type DeleteTopic struct {
	Topic uint32
}

func (*DeleteTopic) kind() commandKind { return kindDeleteTopic }

func (d *DeleteTopic) code(c *codec) { num(c, &d.Topic) }

func (d *DeleteTopic) apply(s *State) Result {
	t := s.Topics[d.Topic]
	if t == nil {
		return refuse(UnknownPartition)
	}
	s.keptTopics.willChange(t.Number)
	s.partitionCount -= len(t.Partitions)
	s.grown = append(s.grown, PartitionID{t.Number, WholeTopic})
	if s.UndoMs() > 0 {
		s.hold(t)
	}
	if s.dropTopicOffsets(t.Number); s.Deleted[t.Number] == nil {
		s.abandon(t)
		s.reap(t)
	}
	delete(s.Topics, t.Number)
	delete(s.topicsByName, t.Name)
	delete(s.topicsByID, t.ID)
	delete(s.topicsByMetric, metricName(t.Name))
	delete(s.Quick, t.Number)
	delete(s.shortened, t.Number)
	s.dropQueues(s.queuesByTopic[t.Number])
	return Result{}
}
