package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// objectsAtOnce is how many whole objects recovery reads side by side.
const objectsAtOnce = 8

// flush is what recovery keeps of an intake object.
type flush struct {
	id        state.ObjectID
	size      int64
	writtenMs int64
	topics    []segment.Topic
	batches   []foundBatch
	copied    []foundRun
	// from is nil before format 2. foreign is set if it shows another journal than the one recovered.
	from    *state.Provenance
	foreign bool
	// damage is the first fault, and unreadable holds the chunks that have one.
	damage     error
	unreadable []segment.Chunk
}

func (f *flush) holdsRecords() bool { return len(f.batches)+len(f.copied) > 0 }

type foundBatch struct {
	state.Batch
	topic     state.TopicID
	partition int32
	at        state.Extent
	// content tells a retry from another batch under the same sequence, of which either may be the acknowledged one.
	content uint32
	// ahead is how far its sequence lies past the one that its partition expects.
	ahead int32
}

func readFlushes(ctx context.Context, bucket objectstore.Bucket, flushes []*flush) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(objectsAtOnce)
	for _, f := range flushes {
		reads.Go(func() error {
			data, err := bucket.Get(ctx, extent.PackName(f.id), 0, objectstore.ToEnd)
			if err != nil {
				return err
			}
			if f.parse(data); errors.Is(f.damage, format.ErrNewer) {
				return fmt.Errorf("%s: %w", extent.PackName(f.id), f.damage)
			}
			return nil
		})
	}
	return reads.Wait()
}

// parse keeps every chunk that is sound, even if others are not.
func (f *flush) parse(data []byte) {
	directory, err := segment.ParseDirectory(data)
	f.writtenMs, f.topics, f.damage = directory.WrittenMs, directory.Topics, err
	if err == nil {
		f.from, f.damage = state.DecodeProvenance(directory.Provenance)
	}
	var decoder segment.Decoder
	for _, c := range directory.Chunks {
		run, err := decoder.Decode(c.Position, c.In(data), c.Topic, c.Partition)
		var copiedRecords int64
		for skip := int32(0); err == nil && len(run) > 0; skip++ {
			var b record.Batch
			if b, run, err = record.Next(run); err == nil && c.Base >= 0 {
				copiedRecords += int64(b.Count())
			} else if err == nil {
				at := state.Extent{Object: f.id, Position: c.Position, Length: int64(c.Length), Skip: skip}
				f.batches = append(f.batches, foundBatch{
					Batch: DescribeBatch(b), topic: c.Topic, partition: c.Partition, at: at, content: crc32.Checksum(b[record.HeaderSize:], castagnoli),
				})
			}
		}
		if err != nil {
			f.damage, f.unreadable = cmp.Or(f.damage, err), append(f.unreadable, c)
		} else if c.Base >= 0 {
			f.copied = append(f.copied, foundRun{c, f.id, copiedRecords})
		}
		// The directory's count may predate a partition that was added while the flush was open.
		t := &f.topics[slices.IndexFunc(f.topics, func(t segment.Topic) bool { return t.ID == c.Topic })]
		t.Partitions = max(t.Partitions, c.Partition+1)
	}
}

// DescribeBatch returns what the state needs to know of a batch.
func DescribeBatch(b record.Batch) state.Batch {
	described := state.Batch{Records: b.Count(), Bytes: int32(len(b)), MaxTimestamp: b.MaxTimestamp(), Producer: state.NoProducer}
	if b.ProducerID() >= 0 {
		described.Producer, described.Sequence = state.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}, b.BaseSequence()
	} else if b.ProducerEpoch() == state.DeadLetterProducer.Epoch {
		described.Producer = state.DeadLetterProducer
	}
	if b.Transactional() {
		described.Transaction = 1
	}
	return described
}
