package compaction

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// Exported says what Export wrote.
type Exported struct {
	// Start and End bound the offsets.
	Start, End int64
	Records    int64
	Segments   int
}

// Export writes a partition into dir, which must be new or empty, as Kafka's segment files. It stops
// at the last stable offset, since Kafka could never end a transaction that is open.
func Export(ctx context.Context, snapshot Snapshot, bucket objectstore.Bucket, topic string, partition int32, dir string) (Exported, error) {
	s, err := snapshot(ctx)
	if err != nil {
		return Exported{}, err
	}
	t := s.TopicNamed(topic)
	if t == nil {
		return Exported{}, fmt.Errorf("there is no topic %q: see `millrace topic list`", topic)
	}
	v, ok := viewOf(s, state.PartitionID{Topic: t.Number, Index: partition})
	if !ok {
		return Exported{}, fmt.Errorf("topic %s has no partition %d: choose one from 0 to %d", topic, partition, len(t.Partitions)-1)
	}
	out, err := newKafkaLog(dir, v.Start, v.Stable())
	if err != nil {
		return Exported{}, err
	}
	defer out.discard()
	for {
		err := exportFrom(ctx, bucket, v, out)
		if err == nil {
			return out.finish()
		}
		if v, err = followMove(ctx, snapshot, v, out.next, err); err != nil {
			return Exported{}, err
		}
	}
}

// followMove returns the partition as it is now, if cause was only that compaction has moved its records.
func followMove(ctx context.Context, snapshot Snapshot, old view, next int64, cause error) (view, error) {
	var fault objectError
	if !errors.As(cause, &fault) || !errors.Is(cause, objectstore.ErrNotFound) {
		return old, cause
	}
	s, err := snapshot(ctx)
	if err != nil {
		return old, err
	}
	v, exists := viewOf(s, old.id)
	switch {
	case s.Objects[fault.id] != nil:
		return old, cause
	case !exists || v.Start > next || v.config.Compact && fault.id.Kind == state.Segment:
		return old, errors.New("records were deleted or compacted away during the export: run it again")
	}
	return v, nil
}

func exportFrom(ctx context.Context, bucket objectstore.Bucket, v view, out *kafkaLog) error {
	var sealed, unsealed []piece
	for _, p := range v.pieces(v.ExtentsFrom(out.next)) {
		switch {
		case p.Base >= out.result.End:
		case p.home != nil:
			sealed = append(sealed, p)
		default:
			unsealed = append(unsealed, p)
		}
	}
	out.noteAborted(v.abortedIn(out.next, out.result.End))
	for _, p := range sealed {
		source, err := p.open(ctx, bucket)
		if err != nil {
			return err
		}
		out.noteAborted(source.aborted)
		err = source.each(ctx, out.next, func(b record.Batch) error { return out.append(segment.Placed{Base: b.BaseOffset(), Batch: b}) })
		if err != nil {
			return err
		}
	}
	return readUnsealed(ctx, bucket, unsealed, func(batches []segment.Placed) error {
		for _, placed := range batches {
			if err := out.append(placed); err != nil {
				return err
			}
		}
		return nil
	})
}
