package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/topicconfig"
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
	t, err := topicNamed(s, topic)
	if err != nil {
		return Exported{}, err
	}
	id := state.PartitionID{Topic: t.Number, Index: partition}
	p := s.Partition(id)
	if p == nil {
		return Exported{}, fmt.Errorf("topic %s has no partition %d: choose one from 0 to %d", topic, partition, len(t.Partitions)-1)
	}
	out, err := newKafkaLog(dir, p.Start, p.Stable())
	if err != nil {
		return Exported{}, err
	}
	defer out.discard()
	for {
		err := exportFrom(ctx, bucket, s, id, out)
		if err == nil {
			return out.finish()
		}
		if s, err = followMove(ctx, snapshot, bucket, id, out.next, err); err != nil {
			return Exported{}, err
		}
	}
}

func topicNamed(s *state.State, name string) (*state.Topic, error) {
	if t := s.TopicNamed(name); t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("there is no topic %q: see `millrace topic list`", name)
}

// followMove returns the state as it is now, if cause was only that compaction has moved the partition's records.
func followMove(ctx context.Context, snapshot Snapshot, bucket objectstore.Bucket, id state.PartitionID, next int64, cause error) (*state.State, error) {
	var fault extent.ObjectError
	if !errors.As(cause, &fault) || !errors.Is(cause, objectstore.ErrNotFound) {
		return nil, cause
	}
	s, err := snapshot(ctx)
	if err == nil && s.Partition(id) != nil {
		_, err = extent.OpenPages(ctx, bucket, s, id)
	}
	if err != nil {
		return nil, err
	}
	switch p := s.Partition(id); {
	case s.Objects[fault.Object] != nil:
		return nil, cause
	case p == nil || p.Start > next || fault.Object.Kind == state.Segment && topicconfig.Resolve(s.Topics[id.Topic].Configs, s.Defaults).Compact:
		return nil, errors.New("records were deleted or compacted away during the export: run it again")
	}
	return s, nil
}

func exportFrom(ctx context.Context, bucket objectstore.Bucket, s *state.State, id state.PartitionID, out *kafkaLog) error {
	if unread, err := extent.OpenPages(ctx, bucket, s, id); err != nil {
		return err
	} else if len(unread) > 0 {
		return unread[0].Err
	}
	p := s.Partition(id)
	refs := slices.DeleteFunc(extent.LogOf(s, id).Refs(s, p.ExtentsFrom(out.next)), func(r extent.Ref) bool { return r.Base >= out.result.End })
	out.noteAborted(extent.AbortedIn(p, out.next, out.result.End))
	return extent.Scan(ctx, bucket, refs, func(c *extent.Contents) error {
		out.noteAborted(c.Aborted)
		return c.Each(ctx, out.next, out.append)
	})
}
