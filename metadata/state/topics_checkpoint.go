package state

import (
	"cmp"
	"fmt"
)

// keptRows is the partitions as they were at Freeze, of those that have changed before their turn.
type keptRows struct {
	rows map[PartitionID]piece
	// written is the last that has had its turn.
	written PartitionID
}

// keepPartitions makes each partition a row of its own, since one topic may have a million.
func (s *State) keepPartitions(c *codec) {
	if f, first := c.frozen, c.first; f != nil {
		kept := &f.partitions
		kept.rows = map[PartitionID]piece{}
		s.keptPartitions.keepFor(f, func(id PartitionID) {
			if id.Compare(kept.written) > 0 && kept.rows[id] == nil {
				kept.rows[id] = encodedNow(first, *s.HeldPartition(id), codePartition)
			}
		})
	}
}

func (s *State) codeTopicTable(c *codec, topics *map[uint32]*Topic, k *keeper[uint32]) {
	kept := new(keptRows)
	if c.frozen != nil {
		kept = &c.frozen.partitions
	}
	var number uint32
	largeTableOf(c, topics, k, cmp.Compare[uint32],
		func(c *codec, key *uint32) { num(c, key); number = *key },
		func(c *codec, t **Topic) {
			if c.reading {
				*t = s.readTopic(c, number)
			} else {
				kept.writeTopic(c, **t)
			}
		},
		func(t *Topic) piece {
			was := *t
			return func(c *codec) { kept.writeTopic(c, was) }
		})
}

func codeTopicHead(c *codec, t *Topic) (partitions int) {
	fixed(c, t.ID[:])
	text(c, &t.Name)
	table(c, &t.Configs, text, text)
	return c.length(len(t.Partitions))
}

func (k *keptRows) writeTopic(c *codec, t Topic) {
	for index := range codeTopicHead(c, &t) {
		k.written = PartitionID{t.Number, int32(index)}
		if row := k.rows[k.written]; row != nil {
			row(c)
			delete(k.rows, k.written)
		} else {
			codePartition(c, t.Partitions[index])
		}
		c.pause()
	}
}

func (s *State) readTopic(c *codec, number uint32) *Topic {
	t, p := &Topic{Number: number}, new(Partition)
	t.Partitions = make([]*Partition, codeTopicHead(c, t))
	for index := range t.Partitions {
		*p = Partition{}
		if codePartition(c, p); p.End == 0 && p.Start == 0 && len(p.Extents)+len(p.Aborted)+len(p.Producers)+len(p.Unstable) == 0 && p.Clean == (CleanPoint{}) {
			t.Partitions[index] = s.blankWith(p.Epochs)
		} else {
			t.Partitions[index], p = p, new(Partition)
		}
	}
	return t
}

// indexPartitions rebuilds what is derived from them after a restore.
func (s *State) indexPartitions() error {
	for _, objects := range []map[ObjectID]*Object{s.Objects, s.Garbage} {
		for _, o := range objects {
			s.storedBytes += o.Size
		}
	}
	for _, topics := range []map[uint32]*Topic{s.held, s.dropped} {
		for _, t := range topics {
			for index, p := range t.Partitions {
				if err := s.indexPartition(PartitionID{t.Number, int32(index)}, p); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (s *State) indexPartition(id PartitionID, p *Partition) error {
	if p.shared {
		return nil
	}
	s.link(id, p)
	s.producerCount += len(p.Producers)
	for _, e := range p.Extents {
		if e.Kind().Stored() {
			o := s.Objects[e.Object]
			if e.Object.Kind > Index || o == nil || e.Kind() == InIndex && (o.Page == nil || o.Path == nil) {
				return fmt.Errorf("%w: a checkpoint has an extent in unknown object %v", ErrDamaged, e.Object)
			}
		}
		s.retain(p, e)
	}
	return nil
}
