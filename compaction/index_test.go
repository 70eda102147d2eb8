package compaction_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func segmentsIn(c *sim.Cluster) int {
	return len(slices.DeleteFunc(c.Names("topics/"), func(name string) bool { return !strings.HasSuffix(name, ".log.zst") }))
}

func TestOldSegmentsLeaveTheState(t *testing.T) {
	t.Parallel()
	c, id := sim.Paged(t, 100)
	if n := len(c.Kinds(id)); n > 12 || len(c.State.Objects) != n {
		t.Fatalf("%v, in %d objects", c.Kinds(id), len(c.State.Objects))
	}
	rig.Same(t, uint8(3), c.State.Objects[c.State.Partition(id).Extents[2].Object].Level)
	c.CheckTidy(c.Front) // whose search for orphans must spare them
	c.Check()
	c.CheckRecoverable()
	rig.Same(t, 100, segmentsIn(c))
	opened := c.Opened()
	rig.Same(t, []int64{opened.Partition(id).Bytes(), 100}, []int64{c.State.Partition(id).Bytes(), c.State.ObjectCount() - int64(len(slices.DeleteFunc(c.Kinds(id), func(k state.ObjectKind) bool { return k != state.Index })))})
}

func TestWrappedSegmentsAreDeletedWithoutASearch(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		drop func(*sim.Cluster, state.PartitionID) state.Command
		left int
	}{
		"the topic": {func(_ *sim.Cluster, id state.PartitionID) state.Command { return &state.DeleteTopic{Topic: id.Topic} }, 0},
		"records": {func(c *sim.Cluster, id state.PartitionID) state.Command {
			return &state.DeleteRecords{Partition: id, Before: c.Opened().Partition(id).Extents[23].Base}
		}, 17},
		"retention.bytes": {func(c *sim.Cluster, id state.PartitionID) state.Command {
			return &state.AlterConfigs{Topic: id.Topic, Changes: []state.ConfigChange{{Name: "retention.bytes", Value: fmt.Sprint(c.State.Partition(id).Bytes()/4 - 1000)}}}
		}, 10},
		"retention.ms": {func(_ *sim.Cluster, id state.PartitionID) state.Command {
			return &state.AlterConfigs{Topic: id.Topic, Changes: []state.ConfigChange{{Name: "retention.ms", Value: fmt.Sprint(7*sim.PagedInterval.Milliseconds() + 1000)}}}
		}, 7},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, id := sim.Paged(t, 40)
			c.Apply(test.drop(c, id))
			c.Front.Settle()
			rig.Same(t, test.left, segmentsIn(c))
			c.Check()
			c.CheckTidy(c.Front)
			if test.left == 0 {
				rig.Same(t, []int64{0, 0}, []int64{c.State.StoredBytes(), c.State.ObjectCount()})
			}
		})
	}
}

func TestKeysAreCompactedAcrossIndexPages(t *testing.T) {
	t.Parallel()
	c, id := sim.Paged(t, 30)
	c.Apply(&state.AlterConfigs{Topic: id.Topic, Changes: []state.ConfigChange{{Name: "cleanup.policy", Value: "compact"}}})
	c.Front.Settle()
	rig.Same(t, 1, len(c.Consume(c.State, id, true)))
	c.CheckTidy(c.Front)
	c.Check()
}

// sealFull seals a segment of one record, and takes no other step.
func sealFull(c *sim.Cluster, id state.PartitionID, key string, timestamp int64) {
	c.Flush(c.BatchOf(id, nil, record.None, record.Record{Timestamp: timestamp, Key: []byte(key), Value: make([]byte, 1<<20)}))
	c.Front.Take(c.Front.Seal)
}

func TestRecordsWithoutTimestampsDoNotExpireWithTheirPage(t *testing.T) {
	t.Parallel()
	c, id := sim.Paged(t, 3)
	c.Advance(10 * day)
	young := c.State.Partition(id).End
	for range 4 {
		sealFull(c, id, "k", record.NoTimestamp)
	}
	c.Front.Settle()
	rig.Same(t, state.Index, c.Kinds(id)[2])
	c.Advance(time.Hour)
	c.Apply(&state.AlterConfigs{Topic: id.Topic, Changes: []state.ConfigChange{{Name: "retention.ms", Value: fmt.Sprint(day.Milliseconds())}}})
	c.Front.Settle()
	rig.Same(t, young, c.State.Partition(id).Start)
}

func TestSegmentsAreNotWrappedUnderAPassOfKeyCompaction(t *testing.T) {
	t.Parallel()
	c, _ := sim.Paged(t, 0)
	id := c.CreateTopic("keyed", 1, "segment.bytes=1048576", "cleanup.policy=compact")[0]
	for i := range 6 {
		sealFull(c, id, fmt.Sprint(i), c.NowMs())
	}
	c.Front.Take(c.Front.RewriteSegments)
	for range 7 { // just over the dirty ratio, which the pass itself soon lowers
		sealFull(c, id, "k", c.NowMs())
	}
	passing := true
	var index func()
	index = func() {
		if passing {
			c.Front.Take(c.Front.Index)
			c.Front.DuringNextWrite(index)
		}
	}
	c.Front.DuringNextWrite(index)
	c.Front.Take(c.Front.RewriteSegments)
	passing = false
	c.Front.Settle()
	rig.Same(t, 7, len(c.Consume(c.State, id, true)))
	rig.Same(t, true, slices.Contains(c.Kinds(id), state.Index))
}

// strayCopy stores a copy of a wrapped segment that no command brought in, as a seal that lost a race does.
func strayCopy(c *sim.Cluster, id state.PartitionID) string {
	loser, r := c.Join(), c.Opened().Partition(id).Extents[5]
	object, _, _ := loser.NewObject(c.T.Context(), state.Segment)
	name := extent.FileNames(object, c.Opened().Objects[r.Object].Path)[0]
	rig.Must(c.T, c.Bucket.Put(c.T.Context(), name, []byte("stray")))
	c.Expel(loser)
	c.Advance(2 * time.Hour)
	return name
}

func TestTheSearchForOrphansAsksTheIndex(t *testing.T) {
	t.Parallel()
	t.Run("and deletes nothing while that cannot be read", func(t *testing.T) {
		c, id := sim.Paged(t, 12)
		stray := strayCopy(c, id)
		var restores []func()
		for _, name := range c.Names("indexes/") {
			restores = append(restores, c.Spoil(name, func(page []byte) []byte { return page[1:] }))
		}
		c.Front.Settle()
		rig.Same(t, 13, segmentsIn(c))
		if c.Front.Stats().DamagedObjects == 0 {
			t.Error("nobody was told")
		}
		for _, restore := range restores {
			restore()
		}
		c.CheckTidy(c.Front)
		rig.Same(t, false, slices.Contains(c.Names("topics/"), stray))
		rig.Same(t, 0, len(c.State.Damaged))
		c.Check()
	})
	t.Run("whose answer counts only while it is current", func(t *testing.T) {
		c, id := sim.Paged(t, 5)
		page := func() (state.ObjectID, bool) {
			_, e, found := c.State.Page(c.Opened().Objects[c.Ref(id, c.Opened().Partition(id).Extents[3].Base).Object].Path)
			return e.Object, found
		}
		fourth := c.State.Partition(id).Extents[3].Object
		orphans := state.CondemnOrphans{Orphans: []state.Orphan{{ID: fourth, Path: c.State.Objects[fourth].Path}}}
		c.AddSegments(id, 2)
		stale, wrapped := page()
		rig.Same(t, true, wrapped && c.State.IsOrphan(fourth))
		c.Apply(&orphans)
		c.Apply(&state.DeleteRecords{Partition: id, Before: c.State.Partition(id).Extents[2].Base})
		c.AddSegments(id, 1)
		c.Apply(&state.CondemnUnlisted{Page: stale, CondemnOrphans: orphans})
		c.AddSegments(id, 8)
		c.Apply(&state.CondemnUnlisted{Page: stale, CondemnOrphans: state.CondemnOrphans{Orphans: []state.Orphan{orphanOf(c, id, 4)}}})
		rig.Same(t, 0, len(c.State.Garbage))
		c.Check()
	})
}

func orphanOf(c *sim.Cluster, id state.PartitionID, nth int) state.Orphan {
	opened := c.Opened()
	object := opened.Partition(id).Extents[nth].Object
	if !c.State.IsOrphan(object) {
		c.T.Fatalf("segment %d is not wrapped", nth)
	}
	return state.Orphan{ID: object, Path: opened.Objects[object].Path}
}

func TestRivalAgentsWrapAndUnwrap(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds / 2) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			s := &simulation{Cluster: sim.NewCluster(t), random: rand.New(rand.NewPCG(seed, 1)), dealt: seed%2 == 1}
			s.Finalize()
			// The lag keeps segments from being joined, and the ratio makes key compaction rare.
			s.partitions = append(s.CreateTopic("sized", 1, "segment.ms=1", "retention.ms=-1", "retention.bytes=12000"),
				s.CreateTopic("keyed", 1, "segment.ms=1", "cleanup.policy=compact", "min.compaction.lag.ms=1", "min.cleanable.dirty.ratio=0.3")...)
			s.ChecksFrozen = true
			for range 3 {
				s.hire()
			}
			pages := map[string]bool{}
			for round := 0; round < 60 || len(pages) < 3 && round < 200; round++ {
				for s.acts = maxActs - 30; s.acts < maxActs; {
					s.act()
				}
				s.Flush(s.Batch(s.partitions[1], nil, fmt.Sprint("only-", round)))
				s.Advance(5 * time.Minute)
				s.Front.Take(s.Front.Seal)
				if s.Check(); round%5 == 0 {
					s.CheckRecoverable()
				}
				for _, name := range s.Names("indexes/") {
					pages[name] = true
				}
			}
			if len(pages) < 3 {
				t.Errorf("only %d index pages were written", len(pages))
			}
			s.end()
		})
	}
}

func TestALargeTopicIsDeletedInSteps(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	c.Finalize()
	ids, other := c.CreateTopic("t", 20_000), c.CreateTopic("other", 1)[0]
	c.Flush(c.Batch(ids[0], nil, "a"), c.Batch(ids[len(ids)-1], nil, "b"))
	c.Flush(c.Batch(ids[1], nil, "a"), c.Batch(other, nil, "b"))
	c.ChecksFrozen = true
	c.Apply(&state.DeleteTopic{Topic: ids[0].Topic})
	c.Apply(&state.ForgetTopic{EndOfGrace: state.EndOfGrace{Through: c.State.Count}, Topic: ids[0].Topic})
	rig.Same(t, []int{1, 3}, []int{c.State.PartitionCount(), c.State.UnmergedExtents()})
	again := c.CreateTopic("t", 1)[0]
	c.Send(again, "c")
	c.Front.Take(c.Front.Backup.Write)
	c.Recover()
	c.CheckTidy(c.Front)
	rig.Same(t, false, c.State.Reaping())
	c.Check()
}

func TestIdlePartitionsAreNotVisited(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	ids := c.CreateTopic("t", 300, "retention.ms=36000000")
	c.FillIntake(ids...)
	c.Front.Settle()
	rig.Same(t, 0, compaction.Visits(c.Front.Worker))
	c.Send(ids[7], "a")
	rig.Same(t, 1, compaction.Visits(c.Front.Worker))
	c.Advance(10 * time.Hour)
	rig.Same(t, 300, compaction.Visits(c.Front.Worker))
}

func TestEachAgentMergesItsOwnRangeOfPacks(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	c.Finalize()
	ids, other := c.CreateTopic("t", 4), c.Join()
	sim.Deal(c.Front, other)
	for range compaction.PackFanIn {
		c.FillIntake(ids...)
		c.Front.Take(other.Merge, c.Front.Merge)
	}
	gets := c.Bucket.Count(objectstore.OpGet)
	c.Front.Take(other.Merge, c.Front.Merge)
	packOf := func(i int) state.ObjectID {
		rig.Same(t, kinds{state.Pack}, c.Kinds(ids[i]))
		return c.State.Partition(ids[i]).Extents[0].Object
	}
	rig.Same(t, []bool{true, true, false}, []bool{packOf(0) == packOf(2), packOf(1) == packOf(3), packOf(0) == packOf(1)})
	if gets = c.Bucket.Count(objectstore.OpGet) - gets; gets > compaction.PackFanIn {
		t.Errorf("%d GETs", gets)
	}
	c.Check()
}
