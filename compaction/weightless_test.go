package compaction

import (
	"context"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// Weightless copies records that have sizes and no bytes, and that do not compress. All else in upkeep stays real.
type Weightless struct {
	*Worker
	Gets int64
}

func MakeWeightless(w *Worker) *Weightless {
	weightless := &Weightless{Worker: w}
	w.copier = weightless
	return weightless
}

// ForgetGarbage is Collect without the wait for a backup, and without the search for orphans.
func (w *Weightless) ForgetGarbage(ctx context.Context) error { return w.deleteGarbage(ctx, 1<<62) }

func (w *Weightless) read(refs []extent.Ref, waveBytes int64) {
	for len(refs) > 0 {
		n, reads := extent.NextWave(refs, waveBytes)
		refs, w.Gets = refs[n:], w.Gets+int64(len(reads))
	}
}

func (w *Weightless) pack(ctx context.Context, refs []extent.Ref, level uint8, waveBytes int64) error {
	w.read(refs, waveBytes)
	id, finish, _ := w.journal.NewObject(ctx, state.Pack)
	defer finish()
	pack := state.Replace{Object: id, Level: level, Seen: refs[0].Log.Seen}
	for i, r := range refs {
		last := len(pack.Ranges) - 1
		if i == 0 || refs[i-1].Bytes >= state.LargeExtentBytes || !joins(refs[i-1].Log, pack.Ranges[last].Extent.Base, refs[i-1].End, pack.Ranges[last].Extent.Bytes, r) {
			pack.Ranges = append(pack.Ranges, state.Replacement{Partition: r.Log.ID, Floor: r.Log.Floor, Extent: state.Extent{Base: r.Base, Position: pack.Size}})
			last++
		}
		pack.Ranges[last].Extent.Extend(r.Extent)
		pack.Size += r.Length
	}
	return w.commitPack(ctx, pack)
}

func (w *Weightless) writeSegment(ctx context.Context, refs []extent.Ref, _ []segment.AbortedTxn) error {
	w.read(refs, extent.WaveBytes)
	id, finish, _ := w.journal.NewObject(ctx, state.Segment)
	defer finish()
	log, whole := refs[0].Log, state.Extent{Base: refs[0].Base}
	for _, r := range refs {
		whole.Extend(r.Extent)
	}
	w.stats.seals.Add(1)
	w.stats.writtenBytes.Add(whole.Length)
	return w.commit(ctx, &state.Replace{Object: id, Size: whole.Length, Seen: log.Seen, Ranges: []state.Replacement{{Partition: log.ID, Floor: log.Floor, Extent: whole}}})
}
