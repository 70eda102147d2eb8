package compaction

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// segment.bytes is taken to lie between these. Below, PUTs would no longer follow bytes; above,
	// one failed upload would cost too much.
	minSegmentBytes = 1 << 20
	maxSegmentBytes = 1 << 30
	// maxSealExtents bounds the GETs of one seal, and the cuts in its command.
	maxSealExtents = 8192
	// shortRunsShare is the part of a full segment that may be left to the next, to spare GETs.
	shortRunsShare = 8
)

func segmentBytes(config *topicconfig.Values) int64 {
	return min(max(config.SegmentBytes, minSegmentBytes), maxSegmentBytes)
}

// Seal goes on without a pause while it makes headway, since a partition may hold many segments' worth.
func (w *Worker) Seal(ctx context.Context) error {
	for {
		before := w.stats.seals.Load()
		if err := w.sealRound(ctx); err != nil || w.stats.seals.Load() == before {
			return err
		}
	}
}

// sealRound seals this agent's partitions once: all that are full, then as many that are old as the budget allows.
func (w *Worker) sealRound(ctx context.Context) error {
	chores, all := w.gather(&w.sealAgenda, &w.sealFailures, func(v view) (chore, bool) {
		extents, full := w.sealable(v)
		if len(extents) == 0 {
			return chore{}, false
		}
		// Compacted topics go before others, since only segments are compacted. Then the oldest go first.
		const timeBits = 56
		oldestMs, _ := v.arrival(extents[0])
		id, rank := v.id, int64(slices.Index([]bool{full, v.config.Compact, true}, true))<<timeBits+min(oldestMs, 1<<timeBits-1)
		return chore{id, v.topic.Name, !full, rank, &w.stats.sealBacklog, func(ctx context.Context) error { return w.sealPartition(ctx, id) }}, true
	})
	w.stats.sealBacklog.Store(int64(all))
	return w.doChores(ctx, &w.sealFailures, w.config.JobsAtOnce, chores)
}

// sealable returns the extents that are due to become the partition's next segment.
func (w *Worker) sealable(v view) (extents []state.Extent, full bool) {
	_, unsealed := v.split()
	if len(unsealed) == 0 {
		return nil, false
	}
	age, limit := v.config.SegmentMs, segmentBytes(v.config)
	if v.config.Compact {
		age = min(age, v.config.MaxCompactionLagMs)
	}
	oldestMs, _ := v.arrival(unsealed[0])
	old := v.waited(v.now.ms-oldestMs, max(age, w.config.MinSegmentAge.Milliseconds()))
	// What is trimmed is sealed apart, and only if it is much or in the way.
	trimmed := unsealed[0].End <= v.Start
	full = v.UnsealedBytes() >= limit && (!trimmed || v.Bytes() >= limit || v.UnsealedBytes()-v.Bytes() >= limit)
	if !old && !full {
		return nil, false
	}
	var n, packed int
	var bytes int64
	for stable := v.Settled(); n < min(len(unsealed), maxSealExtents) && bytes < limit; {
		e := unsealed[n]
		if v.s.RestingSpool(e.Object) != nil {
			v.lookAgainSoon() // its release changes no partition
			break
		}
		if e.End > stable || trimmed && e.End > v.Start || e.End-unsealed[0].Base > segment.MaxSegmentSpan {
			break
		}
		if n, bytes = n+1, bytes+e.Bytes; e.Kind() == state.InPack {
			packed = n
		}
	}
	// Each extent is a GET, so young ones are left for a merge if there is enough without them.
	switch {
	case bytes >= limit:
		return v.withoutShortRuns(unsealed[:n], limit/shortRunsShare), true
	case full && trimmed:
		return unsealed[:n], true
	case old:
		return unsealed[:cmp.Or(packed, n)], false
	}
	return nil, false
}

// withoutShortRuns leaves out the last extents if they have been through fewer merges than the first, which has been through
// two, and hold no more than spare bytes.
func (v view) withoutShortRuns(extents []state.Extent, spare int64) []state.Extent {
	deepest := v.level(extents[0])
	for n := len(extents); deepest >= 2 && spare >= 0; n-- {
		if v.level(extents[n-1]) >= deepest {
			return extents[:n]
		}
		spare -= extents[n-1].Bytes
	}
	return extents
}

// sealPartition plans afresh, since its turn may have been long in coming. It seals up to an object that cannot be read.
func (w *Worker) sealPartition(ctx context.Context, id state.PartitionID) error {
	var refs []extent.Ref
	var aborted []segment.AbortedTxn
	w.look(id, func(v view) {
		if extents, _ := w.sealable(v); len(extents) > 0 {
			refs, aborted = v.refs(extents), extent.AbortedIn(v.Partition, extents[0].Base, extents[len(extents)-1].End)
		}
	})
	for len(refs) > 0 {
		err := w.copier.writeSegment(ctx, refs, aborted)
		object, unreadable := unreadableObject(err)
		sound := slices.IndexFunc(refs, func(r extent.Ref) bool { return r.Object == object })
		if !unreadable || sound <= 0 {
			return err
		}
		if err := w.judge(ctx, err); errors.Is(err, ErrOvertaken) {
			return err
		}
		refs = refs[:sound]
		aborted = slices.DeleteFunc(aborted, func(a segment.AbortedTxn) bool { return a.First >= refs[sound-1].End })
	}
	return nil
}

func (w *Worker) writeSegment(ctx context.Context, refs []extent.Ref, aborted []segment.AbortedTxn) error {
	s, err := w.beginSegment(ctx, refs)
	if err != nil {
		return err
	}
	defer s.release()
	var parts []state.Cut
	err = extent.Scan(ctx, w.bucket, refs, func(c *extent.Contents) error {
		var part state.Cut
		err := c.EachPacked(ctx, func(b segment.Packed) error {
			if part.Batches++; part.Batches == 1 {
				part.Offset = b.Base
			}
			part.Bytes += int64(b.Batch.Size())
			return s.appendPacked(b)
		})
		parts = append(parts, part)
		return err
	})
	if err != nil {
		return err
	}
	s.aborted, s.cuts = aborted, cutsOf(parts)
	return s.commit(&w.stats.seals)
}

// cutsOf sums a segment's parts up from its end, as far back as a merged chunk could reach.
func cutsOf(parts []state.Cut) (cuts []state.Cut) {
	var sum state.Cut
	for _, part := range slices.Backward(parts) {
		if sum = (state.Cut{Offset: part.Offset, Batches: sum.Batches + part.Batches, Bytes: sum.Bytes + part.Bytes}); sum.Bytes > segment.MaxChunkBytes {
			break
		}
		cuts = append(cuts, sum)
	}
	return cuts
}
