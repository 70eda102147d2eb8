package compaction

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

type kinds = []state.ObjectKind

// duringNextWrite stalls an agent at its next write for as long as meanwhile takes.
func (a *agent) duringNextWrite(meanwhile func()) {
	normal := a.onWrite
	a.onWrite = func() objectstore.Fault {
		a.onWrite = normal
		meanwhile()
		return objectstore.Fault{}
	}
}

// fillIntake makes a merge due.
func (c *cluster) fillIntake(ids ...state.PartitionID) {
	for range minRunObjects {
		var batches []sent
		for _, id := range ids {
			batches = append(batches, c.batch(id, nil, "a", "b"))
		}
		c.flush(batches...)
	}
	c.advance(time.Minute)
}

func (c *cluster) sendNoise(to state.PartitionID, size int) {
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(c.s.Count)}).Read(noise)
	c.flush(c.batchOf(to, nil, record.None, record.Record{Timestamp: c.clockMs.Load(), Key: []byte("k"), Value: noise}))
}

func (c *cluster) bucketHolds(text string) bool {
	return slices.ContainsFunc(c.names("intake/", "packs/", "topics/"), func(name string) bool {
		data, err := c.bucket.Get(c.t.Context(), name, 0, objectstore.ToEnd)
		must(c.t, err)
		return bytes.Contains(data, []byte(text))
	})
}

func TestInterleavedZonesMergeIntoOneExtentAPartition(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	ids, zones := c.createTopic("t", 3), []*agent{c.join(), c.join(), c.join()}
	for range packFanIn {
		for i := range minRunObjects {
			txn := c.begin("t")
			zones[i%3].upload(c.batch(ids[0], txn, "a"), c.batch(ids[1], nil, "b"), c.batch(ids[2], nil, "c"))()
			c.end(txn, i%2 == 0)
		}
		c.advance(time.Minute)
		gets := c.bucket.Count(objectstore.OpGet)
		c.front.run(c.front.merge)
		same(t, int64(minRunObjects), c.bucket.Count(objectstore.OpGet)-gets)
	}
	same(t, packFanIn, len(c.kinds(ids[0])))
	c.front.settle()
	for _, id := range ids {
		same(t, kinds{state.Pack}, c.kinds(id))
	}
	same(t, 1, len(c.names("intake/", "packs/")))
	c.check()

	puts := c.bucket.Count(objectstore.OpPut)
	c.advance(5 * time.Hour)
	c.front.settle()
	same(t, puts, c.bucket.Count(objectstore.OpPut)) // an idle cluster makes none
}

func TestSharedChunksAreReplayedAndMergedInOneWave(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	ids := slices.Concat(c.createTopic("a", 250), c.createTopic("b", 250))
	c.front.run(c.front.backUp)
	random := rand.NewChaCha8([32]byte{})
	for range minRunObjects {
		var batches []sent
		for _, id := range ids {
			noise := make([]byte, 500)
			_, _ = random.Read(noise)
			batches = append(batches, c.batchOf(id, nil, record.None, record.Record{Timestamp: c.clockMs.Load(), Value: fmt.Appendf(nil, "%x", noise)}))
		}
		c.flush(batches...)
	}
	same(t, int64(minRunObjects*len(ids)), c.recover().ReplayedRecords)
	var counted int64
	for _, o := range c.s.Objects {
		counted += o.LiveBytes
	}
	if counted <= waveBytes {
		t.Fatalf("counted once for each share, the chunks would still fit a wave: %d bytes", counted)
	}
	c.advance(2 * time.Minute)
	gets := c.bucket.Count(objectstore.OpGet)
	c.front.run(c.front.merge)
	same(t, int64(minRunObjects), c.bucket.Count(objectstore.OpGet)-gets)
	same(t, kinds{state.Pack}, c.kinds(ids[0]))
	c.check()
}

func TestLargeChunksAreCopiedAndFullPartitionsSealed(t *testing.T) {
	t.Parallel()
	c := newClusterOn(t, directoryBucket(t))
	id := c.createTopic("t", 1, "segment.bytes=20000000")[0]
	for range minRunObjects {
		c.sendNoise(id, 3<<20)
		c.send(id, "small")
	}
	c.advance(time.Minute)
	c.front.run(c.front.merge)
	same(t, slices.Repeat(kinds{state.Pack}, 2*minRunObjects), c.kinds(id))
	c.front.settle()
	same(t, kinds{state.Segment, state.Pack, state.Pack, state.Pack}, c.kinds(id))
	c.check()
}

func TestMergeCannotStarveASeal(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	id, sealer := c.createTopic("t", 1)[0], c.join()
	c.send(id, "a", "b")
	c.send(id, "c")
	c.advance(6 * time.Hour)
	sealer.duringNextWrite(func() {
		c.fillIntake(id)
		c.front.run(c.front.merge)
		same(t, kinds{state.Pack}, c.kinds(id))
	})
	must(t, sealer.sealRound(t.Context()))
	same(t, kinds{state.Segment, state.Pack}, c.kinds(id))
	same(t, int32(2), c.s.Partition(id).Extents[1].Skip)
	c.check()
}

func TestLateCopyCannotUndoKeyCompaction(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	id, late := c.createTopic("t", 1, "cleanup.policy=compact")[0], c.join()
	for _, step := range []func(context.Context) error{late.merge, late.seal} {
		c.fillIntake(id)
		c.advance(6 * time.Hour)
		late.duringNextWrite(c.front.settle)
		late.run(step)
		same(t, 2, len(c.consume(c.s, id, false)))
	}
}

func TestRetention(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	byTime, bySize := c.createTopic("time", 1, "retention.ms=3600000")[0], c.createTopic("size", 1, "retention.bytes=2500")[0]
	forever := c.createTopic("forever", 1, "retention.ms=9223372036854775807")[0]
	compacted := c.createTopic("compacted", 1, "cleanup.policy=compact", "retention.ms=1")[0]
	starts := func(want ...int64) {
		t.Helper()
		c.front.run(c.front.expire)
		var got []int64
		for _, id := range []state.PartitionID{byTime, bySize, forever, compacted} {
			got = append(got, c.s.Partition(id).Start)
		}
		same(t, want, got)
	}
	c.flush(c.batchOf(byTime, nil, record.None, record.Record{Timestamp: 1000}))
	c.flush(c.batchOf(byTime, nil, record.None, record.Record{Timestamp: record.NoTimestamp}), c.batch(forever, nil, "a"), c.batch(compacted, nil, "a"))
	txn := c.begin("t")
	c.flush(c.batch(byTime, txn, "a"))
	for range 5 {
		c.sendNoise(bySize, 1000)
	}
	starts(0, 2, 0, 0) // the partition keeps at least retention.bytes
	c.advance(arrivalGrace)
	starts(1, 2, 0, 0) // the record from 1970
	c.advance(time.Hour)
	starts(2, 2, 0, 0) // the one without a time, but not the open transaction
	c.end(txn, true)
	starts(3, 2, 0, 0)
}

func TestDeletedRecordsLeaveTheBucket(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	var ids []state.PartitionID
	for i, config := range []string{"segment.ms=1", "segment.ms=999999999", "segment.ms=999999999", "segment.ms=999999999"} {
		ids = append(ids, c.createTopic(fmt.Sprint("t", i), 1, config)[0])
	}
	secret := func(i int) string { return fmt.Sprintf("%x", rand.New(rand.NewPCG(uint64(i), 0)).Uint64()) }
	for i, id := range ids {
		c.flush(c.batchOf(id, nil, record.None, record.Record{Timestamp: c.clockMs.Load(), Value: []byte(secret(i))}))
		c.sendNoise(id, 50_000) // so that nothing is compressed, and a search can see it
	}
	c.advance(time.Minute)
	c.front.settle()
	c.advance(5 * time.Minute)
	c.front.settle()
	held := func() (held []bool) {
		for i := range ids {
			held = append(held, c.bucketHolds(secret(i)))
		}
		return held
	}
	same(t, []kinds{{state.Segment}, {state.Pack}}, []kinds{c.kinds(ids[0]), c.kinds(ids[1])})
	same(t, []bool{true, true, true, true}, held())

	c.do(&state.DeleteRecords{Partition: ids[0], Before: 1})
	c.do(&state.DeleteRecords{Partition: ids[1], Before: 1})
	c.do(&state.DeleteTopic{Topic: ids[2].Topic})
	c.advance(c.front.config.PurgeAfter)
	c.front.settle()
	same(t, []bool{false, false, false, true}, held())
	c.check()
}

func TestSmallSegmentsAreJoined(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	kept, weekly := c.createTopic("kept", 1, "retention.ms=-1")[0], c.createTopic("weekly", 1)[0]
	for i := range 40 {
		txn := c.begin("t")
		c.flush(c.batch(kept, txn, "a"), c.batch(weekly, nil, "a"))
		c.end(txn, i%2 == 0)
		c.advance(7 * time.Hour)
		c.front.settle()
	}
	if n := len(c.kinds(kept)); n > 2*segmentFanIn {
		t.Errorf("%d segments", n)
	}
	same(t, 0, len(c.s.Partition(kept).Aborted)) // the segments' own indexes have them
	same(t, 23, len(c.kinds(weekly)))            // joined ones would outlive retention
	c.check()
}

func (c *cluster) keys(id state.PartitionID) string {
	var keys []string
	for _, r := range c.consume(c.s, id, false) {
		keys = append(keys, fmt.Sprint(r.Key, "@", r.Offset))
	}
	return strings.Join(keys, " ")
}

func TestKeyCompaction(t *testing.T) {
	t.Parallel()
	after := func(c *cluster, id state.PartitionID, d time.Duration, want string) {
		c.t.Helper()
		c.advance(d)
		c.front.settle()
		same(c.t, want, c.keys(id))
	}
	topic := func(t *testing.T, configs ...string) (*cluster, state.PartitionID) {
		c := newCluster(t)
		return c, c.createTopic("t", 1, append(configs, "cleanup.policy=compact", "segment.ms=1")...)[0]
	}
	t.Run("tombstones and markers stay for delete.retention.ms", func(t *testing.T) {
		c, id := topic(t, "delete.retention.ms=3600000")
		c.send(id, "a", "b", "c")
		for _, commit := range []bool{true, false} {
			txn := c.begin("t")
			c.flush(c.batch(id, txn, "c"))
			c.end(txn, commit)
		}
		c.send(id, "a!")
		after(c, id, 5*time.Minute, "b@1 c@3 a@7")
		after(c, id, 59*time.Minute, "b@1 c@3 a@7")
		before := c.s.Partition(id).Bytes()
		after(c, id, time.Minute, "b@1 c@3")
		if freed := before - c.s.Partition(id).Bytes(); freed < state.MarkerBytes+record.HeaderSize {
			t.Errorf("only %d bytes went: the abort marker stayed", freed)
		}
		c.check()
	})
	t.Run("min.compaction.lag.ms", func(t *testing.T) {
		c, id := topic(t, "min.compaction.lag.ms=3600000")
		c.send(id, "a", "a")
		after(c, id, 59*time.Minute, "a@0 a@1")
		after(c, id, time.Minute, "a@1")
	})
	t.Run("the dirty ratio waits, but only until max.compaction.lag.ms", func(t *testing.T) {
		c, id := topic(t, "max.compaction.lag.ms=3600000")
		c.sendNoise(id, 5000)
		after(c, id, 5*time.Minute, "k@0")
		c.send(id, "k")
		after(c, id, 59*time.Minute, "k@0 k@1")
		after(c, id, 2*time.Minute, "k@1")
	})
	t.Run("more keys than fit take passes", func(t *testing.T) {
		c, id := topic(t)
		c.front.maxKeys = 2
		c.send(id, "a", "b", "c", "d", "e", "a", "b", "c")
		after(c, id, 5*time.Minute, "d@3 e@4 a@5 b@6 c@7")
		same(t, int64(4), c.front.Stats().KeyCompactions)
	})
	t.Run("a segment without repeats is not written again", func(t *testing.T) {
		c, id := topic(t)
		c.send(id, "a", "b")
		after(c, id, 5*time.Minute, "a@0 b@1")
		same(t, []int64{1, 0}, []int64{c.front.Stats().KeyCompactions, c.front.Stats().Rewrites})
	})
}

func TestCollectorLeavesWhatIsNotSurelyDead(t *testing.T) {
	t.Parallel()
	c := newClusterOn(t, directoryBucket(t))
	ctx, id := t.Context(), c.createTopic("t", 1)[0]
	slow, gone := c.join(), c.join()
	commit := slow.upload(c.batch(id, nil, "a"))
	gone.upload(c.batch(id, nil, "b"))
	name := func(kind segment.Kind, incarnation uint32, session uint64) string {
		return segment.ID{Kind: kind, Incarnation: incarnation, Session: session, Counter: 1}.Name()
	}
	spared := []string{
		name(segment.Intake, 1, slow.number), name(segment.Intake, 1, 1<<40), name(segment.Intake, 0, 1), name(segment.Pack, 2, 1),
		"intake/notes.txt", "topics/somebody/elses",
	}
	for _, name := range append(spared[1:], name(segment.Pack, 0, 1)) {
		must(t, c.bucket.Put(ctx, name, []byte("x")))
	}
	for _, name := range []string{name(segment.Pack, 1, slow.number), name(segment.Pack, 1, gone.number), "packs/foreign"} {
		_, err := c.bucket.StartUpload(ctx, name)
		must(t, err)
	}
	c.expel(gone)
	c.advance(2 * time.Hour)
	c.front.run(c.front.collect, c.front.collect)
	same(t, len(spared)+2, len(c.names("intake/", "packs/", "topics/"))) // the backup does not know yet
	c.front.settle()
	slices.Sort(spared)
	same(t, spared, c.names("intake/", "packs/", "topics/"))
	uploads, err := c.bucket.Uploads(ctx)
	if err != nil || len(uploads) != 2 || slices.ContainsFunc(uploads, func(u objectstore.Upload) bool { return u.Name == name(segment.Pack, 1, gone.number) }) {
		t.Fatalf("unfinished uploads: %v, %v", uploads, err)
	}
	commit()
	same(t, "a@0", c.keys(id))
}

func TestDamagedObjectIsWorkedAroundAndNamedByVerify(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	id := c.createTopic("t", 1)[0]
	c.fillIntake(id)
	c.fillIntake(id)
	name := c.names("intake/")[3]
	data, err := c.bucket.Get(t.Context(), name, 0, objectstore.ToEnd)
	must(t, err)
	data[20] ^= 1
	c.front.run(c.front.merge, c.front.merge)
	same(t, kinds{state.Pack, state.Intake, state.Pack}, c.kinds(id))

	result, err := Verify(t.Context(), c.Snapshot, c.bucket, func(Verification) {})
	if err != nil || len(result.Problems) != 1 || !strings.Contains(result.Problems[0].Error, name) || result.Records != 30 {
		t.Fatalf("%+v, %v", result, err)
	}
	same(t, []string{"t/0 6-7"}, result.Problems[0].Offsets)
	data[20] ^= 1
	c.check()
}
