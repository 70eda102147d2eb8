package compaction

import (
	"context"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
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
