package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// span is the offsets from base up to end.
type span struct{ base, end int64 }

// salvage calls keep for each batch of a segment that can be read, and lose for the offsets between that cannot.
func salvage(ctx context.Context, src segment.Source, r extent.Ref, keep func(record.Batch) error, lose func(span)) error {
	next, broken := r.Base, false
	endLoss := func(end int64) {
		if broken && next < end {
			lose(span{next, end})
		}
		broken = false
	}
	err := segment.Salvage(ctx, src, r.Name(), func(run []byte) error {
		broken = broken || run == nil
		for b, err := range record.Split(run) {
			if err != nil || b.CheckCRC() != nil || b.BaseOffset() < next || b.EndOffset() > r.End {
				broken = true
				continue
			}
			endLoss(b.BaseOffset())
			if next = b.EndOffset(); next > r.Log.Floor {
				if err := keep(b); err != nil {
					return err
				}
			}
		}
		return nil
	})
	endLoss(r.End)
	return err
}

// surveySegment finds the lost offsets of a segment, which is one extent.
func (d *Damage) surveySegment(ctx context.Context, src segment.Source, s *state.State, refs []extent.Ref) error {
	r := refs[0]
	txns, err := newOutcomes(ctx, src, s, r)
	if err != nil {
		return err
	}
	var lost []span
	err = salvage(ctx, src, r, txns.see, func(gone span) {
		lost = append(lost, gone)
		txns.interrupt()
	})
	if err != nil {
		return err
	}
	aborted, doubtful := txns.finish()
	lost = join(append(lost, doubtful...))
	for _, gone := range lost {
		d.lose(r.Log, gone.base, gone.end)
	}
	d.mend = func(ctx context.Context, w *compaction.Worker) error {
		return w.MendSegment(ctx, r, aborted, func(add func(segment.Numbered) error) error {
			return refill(ctx, src, r, lost, aborted, add)
		})
	}
	return nil
}

// join orders spans that do not overlap, and makes one of those that touch.
func join(spans []span) (joined []span) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.base, b.base) })
	for _, s := range spans {
		if last := len(joined) - 1; last >= 0 && joined[last].end == s.base {
			joined[last].end = s.end
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

var errMoreDamage = errors.New("more of it is damaged than a moment ago: run `millrace repair` again")

// refill adds a segment's batches, with stand-ins for those that are lost. It gives up no others.
func refill(ctx context.Context, src segment.Source, r extent.Ref, lost []span, aborted []segment.AbortedTxn, add func(segment.Numbered) error) error {
	isLost := func(s span) bool {
		i := sort.Search(len(lost), func(i int) bool { return lost[i].end > s.base })
		return i < len(lost) && lost[i].base <= s.base && s.end <= lost[i].end
	}
	pending := lost
	addStandIns := func(before int64) error {
		for ; len(pending) > 0 && pending[0].base < before; pending = pending[1:] {
			for _, b := range standIn(max(pending[0].base, r.Log.Floor), pending[0].end, aborted) {
				if err := add(b); err != nil {
					return err
				}
			}
		}
		return nil
	}
	var unexpected error
	err := salvage(ctx, src, r, func(b record.Batch) error {
		if isLost(span{b.BaseOffset(), b.EndOffset()}) {
			return nil
		}
		if err := addStandIns(b.BaseOffset()); err != nil {
			return err
		}
		return add(segment.Numbered{Base: b.BaseOffset(), Batch: b})
	}, func(gone span) {
		if !isLost(gone) {
			unexpected = errMoreDamage
		}
	})
	if err = cmp.Or(err, unexpected); err != nil {
		return err
	}
	return addStandIns(r.End)
}
