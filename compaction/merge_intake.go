package compaction

import (
	"cmp"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// A merge holds waveBytesPerPartition of its sources at once for each partition of the cluster, from
	// extent.WaveBytes up to maxWaveBytes. The more it holds, the longer the runs that two merges can make with few GETs.
	waveBytesPerPartition = 128 << 10
	maxWaveBytes          = 256 << 20

	// A merge of intake objects ends at either of these, or at a wave, or two of the least size.
	maxMergeObjects = 1024
	maxMergeExtents = 200_000

	// Intake is merged once it has maxMergeObjects, or extentsPerPartition for each partition of the cluster
	// but at least minMergeExtents, or MinMergeObjects of which the first is Config.MergeAge old. Bytes are no
	// reason: few large extents cost the state little, and are soon sealed.
	MinMergeObjects     = 8
	minMergeExtents     = 20_000
	extentsPerPartition = 16

	// overdueMergeAges is how many times Config.MergeAge packs wait for an earlier intake object, which may be damaged.
	overdueMergeAges = 5
)

// mergeScale is the sizes that follow from the cluster's, and so are the same on all agents.
type mergeScale struct {
	partitions int
	waveBytes  int64
}

func scaleOf(s *state.State) mergeScale {
	return mergeScale{s.PartitionCount(), min(max(int64(s.PartitionCount())*waveBytesPerPartition, extent.WaveBytes), maxWaveBytes)}
}

// candidate is an object that may be merged. A pack needs only the first two fields.
type candidate struct {
	id                state.ObjectID
	origin, place     uint64
	createdMs         int64
	load              state.Load
	damaged, wasteful bool
}

func compareCandidates(a, b candidate) int {
	return cmp.Or(cmp.Compare(a.origin, b.origin), a.id.Compare(b.id))
}

func soundOf(objects []candidate) []candidate {
	return slices.DeleteFunc(slices.Clone(objects), func(o candidate) bool { return o.damaged })
}

// planIntakeMerges returns those that are due and fall to this agent, and the place from which records wait for one.
func (w *Worker) planIntakeMerges(scale mergeScale, damaged map[state.ObjectID]bool) (merges []merge, complete uint64) {
	var intake []candidate
	var markers int
	nowMs := w.nowMs()
	w.journal.View(func(s *state.State) {
		markers = s.UnmergedExtents()
		for id, share := range s.Fresh {
			if o := share.Object; s.RestingSpool(id) == nil {
				wasteful := o.WastedMs != 0 && nowMs-o.WastedMs >= w.wasteWaitMs(false)
				intake = append(intake, candidate{id, o.Origin, o.Place, o.CreatedMs, state.Load{Extents: o.Extents, Bytes: o.Size}, damaged[id], wasteful})
			}
			markers -= share.All.Extents
		}
	})
	slices.SortFunc(intake, compareCandidates)
	complete = math.MaxUint64
	overdueMs := nowMs - overdueMergeAges*w.config.MergeAge.Milliseconds()
	if i := slices.IndexFunc(intake, func(o candidate) bool { return !o.damaged && o.createdMs > overdueMs }); i >= 0 {
		complete = intake[i].origin
	}
	dueExtents := min(max(minMergeExtents, extentsPerPartition*scale.partitions), maxMergeExtents)
	groups := w.dueIntake(intake, dueExtents, max(scale.waveBytes, 2*extent.WaveBytes))
	if len(groups) == 0 && markers >= dueExtents && w.journal.Holds(0) {
		merges = append(merges, merge{level: 1})
	}
	for _, group := range groups {
		// Agents see the same first object, and so agree on whose merge it is. Not all may know of damage, so
		// that changes only what the merge takes. The multiplier spreads merges of equal length.
		if w.journal.Holds(int(group[0].place * 0x9E3779B97F4A7C15 >> 32 % state.Slots)) {
			m := merge{objects: map[state.ObjectID]bool{}, level: 1, whole: true}
			for _, o := range soundOf(group) {
				m.objects[o.id] = true
			}
			merges = append(merges, m)
		}
	}
	return merges, complete
}

func (w *Worker) dueIntake(intake []candidate, dueExtents int, maxBytes int64) (groups [][]candidate) {
	now, left, extentsLeft := w.nowMs(), soundOf(intake), 0
	for _, o := range left {
		extentsLeft += o.load.Extents
	}
	for len(left) > 0 {
		due := len(left) >= maxMergeObjects || extentsLeft >= dueExtents ||
			len(left) >= MinMergeObjects && now-left[0].createdMs >= w.config.MergeAge.Milliseconds()
		n, load := 1, intake[0].load
		for ; n < min(len(intake), maxMergeObjects) && load.Bytes+intake[n].load.Bytes <= maxBytes && load.Extents < maxMergeExtents; n++ {
			load.Add(intake[n].load)
		}
		sound := soundOf(intake[:n])
		for _, o := range sound {
			due, extentsLeft = due || o.wasteful, extentsLeft-o.load.Extents
		}
		if due && len(sound) > 0 {
			groups = append(groups, intake[:n])
		}
		intake, left = intake[n:], left[len(sound):]
	}
	return groups
}
