package compaction

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// newSegment is a segment on its way to replace consecutive extents of one partition.
type newSegment struct {
	ctx    context.Context
	worker *Worker
	id     state.ObjectID
	finish func()
	log    *extent.Log
	// folder is the part of the topic's name that goes into the segment's.
	folder   string
	format   format.Version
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
	s := &newSegment{ctx: ctx, worker: w, id: id, finish: finish, log: log, folder: log.Topic, from: max(refs[0].Base, log.Floor), to: refs[len(refs)-1].End}
	if w.journal.View(func(st *state.State) { s.format = st.Format }); s.format >= format.V2 {
		s.folder = segment.TopicInName(s.folder)
	}
	return s, nil
}

// explain adds the remedy to a failed write whose cause may be the folder's name, which S3 takes and other stores do not.
func (s *newSegment) explain(err error) error {
	if err == nil || len(s.folder) <= segment.MaxTopicInName {
		return err
	}
	return fmt.Errorf("%w (%w)", s.format.Allows("outside S3, so long a topic name", format.V2), err)
}

func (s *newSegment) open(firstBatch int64) {
	if s.writer == nil {
		path := state.SegmentPath{Topic: s.folder, TopicID: s.log.TopicID, Partition: s.log.ID.Index, Base: min(s.from, firstBatch)}
		s.writer = segment.NewWriter(s.ctx, s.worker.bucket, extent.Location(s.id, path))
	}
}

func (s *newSegment) append(b segment.Numbered) error {
	return s.appendPacked(segment.Packed{Numbered: b})
}

func (s *newSegment) appendPacked(p segment.Packed) error {
	s.open(p.Base)
	if err := s.writer.AppendPacked(p, state.EpochAt(s.log.Epochs, p.Base)); err != nil {
		return s.explain(err)
	}
	work := s.writer.Work()
	if work > 0 {
		s.worker.awaitCalm(s.ctx)
	}
	return s.pace.handled(s.ctx, work)
}

// commit finishes the upload, lets the segment replace its sources, and counts that in done.
func (s *newSegment) commit(done *atomic.Int64) error {
	s.open(s.from)
	summary, err := s.writer.Close(s.to, extent.Distinct(s.aborted))
	if err != nil {
		return s.explain(err)
	}
	s.worker.stats.writtenBytes.Add(summary.Stored)
	replace := state.Replace{Object: s.id, Size: summary.Stored, Seen: s.log.Seen, Ranges: []state.Replacement{{
		Partition: s.log.ID, Floor: s.log.Floor, Cuts: s.cuts,
		Extent: state.Extent{Base: summary.Base, End: summary.End, Length: summary.Stored, Bytes: summary.Bytes, MaxTimestamp: summary.MaxTimestamp},
	}}}
	var command state.Command = &replace
	if s.folder != s.log.Topic {
		command = &state.ReplaceUnder{Replace: replace, Topic: s.folder}
	}
	if err = s.worker.commit(s.ctx, command); err == nil {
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
