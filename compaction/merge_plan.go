package compaction

import (
	"cmp"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// A merge of intake objects ends at any of these. The bytes make two waves, so two GETs an object at most.
	maxMergeObjects = 1024
	maxMergeBytes   = 2 * extent.WaveBytes
	maxMergeExtents = 200_000

	// Intake is merged once it has maxMergeObjects, or extentsPerPartition for each partition of the cluster
	// but at least minMergeExtents, or MinMergeObjects of which the first is Config.MergeAge old. Bytes are no
	// reason: few large extents cost the state little, and are soon sealed.
	MinMergeObjects     = 8
	minMergeExtents     = 20_000
	extentsPerPartition = 16

	// Packs of one level merge once there are packFanIn of them, or maxPackBytes. Each level writes all
	// bytes again, so the fan-in is wide: only a trickle of data ever reaches a third.
	packFanIn    = 32
	maxPackBytes = 512 << 20
	// A pack is not merged again once it, or its average chunk, has reached this size.
	finalPackBytes  = 128 << 20
	finalChunkBytes = 256 << 10

	// overdueMergeAges is how many times Config.MergeAge packs wait for an earlier intake object, which may be damaged.
	overdueMergeAges = 5

	// mostlyDead is the ratio of an object's size to its live part at which a rewrite pays.
	mostlyDead = 4
)

// merge is the objects that one pack is to replace. A merge without any takes every unwritten marker.
type merge struct {
	objects map[state.ObjectID]bool
	level   uint8 // of the pack to be
	intake  bool
	slot    int
}

type candidate struct {
	id state.ObjectID
	state.Object
	damaged bool
}

func soundOf(objects []candidate) []candidate {
	return slices.DeleteFunc(slices.Clone(objects), func(o candidate) bool { return o.damaged })
}

func newMerge(objects []candidate, level uint8) merge {
	// Agents see the same first object, and so agree on whose merge it is. Not all may know of damage, so
	// that changes only what the merge takes. The multiplier spreads merges of equal length.
	m := merge{objects: map[state.ObjectID]bool{}, level: level, intake: objects[0].id.Kind.Fresh(),
		slot: int(objects[0].Place * 0x9E3779B97F4A7C15 >> 32 % state.Slots)}
	for _, o := range soundOf(objects) {
		m.objects[o.id] = true
	}
	return m
}

// planMerges returns the merges that are due in the whole cluster.
func (w *Worker) planMerges() (merges []merge) {
	var intake, packs []candidate
	var markers, dueExtents int
	damaged := w.damagedObjects()
	w.journal.View(func(s *state.State) {
		markers, dueExtents = s.UnmergedExtents(), min(max(minMergeExtents, extentsPerPartition*s.PartitionCount()), maxMergeExtents)
		for id, o := range s.Objects {
			switch id.Kind {
			case state.Intake, state.Spool:
				if markers -= o.Extents; s.RestingSpool(id) == nil {
					intake = append(intake, candidate{id, *o, damaged[id]})
				}
			case state.Pack:
				packs = append(packs, candidate{id, *o, damaged[id]})
			}
		}
	})
	for _, objects := range [][]candidate{intake, packs} {
		slices.SortFunc(objects, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.Origin, b.Origin), a.id.Compare(b.id)) })
	}
	merges = w.intakeMerges(intake, dueExtents)
	// A pack that is still to come would leave a hole in a merge of those around it.
	complete := uint64(math.MaxUint64)
	overdueMs := w.nowMs() - overdueMergeAges*w.config.MergeAge.Milliseconds()
	if i := slices.IndexFunc(intake, func(o candidate) bool { return !o.damaged && o.CreatedMs > overdueMs }); i >= 0 {
		complete = intake[i].Origin
	}
	if len(merges) == 0 && markers >= dueExtents {
		merges = append(merges, merge{level: 1})
	}
	return append(merges, w.packMerges(packs, complete)...)
}

func (w *Worker) intakeMerges(intake []candidate, dueExtents int) (merges []merge) {
	now, left, extentsLeft := w.nowMs(), soundOf(intake), 0
	for _, o := range left {
		extentsLeft += o.Extents
	}
	for len(left) > 0 {
		due := len(left) >= maxMergeObjects || extentsLeft >= dueExtents ||
			len(left) >= MinMergeObjects && now-left[0].CreatedMs >= w.config.MergeAge.Milliseconds()
		var n, extents int
		for bytes := int64(0); n < min(len(intake), maxMergeObjects) && bytes < maxMergeBytes && extents < maxMergeExtents; n++ {
			bytes, extents = bytes+intake[n].Size, extents+intake[n].Extents
		}
		sound := soundOf(intake[:n])
		for _, o := range sound {
			due, extentsLeft = due || w.wasteful(&o.Object, false), extentsLeft-o.Extents
		}
		if due && len(sound) > 0 {
			merges = append(merges, newMerge(intake[:n], 1))
		}
		intake, left = intake[n:], left[len(sound):]
	}
	return merges
}

func (w *Worker) packMerges(packs []candidate, complete uint64) (merges []merge) {
	var group []candidate
	var bytes int64
	taken := map[state.ObjectID]bool{}
	for _, p := range packs {
		final := p.LiveBytes >= finalPackBytes || p.LiveBytes/int64(p.Extents) >= finalChunkBytes || p.Origin >= complete
		if final || len(group) > 0 && group[0].Level != p.Level {
			group, bytes = nil, 0
		}
		if final {
			continue
		}
		if group, bytes = append(group, p), bytes+p.LiveBytes; len(group) >= packFanIn || bytes >= maxPackBytes {
			if len(soundOf(group)) > 1 {
				merges = append(merges, newMerge(group, p.Level+1))
			}
			for _, merged := range group {
				taken[merged.id] = true
			}
			group, bytes = nil, 0
		}
	}
	for _, p := range packs {
		if !taken[p.id] && !p.damaged && w.wasteful(&p.Object, p.LiveBytes*mostlyDead <= p.Size) {
			merges = append(merges, newMerge([]candidate{p}, p.Level))
		}
	}
	return merges
}

// wasteful reports whether an object has kept dead records for long enough to be rewritten.
func (w *Worker) wasteful(o *state.Object, isMostlyDead bool) bool {
	waited := w.nowMs() - o.WastedMs
	return o.WastedMs != 0 && (waited >= w.config.PurgeAfter.Milliseconds() || isMostlyDead && waited >= w.config.RewriteAfter.Milliseconds())
}

// selects returns those of a partition's unsealed extents that go into the merge's pack.
func (m merge) selects(extents []state.Extent) (selected []state.Extent) {
	for i := 0; i < len(extents); {
		if extents[i].Kind().Stored() {
			if m.objects[extents[i].Object] {
				selected = append(selected, extents[i])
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
	case !m.intake:
		return m.objects[before] && m.objects[after]
	case before.Kind.Fresh():
		return m.objects[before]
	}
	return m.objects[after]
}
