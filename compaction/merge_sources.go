package compaction

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/metadata/state"
)

// merge is what one pack is to replace. A merge without objects takes every unwritten marker.
type merge struct {
	objects map[state.ObjectID]bool
	level   uint8 // of the pack to be
	// whole is set if the objects are to be emptied, of their large extents too.
	whole bool
	// A merge of packs takes only these slots' shares. If one is too much, it begins with what that has in oldest.
	slots  []int
	oldest state.ObjectID
}

func (m merge) ofIntake() bool { return m.slots == nil }

// tenant is a partition with at least as many extents in a merge's objects as it has now.
type tenant struct {
	id      state.PartitionID
	extents int
}

// inSlotOrder is the order of all objects, which puts what one agent merges, and what its consumers read, side by side.
func inSlotOrder(a, b state.PartitionID) int {
	return cmp.Or(cmp.Compare(a.Slot(), b.Slot()), a.Compare(b))
}

func (w *Worker) tenants(m merge) (tenants []tenant) {
	counts := map[state.PartitionID]int{}
	w.journal.Walk(func(s *state.State, pause func()) {
		count := func(shares map[state.ObjectID]*state.Share) {
			for id := range m.objects {
				if share := shares[id]; share != nil {
					for _, partition := range share.Partitions {
						counts[partition]++
						pause()
					}
				}
			}
		}
		for _, slot := range m.slots {
			count(s.Packed[slot])
		}
		if m.ofIntake() {
			count(s.Fresh)
		}
		if len(m.objects) == 0 {
			for partition := range s.Marked {
				counts[partition] = 0
				pause()
			}
		}
	})
	for _, id := range slices.SortedFunc(maps.Keys(counts), inSlotOrder) {
		tenants = append(tenants, tenant{id, counts[id]})
	}
	return tenants
}

// sources returns the extents of a merge, in the pack's order.
func (w *Worker) sources(m merge, scale mergeScale) (refs []extent.Ref) {
	tenants := w.tenants(m)
	w.journal.Walk(func(s *state.State, pause func()) {
		var load state.Load
		var selected []state.Extent
		begun := m.oldest == state.ObjectID{}
		for _, t := range tenants {
			pause()
			p := s.HeldPartition(t.id)
			if p == nil {
				continue
			}
			selected = m.selects(selected[:0], m.around(p.Extents, t.extents))
			// A slot that is too much for one merge goes round: what the oldest pack still holds has waited longest.
			if begun = begun || slices.ContainsFunc(selected, func(e state.Extent) bool { return e.Object == m.oldest }); !begun || len(selected) == 0 {
				continue
			}
			for _, e := range selected {
				load.Add(state.Load{Extents: 1, Bytes: e.Length})
			}
			if len(refs) > 0 && !m.ofIntake() && !scale.fits(load) {
				return
			}
			log := extent.LogOf(s, t.id)
			for _, e := range selected {
				refs = append(refs, log.Ref(s, e))
			}
		}
	})
	return refs
}

// around leaves out a partition's extents before the n that lie in the merge's objects, except for the markers just before them and their neighbour.
func (m merge) around(extents []state.Extent, n int) []state.Extent {
	i := len(extents)
	for ; i > 0 && !extents[i-1].Kind().Sealed() && (n > 0 || len(m.objects) == 0 || !extents[i-1].Kind().Stored()); i-- {
		if m.holds(extents[i-1]) {
			n--
		}
	}
	return extents[max(i-1, 0):]
}

func (m merge) holds(e state.Extent) bool {
	return e.Object.Kind.Fresh() == m.ofIntake() && m.objects[e.Object]
}

// selects appends those of a partition's extents that go into the merge's pack.
func (m merge) selects(selected, extents []state.Extent) []state.Extent {
	for i := 0; i < len(extents); {
		if e := extents[i]; e.Kind().Stored() {
			if m.holds(e) && (m.whole || e.Bytes < state.LargeExtentBytes) {
				selected = append(selected, e)
			}
			i++
			continue
		}
		var before, after state.ObjectID
		if i > 0 {
			before = extents[i-1].Object
		}
		first := i
		for i < len(extents) && !extents[i].Kind().Stored() {
			i++
		}
		if i < len(extents) {
			after = extents[i].Object
		}
		if m.takesMarkers(before, after) {
			selected = append(selected, extents[first:i]...)
		}
	}
	return selected
}

// takesMarkers gives the markers and gaps between two objects to one merge only. If two took them, the later
// one's whole extent would be refused.
func (m merge) takesMarkers(before, after state.ObjectID) bool {
	switch {
	case len(m.objects) == 0:
		return true
	case !m.ofIntake():
		return m.objects[before] && m.objects[after]
	case before.Kind.Fresh():
		return m.objects[before]
	}
	return m.objects[after]
}
