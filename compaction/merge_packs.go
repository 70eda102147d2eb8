package compaction

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace/millrace/metadata/state"
)

// Packs merge by ranges of partitions: each agent takes its own slots' shares of one level's packs into a pack of the next.
// So the first level has short runs of all partitions, and deeper ones long runs of a few.

const (
	// A slot's level is full at maxFanIn packs, or at half as many while they hold little. Each level writes all bytes
	// again, so the fan-in is wide.
	maxFanIn = 128
	// From minFanIn packs it is full once they fill a wave, since more would only make GETs smaller.
	minFanIn = 32
	// It is also full at its part of levelExtents, or of extentsPerLevel for each partition if that is more.
	levelExtents, extentsPerLevel = 1_000_000, 32
	// With fewPartitions, an average chunk of worthyChunkBytes is sealed as it is, which spares a write.
	fewPartitions, worthyChunkBytes = 512, 256 << 10

	// mostlyDead is the ratio of an object's size to its live part at which a rewrite pays.
	mostlyDead = 4
)

// tier is one slot's shares in the packs of one level.
type tier struct {
	slot  int
	level uint8
	packs []candidate
	load  state.Load
	// fill is 1 when the tier is full.
	fill float64
}

// planPackMerge returns the next merge of packs that is due in this agent's slots. Packs whose records came
// at or after the place complete wait, or one that is still to come would leave a hole among them.
func (w *Worker) planPackMerge(scale mergeScale, complete uint64, damaged map[state.ObjectID]bool) (m merge, due bool) {
	levels, wasteful := map[uint8][]*tier{}, map[uint8][]*tier{}
	held, nowMs := w.heldSlots(), w.nowMs()
	w.journal.Walk(func(s *state.State, pause func()) {
		for _, slot := range held {
			for id, share := range s.Packed[slot] {
				o := share.Object
				switch {
				case damaged[id]:
				case o.WastedMs != 0 && nowMs-o.WastedMs >= w.wasteWaitMs(o.LiveBytes*mostlyDead <= o.Size-o.MovedBytes):
					tierOf(wasteful, slot, o.Level).add(id, o, share.All)
				case o.Origin < complete && share.Small.Extents > 0:
					tierOf(levels, slot, o.Level).add(id, o, share.Small)
				}
				pause()
			}
		}
	})
	for _, level := range slices.Sorted(maps.Keys(levels)) {
		if tiers := dueTiers(levels[level], scale); len(tiers) > 0 {
			return mergeOf(tiers, scale, level+1, false), true
		}
	}
	for _, level := range slices.Sorted(maps.Keys(wasteful)) {
		return mergeOf(enough(wasteful[level], scale), scale, level, true), true
	}
	return m, false
}

// tierOf must be called for one slot after the other.
func tierOf(levels map[uint8][]*tier, slot int, level uint8) *tier {
	if n := len(levels[level]); n == 0 || levels[level][n-1].slot != slot {
		levels[level] = append(levels[level], &tier{slot: slot, level: level})
	}
	return levels[level][len(levels[level])-1]
}

func (t *tier) add(id state.ObjectID, o *state.Object, load state.Load) {
	t.packs = append(t.packs, candidate{id: id, origin: o.Origin})
	t.load.Add(load)
}

// dueTiers picks among the tiers of one level. It takes the fullest as soon as they are half full on average.
// That spreads the slots evenly over the cycle, so the state and the work are steady, and each is nearly full at its turn.
func dueTiers(tiers []*tier, scale mergeScale) []*tier {
	var sum float64
	for _, t := range tiers {
		t.fill = scale.fill(t)
		sum += t.fill
	}
	slices.SortStableFunc(tiers, func(a, b *tier) int { return cmp.Compare(b.fill, a.fill) })
	fullest := tiers[0].fill
	if fullest < 1 && sum < float64(len(tiers))/2 {
		return nil
	}
	return enough(slices.DeleteFunc(tiers, func(t *tier) bool { return t.fill < fullest/2 }), scale)
}

// fits reports whether one merge of packs can take a load.
func (m mergeScale) fits(load state.Load) bool {
	return load.Bytes <= m.waveBytes && load.Extents <= maxMergeExtents
}

func (m mergeScale) fill(t *tier) float64 {
	if len(t.packs) < 2 {
		return 0
	}
	fill := float64(t.load.Extents) * state.Slots / float64(max(levelExtents, extentsPerLevel*m.partitions))
	if m.partitions <= fewPartitions && t.load.Bytes/int64(t.load.Extents) >= worthyChunkBytes {
		return fill
	}
	fanIn := maxFanIn
	if t.load.Bytes < m.waveBytes/8 {
		fanIn /= 2
	}
	packs, waves := float64(len(t.packs)), float64(t.load.Bytes)/float64(m.waveBytes-m.waveBytes/16)
	return max(fill, packs/float64(fanIn), min(waves, packs/minFanIn))
}

// enough returns as many of the first tiers as make a pack that is worth its PUT.
func enough(tiers []*tier, scale mergeScale) []*tier {
	var load state.Load
	for i, t := range tiers {
		if load.Add(t.load); i > 0 && (load.Bytes > scale.waveBytes/2 || load.Extents > maxMergeExtents) {
			return tiers[:i]
		}
	}
	return tiers
}

func mergeOf(tiers []*tier, scale mergeScale, level uint8, whole bool) merge {
	m := merge{objects: map[state.ObjectID]bool{}, level: level, whole: whole}
	for _, t := range tiers {
		for _, pack := range t.packs {
			m.objects[pack.id] = true
		}
		m.slots = append(m.slots, t.slot)
	}
	if !scale.fits(tiers[0].load) {
		m.oldest = slices.MinFunc(tiers[0].packs, compareCandidates).id
	}
	return m
}

// wasteWaitMs is how long an object may keep dead records.
func (w *Worker) wasteWaitMs(isMostlyDead bool) int64 {
	if isMostlyDead {
		return min(w.config.RewriteAfter, w.config.PurgeAfter).Milliseconds()
	}
	return w.config.PurgeAfter.Milliseconds()
}
