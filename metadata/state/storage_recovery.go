package state

import (
	"fmt"
	"maps"
	"math"
	"slices"
)

// Recovery turns a state that was loaded from the backup into the first of a new incarnation. It
// changes the state directly, outside the journal, so it is no part of any format.
type Recovery struct {
	s *State
	// Uncommitted reports whether an intake object may have been committed after the place of the state that was loaded.
	Uncommitted func(ObjectID) bool
	incarnation uint32
}

// BeginRecovery ends every session.
func (s *State) BeginRecovery(incarnation uint32, nowMs int64) *Recovery {
	r := &Recovery{s: s, Uncommitted: s.uncommitted(), incarnation: s.Incarnation}
	clear(s.Sessions)
	clear(s.Logins) // the backup may lack a log-out
	s.showThrough(s.Count)
	if t := s.OffsetsTopic(); t != nil {
		t.Partitions[0].End += recoveryGap
	}
	s.Incarnation, s.nowMs = incarnation, nowMs
	s.Count++
	return r
}

func (s *State) uncommitted() func(ObjectID) bool {
	incarnation, count, sessions := s.Incarnation, s.Count, map[uint64]Session{}
	for _, session := range s.Sessions {
		sessions[session.Number] = *session
	}
	return func(id ObjectID) bool {
		if id.Kind != Intake || id.Incarnation != incarnation || s.Objects[id] != nil || s.Garbage[id] != nil {
			return false
		}
		if session, open := sessions[id.Session]; open {
			return id.Counter > session.LastIntake && id.Counter >= session.Floor
		}
		return id.Session > count
	}
}

// Partition returns one that shows what is then done to it, which one that the state returns while it is empty does not.
func (r *Recovery) Partition(id PartitionID) *Partition { return r.s.change(id) }

// BeginEpoch starts the new leader epoch at a partition's end. Call it once the partition has every offset that
// the old one can have given out, so that no consumer is told that the log was cut.
func (r *Recovery) BeginEpoch(id PartitionID) {
	p := r.s.changeHeld(id)
	p.Epochs = append(slices.DeleteFunc(p.Epochs, func(e EpochStart) bool { return e.Epoch == r.s.LeaderEpoch() }),
		EpochStart{Epoch: r.s.LeaderEpoch(), Start: p.End})
}

// Admit brings an intake object into the state. Finish makes it garbage if no batch of it was appended.
func (r *Recovery) Admit(id ObjectID, size int64) {
	r.s.addObject(id, r.s.newObject(size))
}

// ReleaseSpool notes that a resting spool is in the bucket.
func (r *Recovery) ReleaseSpool(id ObjectID, size int64) { r.s.releaseSpool(id, size) }

// DiscardIfOrphan makes garbage of an intake object that the journal proves was never committed, and reports whether it did.
func (r *Recovery) DiscardIfOrphan(id ObjectID) bool {
	s := r.s
	orphan := id.Kind == Intake && id.Incarnation == r.incarnation && !r.Uncommitted(id) && s.Objects[id] == nil && s.Garbage[id] == nil
	if orphan {
		s.addGarbage(id, new(Object))
	}
	return orphan
}

// RestoreTopic makes sure that a topic from an intake object's directory exists with all its
// partitions. If newer is set, the directory is taken to know better than the state. Where two topics
// claim one name, the older keeps its records under another name, and is returned as renamed.
func (r *Recovery) RestoreTopic(t CreateTopic, newer bool) (topic, renamed *Topic) {
	s := r.s
	if topic = s.topicsByID[t.ID]; topic == nil {
		if topic = s.deletedByID[t.ID]; topic != nil { // it may have been restored since
			topic.Name, s.partitionCount = t.Name, s.partitionCount+len(topic.Partitions)
			s.revive(topic)
			s.bury()
		} else {
			s.lastTopic++
			topic = &Topic{Number: s.lastTopic, ID: t.ID, Name: t.Name, Configs: t.Configs}
		}
		s.held[topic.Number], s.Topics[topic.Number], s.topicsByID[t.ID] = topic, topic, topic
		if rival := s.topicsByMetric[metricName(t.Name)]; rival != nil {
			if renamed = topic; newer {
				renamed = rival
				delete(s.topicsByName, rival.Name)
			}
			renamed.Name = fmt.Sprintf("%.200s-superseded-%x", renamed.Name, renamed.ID)
			r.indexName(renamed)
		}
		r.indexName(topic)
	}
	if newer {
		topic.Configs = t.Configs
	}
	s.addPartitions(topic, t.Partitions)
	s.followTable(topic)
	if renamed != nil {
		s.followTable(renamed)
	}
	return topic, renamed
}

func (r *Recovery) indexName(t *Topic) {
	r.s.topicsByName[t.Name], r.s.topicsByMetric[metricName(t.Name)] = t, t
}

// SequenceAhead returns how far an idempotent batch's sequence lies past the one that the partition
// expects next. It reports false for a batch that the partition holds already, or whose epoch is fenced.
func (p *Partition) SequenceAhead(producer Producer, sequence int32) (distance int32, fresh bool) {
	l := p.Producers[producer.ID]
	if l == nil || producer.Epoch > l.Epoch || producer.Epoch == l.Epoch && len(l.Recent) == 0 {
		return sequence, true
	}
	distance = (sequence - l.LastSequence() - 1) & math.MaxInt32
	return distance, producer.Epoch == l.Epoch && distance < math.MaxInt32/2 // sequences wrap, so the far half lies behind
}

// Append puts one batch at the end of a partition, whatever its sequence: a damaged object must not cost the
// acknowledged batches after it. at says where the batch lies, by Object, Position, Length and Skip.
// previous is the Skip of the partition's last appended batch.
func (r *Recovery) Append(id PartitionID, at Extent, previous int32, b Batch) {
	s := r.s
	p := s.change(id)
	if b.Producer.ID >= 0 {
		s.rememberBatch(p, &b)
		if b.Transaction != 0 {
			p.destabilize(b.Producer.ID)
		}
	}
	n := len(p.Extents)
	if n == 0 || p.Extents[n-1].Object != at.Object || p.Extents[n-1].Position != at.Position || at.Skip != previous+1 {
		at.Base, at.Bytes, at.MaxTimestamp = p.End, 0, b.MaxTimestamp
		s.appendExtent(id, p, at)
	}
	p.lengthen(&b)
}

// RecoveryAbort is the part, in one partition, of a transaction that recovery aborted.
type RecoveryAbort struct {
	// ID is empty if the backup did not know the transactional id.
	ID          string
	ProducerID  int64
	Partition   PartitionID
	First, Last int64
}

// Finish aborts every transaction that is open, with its group offsets, and fences every transactional producer.
func (r *Recovery) Finish() (aborted []RecoveryAbort) {
	s := r.s
	ids := slices.Sorted(maps.Keys(s.Transactions))
	owners := map[int64]string{}
	for _, id := range ids {
		owners[s.Transactions[id].Producer.ID] = id
	}
	for _, number := range slices.Sorted(maps.Keys(s.held)) {
		for index, p := range s.held[number].Partitions {
			for _, producerID := range slices.Sorted(maps.Keys(p.Unstable)) {
				id, signer := PartitionID{number, int32(index)}, Producer{ID: producerID}
				if l := p.Producers[producerID]; l != nil {
					signer.Epoch = min(l.Epoch, lastEpoch) + 1
				}
				aborted = append(aborted, RecoveryAbort{owners[producerID], producerID, id, p.Unstable[producerID], p.End})
				s.appendMarker(id, p, &Marker{Producer: signer})
				if t := s.openTransactions[owners[producerID]]; t != nil {
					delete(t.Open.Partitions, id)
				}
			}
		}
	}
	for _, id := range ids {
		t := s.Transactions[id]
		if t.Open != nil {
			s.end(id, t, Aborted, t.Producer) // the partitions that it has not written to may have had a marker too
		}
		t.Producer, t.Previous, t.Ended = s.newProducer(), NoProducer, NotEnded
	}
	for number := range s.Deleted {
		for index := range s.held[number].Partitions {
			r.BeginEpoch(PartitionID{number, int32(index)})
		}
	}
	for id := range s.Objects {
		s.settle(id)
	}
	for topic := range s.Quick {
		s.shortened[topic] = s.Count
	}
	clear(s.Quick) // a topic that takes no more costs the next recovery no gap
	s.nowMs, s.grown = 0, nil
	return aborted
}
