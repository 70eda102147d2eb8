package compaction_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

type kinds = []state.ObjectKind

func bucketHolds(c *sim.Cluster, text string) bool {
	return slices.ContainsFunc(c.Names("intake/", "packs/", "topics/"), func(name string) bool {
		data, err := c.Bucket.Get(c.T.Context(), name, 0, objectstore.ToEnd)
		rig.Must(c.T, err)
		return bytes.Contains(data, []byte(text))
	})
}

func TestInterleavedZonesMergeIntoOneExtentAPartition(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	ids, zones := c.CreateTopic("t", 3), []*sim.Agent{c.Join(), c.Join(), c.Join()}
	for round := range compaction.PackFanIn {
		for i := range compaction.MinMergeObjects {
			txn := c.Begin("t")
			zones[i%3].Upload(c.Batch(ids[0], txn, "a"), c.Batch(ids[1], nil, "b"), c.Batch(ids[2], nil, "c"))()
			c.End(txn, i%2 == 0)
		}
		c.Advance(time.Minute)
		gets := c.Bucket.Count(objectstore.OpGet)
		c.Front.Take(c.Front.Merge)
		if round+1 < compaction.PackFanIn {
			rig.Same(t, int64(compaction.MinMergeObjects), c.Bucket.Count(objectstore.OpGet)-gets)
			rig.Same(t, round+1, len(c.Kinds(ids[0])))
		}
	}
	c.Front.Settle()
	for _, id := range ids {
		rig.Same(t, kinds{state.Pack}, c.Kinds(id))
	}
	rig.Same(t, 1, len(c.Names("intake/", "packs/")))
	c.Check()

	puts := c.Bucket.Count(objectstore.OpPut)
	c.Advance(5 * time.Hour)
	c.Front.Settle()
	rig.Same(t, puts, c.Bucket.Count(objectstore.OpPut)) // an idle cluster makes none
}

func TestSharedChunksAreReplayedAndMergedInOneWave(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	ids := slices.Concat(c.CreateTopic("a", 250), c.CreateTopic("b", 250))
	c.Front.Take(c.Front.Backup.Write)
	random, producer := rand.NewChaCha8([32]byte{}), &sim.Transaction{Producer: sim.Ask(c, &state.NewProducer{})}
	for range compaction.MinMergeObjects {
		var batches []sim.Sent
		for _, id := range ids {
			noise := make([]byte, 500)
			_, _ = random.Read(noise)
			batches = append(batches, c.BatchOf(id, producer, record.None, record.Record{Timestamp: c.NowMs(), Value: fmt.Appendf(nil, "%x", noise)}))
		}
		c.Flush(batches...)
	}
	rig.Same(t, int64(compaction.MinMergeObjects*len(ids)), c.Recover().ReplayedRecords)
	var counted int64
	for _, o := range c.State.Objects {
		counted += o.LiveBytes
	}
	if counted <= extent.WaveBytes {
		t.Fatalf("counted once for each share, the chunks would still fit a wave: %d bytes", counted)
	}
	c.Advance(2 * time.Minute)
	gets := c.Bucket.Count(objectstore.OpGet)
	c.Front.Take(c.Front.Merge)
	rig.Same(t, int64(compaction.MinMergeObjects), c.Bucket.Count(objectstore.OpGet)-gets)
	rig.Same(t, kinds{state.Pack}, c.Kinds(ids[0]))
	c.Check()
}

func TestLargeChunksAreCopiedAndFullPartitionsSealed(t *testing.T) {
	t.Parallel()
	c := sim.NewClusterOn(t, sim.DirectoryBucket(t))
	id := c.CreateTopic("t", 1, "segment.bytes=20000000")[0]
	for range compaction.MinMergeObjects {
		c.SendNoise(id, 3<<20)
		c.Send(id, "small")
	}
	c.Advance(time.Minute)
	c.Front.Take(c.Front.Merge)
	rig.Same(t, slices.Repeat(kinds{state.Pack}, 2*compaction.MinMergeObjects), c.Kinds(id))
	c.Front.Settle()
	rig.Same(t, kinds{state.Segment, state.Pack, state.Pack, state.Pack}, c.Kinds(id))
	c.Check()
}

func TestMergeCannotStarveASeal(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id, sealer := c.CreateTopic("t", 1)[0], c.Join()
	c.Send(id, "a", "b")
	c.Send(id, "c")
	c.Advance(6 * time.Hour)
	sealer.DuringNextWrite(func() {
		c.FillIntake(id)
		c.Front.Take(c.Front.Merge)
		rig.Same(t, kinds{state.Pack}, c.Kinds(id))
	})
	rig.Must(t, compaction.SealRound(sealer.Worker, t.Context()))
	rig.Same(t, kinds{state.Segment, state.Pack}, c.Kinds(id))
	rig.Same(t, int32(2), c.State.Partition(id).Extents[1].Skip)
	c.Check()
}

func TestLateCopyCannotUndoKeyCompaction(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id, late := c.CreateTopic("t", 1, "cleanup.policy=compact")[0], c.Join()
	for _, step := range []func(context.Context) error{late.Merge, late.Seal} {
		c.FillIntake(id)
		c.Advance(6 * time.Hour)
		late.DuringNextWrite(c.Front.Settle)
		late.Take(step)
		rig.Same(t, 2, len(c.Consume(c.State, id, false)))
	}
}

func TestRetention(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	byTime, bySize := c.CreateTopic("time", 1, "retention.ms=3600000")[0], c.CreateTopic("size", 1, "retention.bytes=2500")[0]
	forever := c.CreateTopic("forever", 1, "retention.ms=9223372036854775807")[0]
	compacted := c.CreateTopic("compacted", 1, "cleanup.policy=compact", "retention.ms=1")[0]
	starts := func(want ...int64) {
		t.Helper()
		c.Front.Take(c.Front.Expire)
		var got []int64
		for _, id := range []state.PartitionID{byTime, bySize, forever, compacted} {
			got = append(got, c.State.Partition(id).Start)
		}
		rig.Same(t, want, got)
	}
	c.Flush(c.BatchOf(byTime, nil, record.None, record.Record{Timestamp: 1000}))
	c.Flush(c.BatchOf(byTime, nil, record.None, record.Record{Timestamp: record.NoTimestamp}), c.Batch(forever, nil, "a"), c.Batch(compacted, nil, "a"))
	txn := c.Begin("t")
	c.Flush(c.Batch(byTime, txn, "a"))
	for range 5 {
		c.SendNoise(bySize, 1000)
	}
	starts(0, 2, 0, 0) // the partition keeps at least retention.bytes
	c.Advance(compaction.ArrivalGrace)
	starts(1, 2, 0, 0) // the record from 1970
	c.Advance(time.Hour)
	starts(2, 2, 0, 0) // the one without a time, but not the open transaction
	c.End(txn, true)
	starts(3, 2, 0, 0)
}

func TestDeletedRecordsLeaveTheBucket(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	var ids []state.PartitionID
	for i, config := range []string{"segment.ms=1", "segment.ms=999999999", "segment.ms=999999999", "segment.ms=999999999"} {
		ids = append(ids, c.CreateTopic(fmt.Sprint("t", i), 1, config)[0])
	}
	secret := func(i int) string { return fmt.Sprintf("%x", rand.New(rand.NewPCG(uint64(i), 0)).Uint64()) }
	for i, id := range ids {
		c.Flush(c.BatchOf(id, nil, record.None, record.Record{Timestamp: c.NowMs(), Value: []byte(secret(i))}))
		c.SendNoise(id, 50_000) // so that nothing is compressed, and a search can see it
	}
	c.Advance(time.Minute)
	c.Front.Settle()
	c.Advance(5 * time.Minute)
	c.Front.Settle()
	held := func() (held []bool) {
		for i := range ids {
			held = append(held, bucketHolds(c, secret(i)))
		}
		return held
	}
	rig.Same(t, []kinds{{state.Segment}, {state.Pack}}, []kinds{c.Kinds(ids[0]), c.Kinds(ids[1])})
	rig.Same(t, []bool{true, true, true, true}, held())

	c.Apply(&state.DeleteRecords{Partition: ids[0], Before: 1})
	c.Apply(&state.DeleteRecords{Partition: ids[1], Before: 1})
	c.Apply(&state.DeleteTopic{Topic: ids[2].Topic})
	c.Advance(c.Front.Config.PurgeAfter)
	c.Front.Settle()
	rig.Same(t, []bool{false, false, false, true}, held())
	c.Check()
}

func TestSmallSegmentsAreJoined(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	kept, weekly := c.CreateTopic("kept", 1, "retention.ms=-1")[0], c.CreateTopic("weekly", 1)[0]
	for i := range 40 {
		txn := c.Begin("t")
		c.Flush(c.Batch(kept, txn, "a"), c.Batch(weekly, nil, "a"))
		c.End(txn, i%2 == 0)
		c.Advance(7 * time.Hour)
		c.Front.Settle()
	}
	if n := len(c.Kinds(kept)); n > 2*compaction.SegmentFanIn {
		t.Errorf("%d segments", n)
	}
	rig.Same(t, 0, len(c.State.Partition(kept).Aborted)) // the segments' own indexes have them
	rig.Same(t, 23, len(c.Kinds(weekly)))                // joined ones would outlive retention
	c.Check()
}

func TestKeyCompaction(t *testing.T) {
	t.Parallel()
	after := func(c *sim.Cluster, id state.PartitionID, d time.Duration, want string) {
		c.T.Helper()
		c.Advance(d)
		c.Front.Settle()
		rig.Same(c.T, want, c.Keys(id))
	}
	topic := func(t *testing.T, configs ...string) (*sim.Cluster, state.PartitionID) {
		c := sim.NewCluster(t)
		return c, c.CreateTopic("t", 1, append(configs, "cleanup.policy=compact", "segment.ms=1")...)[0]
	}
	t.Run("tombstones and markers stay for delete.retention.ms", func(t *testing.T) {
		c, id := topic(t, "delete.retention.ms=3600000")
		c.Send(id, "a", "b", "c")
		for _, commit := range []bool{true, false} {
			txn := c.Begin("t")
			c.Flush(c.Batch(id, txn, "c"))
			c.End(txn, commit)
		}
		c.Send(id, "a!")
		after(c, id, 5*time.Minute, "b@1 c@3 a@7")
		after(c, id, 59*time.Minute, "b@1 c@3 a@7")
		before := c.State.Partition(id).Bytes()
		after(c, id, time.Minute, "b@1 c@3")
		if freed := before - c.State.Partition(id).Bytes(); freed < state.MarkerBytes+record.HeaderSize {
			t.Errorf("only %d bytes went: the abort marker stayed", freed)
		}
		c.Check()
	})
	t.Run("min.compaction.lag.ms", func(t *testing.T) {
		c, id := topic(t, "min.compaction.lag.ms=3600000")
		c.Send(id, "a", "a")
		after(c, id, 59*time.Minute, "a@0 a@1")
		after(c, id, time.Minute, "a@1")
	})
	t.Run("the dirty ratio waits, but only until max.compaction.lag.ms", func(t *testing.T) {
		c, id := topic(t, "max.compaction.lag.ms=3600000")
		c.SendNoise(id, 5000)
		after(c, id, 5*time.Minute, "k@0")
		c.Send(id, "k")
		after(c, id, 59*time.Minute, "k@0 k@1")
		after(c, id, 2*time.Minute, "k@1")
	})
	t.Run("more keys than fit take one pass", func(t *testing.T) {
		c, id := topic(t)
		c.Front = c.Join(func(c *compaction.Config) { c.KeysInMemory = 2 })
		c.Send(id, "a", "b", "c", "d", "e", "a", "b", "c")
		after(c, id, 5*time.Minute, "d@3 e@4 a@5 b@6 c@7")
		rig.Same(t, int64(1), c.Front.Stats().KeyCompactions)
	})
	t.Run("a segment without repeats is not written again", func(t *testing.T) {
		c, id := topic(t)
		c.Send(id, "a", "b")
		after(c, id, 5*time.Minute, "a@0 b@1")
		rig.Same(t, []int64{1, 0}, []int64{c.Front.Stats().KeyCompactions, c.Front.Stats().Rewrites})
	})
}

func TestCollectorLeavesWhatIsNotSurelyDead(t *testing.T) {
	t.Parallel()
	c := sim.NewClusterOn(t, sim.DirectoryBucket(t))
	ctx, id := t.Context(), c.CreateTopic("t", 1)[0]
	slow, gone := c.Join(), c.Join()
	commit := slow.Upload(c.Batch(id, nil, "a"))
	gone.Upload(c.Batch(id, nil, "b"))
	name := func(kind segment.Kind, incarnation uint32, session uint64) string {
		return segment.ID{Kind: kind, Incarnation: incarnation, Session: session, Counter: 1}.Name()
	}
	spared := []string{
		name(segment.Intake, 1, slow.Number), name(segment.Intake, 1, 1<<40), name(segment.Intake, 0, 1), name(segment.Pack, 2, 1),
		"intake/notes.txt", "topics/somebody/elses", segment.SchemaName([20]byte{1}),
	}
	for _, name := range append(spared[1:], name(segment.Pack, 0, 1)) {
		rig.Must(t, c.Bucket.Put(ctx, name, []byte("x")))
	}
	for _, name := range []string{name(segment.Pack, 1, slow.Number), name(segment.Pack, 1, gone.Number), "packs/foreign"} {
		_, err := c.Bucket.StartUpload(ctx, name)
		rig.Must(t, err)
	}
	c.Expel(gone)
	c.Advance(2 * time.Hour)
	c.Front.Take(c.Front.Collect, c.Front.Collect)
	rig.Same(t, len(spared)+2, len(c.Names("intake/", "packs/", "schemas/", "topics/"))) // the backup does not know yet
	c.Front.Settle()
	slices.Sort(spared)
	rig.Same(t, spared, c.Names("intake/", "packs/", "schemas/", "topics/"))
	uploads, err := c.Bucket.Uploads(ctx)
	if err != nil || len(uploads) != 2 || slices.ContainsFunc(uploads, func(u objectstore.Upload) bool { return u.Name == name(segment.Pack, 1, gone.Number) }) {
		t.Fatalf("unfinished uploads: %v, %v", uploads, err)
	}
	commit()
	rig.Same(t, "a@0", c.Keys(id))
}
