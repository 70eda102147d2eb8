package state

import (
	"iter"
	"slices"
)

// Upkeep follows what has changed. So each slot lists its partitions in the order of their last changes.

type changeState struct {
	// lastChanged is the newest of each slot's list.
	lastChanged [Slots]*Partition
	// SettingsChanged is the place of the last change to any setting, or a later one.
	SettingsChanged uint64
	// blank stands for every partition that no command has changed, which thus costs one pointer.
	blank *Partition

	keptPartitions keeper[PartitionID]
}

// changeLinks is a partition's place in its slot's list.
type changeLinks struct {
	id                     PartitionID
	changed, sealedChanged uint64
	older, newer           *Partition
	shared                 bool
}

// change returns a partition that the caller is about to change, or nil. Nothing else may be changed.
func (s *State) change(id PartitionID) *Partition {
	if s.Topics[id.Topic] == nil {
		return nil
	}
	return s.changeHeld(id)
}

// changeHeld is change for what goes on while a deleted topic is held.
func (s *State) changeHeld(id PartitionID) *Partition {
	t := s.held[id.Topic]
	p := t.Partition(id.Index)
	if p == nil {
		return nil
	}
	s.keptPartitions.willChange(id)
	if p.shared {
		p = &Partition{Epochs: append([]EpochStart(nil), p.Epochs...)}
		t.Partitions[id.Index] = p
	}
	s.link(id, p)
	return p
}

func (s *State) link(id PartitionID, p *Partition) {
	s.unlink(p)
	last := &s.lastChanged[id.Slot()]
	if p.changeLinks = (changeLinks{id: id, changed: s.Count, sealedChanged: p.sealedChanged, older: *last}); p.older != nil {
		p.older.newer = p
	}
	*last = p
}

func (s *State) unlink(p *Partition) {
	if p.older != nil {
		p.older.newer = p.newer
	}
	if p.newer != nil {
		p.newer.older = p.older
	} else if last := &s.lastChanged[p.id.Slot()]; *last == p {
		*last = p.older
	}
}

// ChangedSince yields a slot's partitions that have changed after a place, and perhaps others, or some that have been deleted.
// With sealedOnly it leaves out those whose segments, log start and clean point are the same.
func (s *State) ChangedSince(slot int, place uint64, sealedOnly bool) iter.Seq[PartitionID] {
	return func(yield func(PartitionID) bool) {
		for p := s.lastChanged[slot]; p != nil && p.changed > place; p = p.older {
			if (!sealedOnly || p.sealedChanged > place) && !yield(p.id) {
				return
			}
		}
	}
}

// blankWith returns the shared partition that holds nothing but these epochs.
func (s *State) blankWith(epochs []EpochStart) *Partition {
	if s.blank == nil || !slices.Equal(s.blank.Epochs, epochs) {
		s.blank = &Partition{Epochs: epochs, changeLinks: changeLinks{shared: true}}
	}
	return s.blank
}
