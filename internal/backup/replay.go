package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"time"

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
	damage    error
}

type foundBatch struct {
	state.Batch
	topic     state.TopicID
	partition int32
	at        state.Extent
	// content tells a retry from another batch under the same sequence, of which either may be the acknowledged one.
	content uint32
	ahead   int32
}

// replay makes s the first state of the report's incarnation, with the batches of every intake object
// that may have been committed after the backup.
func replay(ctx context.Context, bucket objectstore.Bucket, s *state.State, intake map[segment.ID]int64, report *Report) error {
	recovery := s.BeginRecovery(report.Incarnation, time.Now().UnixMilli())
	var flushes []*flush
	for id, size := range intake {
		if recovery.DiscardIfOrphan(extent.ObjectID(id)); recovery.Uncommitted(extent.ObjectID(id)) {
			flushes = append(flushes, &flush{id: extent.ObjectID(id), size: size})
		}
	}
	if err := readFlushes(ctx, bucket, flushes); err != nil {
		return err
	}
	byPartition := map[state.PartitionID][]foundBatch{}
	for _, f := range inCommitOrder(flushes) {
		if f.damage != nil {
			report.Damaged = append(report.Damaged, fmt.Sprintf("%s: %v", extent.PackName(f.id), f.damage))
		}
		if len(f.batches) == 0 {
			continue // and stays out of the state, so that it is never deleted
		}
		recovery.Admit(f.id, f.size)
		report.ReplayedObjects++
		restoreTopics(s, recovery, f, report)
		for _, b := range f.batches {
			id := state.PartitionID{Topic: s.TopicWithID(b.topic).Number, Index: b.partition}
			byPartition[id] = append(byPartition[id], b)
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(byPartition), state.PartitionID.Compare) {
		batches, previous := inProducerOrder(s.Partition(id), byPartition[id]), int32(0)
		report.DuplicateBatches += len(byPartition[id]) - len(batches)
		for _, b := range batches {
			recovery.Append(id, b.at, previous, b.Batch)
			previous = b.at.Skip
			report.ReplayedRecords += int64(b.Records)
		}
	}
	for _, a := range recovery.Finish() {
		report.Aborted = append(report.Aborted, AbortedRange{a.ID, a.ProducerID, s.Topics[a.Partition.Topic].Name, a.Partition.Index, a.First, a.Last})
	}
	return nil
}

func restoreTopics(s *state.State, recovery *state.Recovery, f *flush, report *Report) {
	for _, t := range f.topics {
		known := s.TopicWithID(t.ID) != nil
		topic, renamed := recovery.RestoreTopic(
			state.CreateTopic{ID: t.ID, Name: t.Name, Partitions: t.Partitions, Configs: t.Configs}, f.writtenMs > report.BackupMs)
		if !known {
			report.NewTopics = append(report.NewTopics, topic.Name)
		}
		if renamed != nil {
			report.Superseded = append(report.Superseded, renamed.Name)
		}
	}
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
	var decoder segment.Decoder
	for _, c := range directory.Chunks {
		run, err := decoder.Decode(c.Position, c.In(data), c.Topic, c.Partition)
		for skip := int32(0); err == nil && len(run) > 0; skip++ {
			var b record.Batch
			if b, run, err = record.Next(run); err == nil {
				at := state.Extent{Object: f.id, Position: c.Position, Length: int64(c.Length), Skip: skip}
				f.batches = append(f.batches, foundBatch{
					Batch: DescribeBatch(b), topic: c.Topic, partition: c.Partition, at: at, content: crc32.Checksum(b[record.HeaderSize:], castagnoli),
				})
			}
		}
		f.damage = cmp.Or(f.damage, err)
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
	}
	if b.Transactional() {
		described.Transaction = 1
	}
	return described
}

// inCommitOrder keeps each session's order, and interleaves sessions by their clocks.
func inCommitOrder(flushes []*flush) []*flush {
	slices.SortFunc(flushes, func(a, b *flush) int { return a.id.Compare(b.id) })
	for i := 1; i < len(flushes); i++ {
		if previous := flushes[i-1]; previous.id.Session == flushes[i].id.Session {
			flushes[i].writtenMs = max(flushes[i].writtenMs, previous.writtenMs)
		}
	}
	slices.SortStableFunc(flushes, func(a, b *flush) int { return cmp.Compare(a.writtenMs, b.writtenMs) })
	return flushes
}

// inProducerOrder drops the batches that are retries, and sorts each idempotent producer's by epoch and
// sequence among the positions that they take. So their order does not rest on the agents' clocks.
func inProducerOrder(p *state.Partition, found []foundBatch) (batches []foundBatch) {
	type identity struct {
		state.Producer
		sequence int32
		content  uint32
	}
	seen := map[identity]bool{}
	byProducer := map[int64][]foundBatch{}
	for _, b := range found {
		if b.Producer.ID >= 0 {
			var fresh bool
			id := identity{b.Producer, b.Sequence, b.content}
			if b.ahead, fresh = p.SequenceAhead(b.Producer, b.Sequence); !fresh || seen[id] {
				continue
			}
			seen[id], byProducer[b.Producer.ID] = true, append(byProducer[b.Producer.ID], b)
		}
		batches = append(batches, b)
	}
	for _, own := range byProducer {
		slices.SortStableFunc(own, func(a, b foundBatch) int {
			return cmp.Or(cmp.Compare(a.Producer.Epoch, b.Producer.Epoch), cmp.Compare(a.ahead, b.ahead))
		})
	}
	for i, b := range batches {
		if own := byProducer[b.Producer.ID]; len(own) > 0 {
			batches[i], byProducer[b.Producer.ID] = own[0], own[1:]
		}
	}
	return batches
}
