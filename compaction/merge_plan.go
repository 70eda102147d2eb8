package compaction

import (
	"cmp"
	"math"
	"slices"

	"github.com/millrace/millrace/metadata/state"
)

const (
	// A run of intake objects ends at any of these. The bytes make two waves, so two GETs an object at most.
	maxRunObjects = 1024
	maxRunBytes   = 2 * waveBytes
	maxRunExtents = 200_000

	// Intake is merged once it has maxRunObjects, or extentsPerPartition for each partition of the cluster
	// but at least minRunExtents, or minRunObjects of which the first is Config.MergeAge old. Bytes are no
	// reason: few large extents cost the state little, and are soon sealed.
	minRunObjects       = 8
	minRunExtents       = 20_000
	extentsPerPartition = 16

	// Packs of one level merge once there are packFanIn of them, or maxPackBytes. Each level writes all
	// bytes again, so the fan-in is wide: only a trickle of data ever reaches a third.
	packFanIn    = 32
	maxPackBytes = 512 << 20
	// A pack is not merged again once it, or its average chunk, has reached this size.
	finalPackBytes  = 128 << 20
	finalChunkBytes = 256 << 10

	// mostlyDead is the ratio of an object's size to its live part at which a rewrite pays.
	mostlyDead = 4
)

// run is the objects that one pack is to replace. A run without any takes every unwritten marker.
type run struct {
	objects map[state.ObjectID]bool
	level   uint8 // of the pack to be
	intake  bool
	slot    int
}

type candidate struct {
	id state.ObjectID
	state.Object
}

func newRun(objects []candidate, level uint8) run {
	// Agents see the same first object, and so agree on whose run it is. The multiplier spreads runs of equal length.
	r := run{objects: map[state.ObjectID]bool{}, level: level, intake: objects[0].id.Kind == state.Intake,
		slot: int(objects[0].Place * 0x9E3779B97F4A7C15 >> 32 % state.Slots)}
	for _, o := range objects {
		r.objects[o.id] = true
	}
	return r
}

// planMerges returns the runs that are due in the whole cluster.
func (w *Worker) planMerges() (runs []run) {
	var intake, packs []candidate
	var markers, dueExtents int
	avoided := w.avoidedObjects()
	w.journal.View(func(s *state.State) {
		markers, dueExtents = s.UnmergedExtents(), min(max(minRunExtents, extentsPerPartition*s.PartitionCount()), maxRunExtents)
		for id, o := range s.Objects {
			if id.Kind == state.Intake {
				markers -= o.Extents
			}
			switch {
			case avoided[id]:
			case id.Kind == state.Intake:
				intake = append(intake, candidate{id, *o})
			case id.Kind == state.Pack:
				packs = append(packs, candidate{id, *o})
			}
		}
	})
	for _, objects := range [][]candidate{intake, packs} {
		slices.SortFunc(objects, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.Origin, b.Origin), a.id.Compare(b.id)) })
	}
	runs = w.intakeRuns(intake, dueExtents)
	// A pack that is still to come would leave a hole in a merge of those around it.
	complete := uint64(math.MaxUint64)
	if len(intake) > 0 {
		complete = intake[0].Origin
	}
	if len(runs) == 0 && markers >= dueExtents {
		runs = append(runs, run{level: 1})
	}
	return append(runs, w.packRuns(packs, complete)...)
}

func (w *Worker) intakeRuns(intake []candidate, dueExtents int) (runs []run) {
	now, extentsLeft := w.nowMs(), 0
	for _, o := range intake {
		extentsLeft += o.Extents
	}
	for len(intake) > 0 {
		due := len(intake) >= maxRunObjects || extentsLeft >= dueExtents ||
			len(intake) >= minRunObjects && now-intake[0].CreatedMs >= w.config.MergeAge.Milliseconds()
		var n, extents int
		for bytes := int64(0); n < min(len(intake), maxRunObjects) && bytes < maxRunBytes && extents < maxRunExtents; n++ {
			bytes, extents = bytes+intake[n].Size, extents+intake[n].Extents
			due = due || w.wasteful(&intake[n].Object, false)
		}
		if due {
			runs = append(runs, newRun(intake[:n], 1))
		}
		intake, extentsLeft = intake[n:], extentsLeft-extents
	}
	return runs
}

func (w *Worker) packRuns(packs []candidate, complete uint64) (runs []run) {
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
			runs = append(runs, newRun(group, p.Level+1))
			for _, merged := range group {
				taken[merged.id] = true
			}
			group, bytes = nil, 0
		}
	}
	for _, p := range packs {
		if !taken[p.id] && w.wasteful(&p.Object, p.LiveBytes*mostlyDead <= p.Size) {
			runs = append(runs, newRun([]candidate{p}, p.Level))
		}
	}
	return runs
}

// wasteful reports whether an object has kept dead records for long enough to be rewritten.
func (w *Worker) wasteful(o *state.Object, isMostlyDead bool) bool {
	waited := w.nowMs() - o.WastedMs
	return o.WastedMs != 0 && (waited >= w.config.PurgeAfter.Milliseconds() || isMostlyDead && waited >= w.config.RewriteAfter.Milliseconds())
}

// selects returns those of a partition's unsealed extents that go into the run's pack.
func (r run) selects(extents []state.Extent) (selected []state.Extent) {
	for i := 0; i < len(extents); {
		if extents[i].Marker == nil {
			if r.objects[extents[i].Object] {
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
		for i < len(extents) && extents[i].Marker != nil {
			i++
		}
		if i < len(extents) {
			after = extents[i].Object
		}
		if r.takesMarkers(before, after) {
			selected = append(selected, extents[first:i]...)
		}
	}
	return selected
}

// takesMarkers gives the markers between two objects to one run only. If two took them, the later
// one's whole extent would be refused.
func (r run) takesMarkers(before, after state.ObjectID) bool {
	switch {
	case len(r.objects) == 0:
		return true
	case !r.intake:
		return r.objects[before] && r.objects[after]
	case before.Kind == state.Intake:
		return r.objects[before]
	}
	return r.objects[after]
}
