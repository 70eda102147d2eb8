package compaction_test

import (
	"testing"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func inGrace(t *testing.T) *sim.Cluster {
	t.Parallel()
	c := sim.NewCluster(t)
	c.Finalize()
	c.InGrace, c.ChecksFrozen = true, true
	return c
}

func deleteTopic(c *sim.Cluster, id state.PartitionID) (restore *state.RestoreTopic) {
	t := c.State.Topics[id.Topic]
	c.Apply(&state.DeleteTopic{Topic: id.Topic})
	return &state.RestoreTopic{ID: t.ID, Name: t.Name}
}

func TestWhatIsHeldStillMergesAndNoOtherGarbageIsKept(t *testing.T) {
	c := inGrace(t)
	gone, cut := c.CreateTopic("gone", 1)[0], c.CreateTopic("cut", 1)[0]
	c.FillIntake(gone, cut)
	c.Apply(&state.DeleteRecords{Partition: cut, Before: 4})
	restore := deleteTopic(c, gone)
	c.Front.Settle()
	rig.Same(t, []int{0, 0, 1}, []int{c.State.UnmergedExtents(), len(c.Names("intake/")), len(c.Names("packs/"))})
	rig.Same(t, kinds{state.Pack, state.Pack}, c.Kinds(cut)) // so the size that retention goes by is of what consumers get
	c.Apply(restore)
	c.CheckTrimmed()

	deleteTopic(c, gone)
	c.InGrace = false
	c.CheckTidy(c.Front)
	rig.Same(t, []int64{4, 0}, []int64{c.State.Partition(cut).Floor(), int64(len(c.State.Deleted))})
	rig.Same(t, state.NotRestorable, restore.Check(c.State))
}

func TestTheSearchForOrphansSparesWhatADeletedTopicsPagesList(t *testing.T) {
	c, id := sim.Paged(t, 12)
	c.InGrace = true
	restore := deleteTopic(c, id)
	c.Expel(c.Front)
	c.Front = c.Join()
	for range 3 {
		c.Advance(2 * time.Hour)
		c.Front.Settle()
	}
	c.Apply(restore)
	c.Check()
}

func TestAShortRetentionIsNotSealedTogetherWithWhatIsKept(t *testing.T) {
	c := inGrace(t)
	id := c.CreateTopic("t", 1, "segment.bytes=1048576", "retention.bytes=300000")[0]
	for range 30 {
		c.SendNoise(id, 100_000)
		if c.Front.Settle(); c.State.Partition(id).Bytes() > 450_000 {
			t.Fatalf("%d bytes are kept, in %v", c.State.Partition(id).Bytes(), c.Kinds(id))
		}
	}
	rig.Same(t, kinds{state.Segment, state.Segment, state.Intake}, c.Kinds(id)[:3])
	c.CheckTrimmed()
}

func TestTheGraceEndsEarlyWhenSpaceIsShort(t *testing.T) {
	c, short := inGrace(t), false
	a := c.Join(func(config *compaction.Config) { config.ShortOfSpace = func() bool { return short } })
	gone, cut := c.CreateTopic("gone", 1)[0], c.CreateTopic("cut", 1)[0]
	c.FillIntake(gone, cut)
	c.Apply(&state.DeleteRecords{Partition: cut, Before: -1})
	deleteTopic(c, gone)
	a.Settle()
	rig.Same(t, []int{1, 0}, []int{len(c.State.Deleted), int(c.State.UndoCutShort.Place)})
	short = true
	a.Settle()
	rig.Same(t, []int{0, 0}, []int{len(c.State.Deleted), len(c.Names("intake/", "packs/"))})
	rig.Same(t, c.NowMs(), c.State.UndoCutShort.TimeMs)
}

func TestADeletedTopicCanBeRestoredAfterARecovery(t *testing.T) {
	c := inGrace(t)
	id, open := c.CreateTopic("t", 1)[0], c.Begin("app")
	c.Send(id, "kept")
	c.Flush(c.Batch(id, open, "withdrawn"))
	restore := deleteTopic(c, id)
	c.Front.Take(c.Front.Backup.Write)
	c.Recover()
	c.Apply(restore)
	p := c.State.Partition(id)
	rig.Same(t, []int64{3, 3, 3}, []int64{p.Stable(), p.End, p.EndOfEpoch(0)})
	c.Send(id, "later")
	rig.Same(t, int32(1), state.EpochAt(c.State.Partition(id).Epochs, 3))
	c.Check()
}

func TestRecoveryFindsATopicThatWasRestoredAfterTheLastBackup(t *testing.T) {
	c := inGrace(t)
	id := c.CreateTopic("t", 1)[0]
	c.Send(id, "before")
	restore := deleteTopic(c, id)
	c.Front.Take(c.Front.Backup.Write)
	c.Apply(restore)
	for range 250 { // more entries than the flush carries
		c.Apply(&state.NewProducer{})
	}
	c.Send(id, "after")
	c.Recover()
	records := c.Consume(c.State, id, true)
	rig.Same(t, []string{"before", "after"}, []string{records[0].Key, records[len(records)-1].Key})
	rig.Same(t, 0, len(c.State.Deleted))
}
