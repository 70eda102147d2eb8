package compaction

import (
	"context"
	"sync/atomic"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// newSegment is a segment on its way to replace consecutive extents of one partition.
type newSegment struct {
	ctx      context.Context
	worker   *Worker
	id       state.ObjectID
	finish   func()
	log      *extent.Log
	from, to int64
	writer   *segment.Writer // made for the first batch, which decides the segment's name
	pace     pacer

	aborted []segment.AbortedTxn
	cuts    []state.Cut
}

// beginSegment reserves a name. The caller must call release.
func (w *Worker) beginSegment(ctx context.Context, refs []extent.Ref) (*newSegment, error) {
	id, finish, err := w.journal.NewObject(ctx, state.Segment)
	if err != nil {
		return nil, err
	}
	log := refs[0].Log
	return &newSegment{ctx: ctx, worker: w, id: id, finish: finish, log: log, from: max(refs[0].Base, log.Start), to: refs[len(refs)-1].End}, nil
}

func (s *newSegment) open(firstBatch int64) {
	if s.writer == nil {
		path := state.SegmentPath{Topic: s.log.Topic, TopicID: s.log.TopicID, Partition: s.log.ID.Index, Base: min(s.from, firstBatch)}
		s.writer = segment.NewWriter(s.ctx, s.worker.bucket, extent.Location(s.id, path))
	}
}

func (s *newSegment) append(p segment.Numbered) error {
	s.open(p.Base)
	if err := s.writer.Append(p, state.EpochAt(s.log.Epochs, p.Base)); err != nil {
		return err
	}
	return s.pace.handled(s.ctx, len(p.Batch))
}

// commit finishes the upload, lets the segment replace its sources, and counts that in done.
func (s *newSegment) commit(done *atomic.Int64) error {
	s.open(s.from)
	summary, err := s.writer.Close(s.to, extent.Distinct(s.aborted))
	if err != nil {
		return err
	}
	s.worker.stats.writtenBytes.Add(summary.Stored)
	err = s.worker.commit(s.ctx, &state.Replace{Object: s.id, Size: summary.Stored, Seen: s.log.Seen, Ranges: []state.Replacement{{
		Partition: s.log.ID, Start: s.log.Start, Cuts: s.cuts,
		Extent: state.Extent{Base: summary.Base, End: summary.End, Length: summary.Stored, Bytes: summary.Bytes, MaxTimestamp: summary.MaxTimestamp},
	}}})
	if err == nil {
		done.Add(1)
	}
	return err
}

func (s *newSegment) release() {
	if s.writer != nil {
		s.writer.Abort()
	}
	s.finish()
}
