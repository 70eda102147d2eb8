package compaction

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// newSegment is a segment on its way to replace consecutive pieces of one partition.
type newSegment struct {
	ctx      context.Context
	worker   *Worker
	id       state.ObjectID
	finish   func()
	of       *origin
	from, to int64
	writer   *segment.Writer // made for the first batch, which decides the segment's name
	pace     pacer

	aborted []segment.AbortedTxn
	cuts    []state.Cut
}

// beginSegment reserves a name. The caller must call release.
func (w *Worker) beginSegment(ctx context.Context, pieces []piece) (*newSegment, error) {
	id, finish, err := w.journal.NewObject(ctx, state.Segment)
	if err != nil {
		return nil, err
	}
	of := pieces[0].of
	return &newSegment{ctx: ctx, worker: w, id: id, finish: finish, of: of, from: max(pieces[0].Base, of.start), to: pieces[len(pieces)-1].End}, nil
}

func (s *newSegment) open(firstBatch int64) {
	if s.writer == nil {
		home := state.SegmentPath{Topic: s.of.topic, TopicID: s.of.topicID, Partition: s.of.id.Index, Base: min(s.from, firstBatch)}
		s.writer = segment.NewWriter(s.ctx, s.worker.bucket, location(s.id, home))
	}
}

func (s *newSegment) append(p segment.Placed) error {
	s.open(p.Base)
	if err := s.writer.Append(p, state.EpochAt(s.of.epochs, p.Base)); err != nil {
		return err
	}
	return s.pace.handled(s.ctx, len(p.Batch))
}

// commit finishes the upload, puts the segment in the place of its pieces, and counts that in done.
func (s *newSegment) commit(done *atomic.Int64) error {
	s.open(s.from)
	summary, err := s.writer.Close(s.to, distinct(s.aborted))
	if err != nil {
		return err
	}
	s.worker.stats.writtenBytes.Add(summary.Stored)
	err = s.worker.commit(s.ctx, &state.Replace{Object: s.id, Size: summary.Stored, Seen: s.of.seen, Ranges: []state.Replacement{{
		Partition: s.of.id, Start: s.of.start, Cuts: s.cuts,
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

// distinct orders transactions by their markers, and drops the repeats of one that spans several segments.
func distinct(aborted []segment.AbortedTxn) []segment.AbortedTxn {
	slices.SortFunc(aborted, func(a, b segment.AbortedTxn) int { return cmp.Compare(a.Last, b.Last) })
	return slices.Compact(aborted)
}

// abortedIn returns the aborted transactions that the state knows to overlap the offsets from base up to end.
func (v view) abortedIn(base, end int64) (aborted []segment.AbortedTxn) {
	for _, a := range v.AbortedIn(base, end) {
		aborted = append(aborted, segment.AbortedTxn{ProducerID: a.ProducerID, First: a.First, Last: a.Last})
	}
	return aborted
}
