package compaction

import (
	"context"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// MendChunks replaces a damaged intake object or pack with a pack of its sound extents, and of stand-ins for the others.
func (w *Worker) MendChunks(ctx context.Context, sound []extent.Ref, standIns []*extent.Contents, level uint8, seen uint64) error {
	return w.writePack(ctx, max(level, 1), seen, func(add func(*extent.Contents) error) error {
		for _, standIn := range standIns {
			if err := add(standIn); err != nil {
				return err
			}
		}
		return extent.Scan(ctx, w.bucket, sound, add)
	})
}

// MendSegment replaces a damaged segment with one of the batches that fill adds.
func (w *Worker) MendSegment(ctx context.Context, damaged extent.Ref, aborted []segment.AbortedTxn, fill func(add func(segment.Numbered) error) error) error {
	if err := w.surface(ctx, damaged); err != nil {
		return err
	}
	s, err := w.beginSegment(ctx, []extent.Ref{damaged})
	if err != nil {
		return err
	}
	defer s.release()
	if err := fill(s.append); err != nil {
		return err
	}
	s.aborted = aborted
	return s.commit(&w.stats.rewrites)
}

// MendPage replaces a damaged index page with its entries, which agents then wrap again.
func (w *Worker) MendPage(ctx context.Context, damaged extent.Ref, entries []state.PageEntry) error {
	if err := w.surface(ctx, damaged); err != nil {
		return err
	}
	return w.commit(ctx, &state.Unwrap{Partition: damaged.Log.ID, Page: damaged.Object, Entries: entries})
}

// surface unwraps the index pages above a damaged object, so that it can be replaced.
func (w *Worker) surface(ctx context.Context, damaged extent.Ref) error {
	for {
		var above []extent.Ref
		w.visit(w.moment(), []state.PartitionID{damaged.Log.ID}, func(v view) {
			if rest := v.ExtentsFrom(damaged.End - 1); len(rest) > 0 && extent.IsPage(rest[0]) && rest[0].Object != damaged.Object {
				above = v.refs(rest[:1])
			}
		})
		if above == nil {
			return nil
		}
		if err := w.unwrap(ctx, above[0], damaged.Object); err != nil {
			return err
		}
	}
}
