package backup_test

import (
	"testing"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

// quickCluster has a quick topic of one partition, which the bucket knows to be so.
func quickCluster(t *testing.T) (*sim.Cluster, state.PartitionID) {
	t.Parallel()
	c := sim.NewCluster(t)
	c.Finalize()
	id := c.CreateTopic("t", 1)[0]
	c.Apply(&state.AllowQuick{Topics: []uint32{id.Topic}, Seen: c.State.Count})
	rig.Same(t, false, c.Front.FlushQuickly(c.Batch(id, nil, "too soon")))
	c.Front.Take(c.Front.Backup.Write)
	rig.Same(t, true, c.Front.FlushQuickly(c.Batch(id, nil, "a")))
	return c, id
}

func TestAChangedTopicIsNotQuickUntilAnAgentHasSeenTheChange(t *testing.T) {
	c, id := quickCluster(t)
	for _, change := range []state.Command{&state.AlterConfigs{Topic: id.Topic}, &state.AlterConfigs{}, &state.GrowTopic{Topic: id.Topic, Partitions: 2}} {
		late := &state.AllowQuick{Topics: []uint32{id.Topic}, Seen: c.State.Count}
		c.Apply(change)
		rig.Same(t, state.Outdated, c.Front.AppendOne(late).Refusal)
		c.Front.Take(c.Front.Backup.Write)
		rig.Same(t, false, c.Front.FlushQuickly(c.Batch(id, nil, "b")))
		txn := c.Begin("app")
		c.Flush(c.Batch(id, txn, "c"))
		rig.Same(t, false, sim.Ask(c, &state.EndTransaction{ID: txn.ID, Producer: txn.Producer, Commit: true, BumpsEpoch: true}).Quick)

		c.Apply(&state.AllowQuick{Topics: late.Topics, Seen: c.State.Count})
		c.Front.Take(c.Front.Backup.Write)
		rig.Same(t, true, c.Front.FlushQuickly(c.Batch(id, nil, "d")))
	}
}

func TestTheBackupGoesUpToASpoolThatCannotBeClosed(t *testing.T) {
	c, id := quickCluster(t)
	c.Front.Take(c.Front.Backup.Write)
	c.Apply(&state.NewProducer{})
	before := c.State.Count
	c.Front.FlushQuickly(c.Batch(id, nil, "b"))
	c.Front.OnWrite = func() objectstore.Fault {
		c.Front.OnWrite = func() objectstore.Fault { return objectstore.Fault{} }
		return objectstore.Fault{Fail: true}
	}
	c.Front.Take(c.Front.Backup.Write)
	s, err := backup.Load(t.Context(), c.Bucket)
	rig.Must(t, err)
	rig.Same(t, before, s.Count)
	c.CheckOffsetsOutlastEtcd()
}

func TestAnEtcdFromBeforeASpoolWasStoredIsRefused(t *testing.T) {
	c, id := quickCluster(t)
	image := fork(c)
	rig.Must(t, backup.CheckNoLaterSpool(t.Context(), image.Front, c.Bucket))
	c.Front.FlushQuickly(c.Batch(id, nil, "b"))
	c.Front.Take(c.Front.Backup.Write)
	rig.Must(t, backup.CheckNoLaterSpool(t.Context(), c.Front, c.Bucket))
	if backup.CheckNoLaterSpool(t.Context(), image.Front, c.Bucket) == nil {
		t.Fatal("it would give the offset of b to another record")
	}
}

func TestAfterARecoveryOnlyAProducersOldestBatchMaySkipSequences(t *testing.T) {
	c, id := quickCluster(t)
	known, unknown := &sim.Transaction{Producer: sim.Ask(c, &state.NewProducer{})}, &sim.Transaction{Producer: sim.Ask(c, &state.NewProducer{})}
	c.Flush(c.Batch(id, known, "b"))
	c.Front.Take(c.Front.Backup.Write)
	c.Front.FlushQuickly(c.Batch(id, known, "lost"), c.Batch(id, unknown, "lost"))
	c.Recover()
	for _, producer := range []*sim.Transaction{known, unknown} {
		end, first, second := c.State.Partition(id).End, c.Batch(id, producer, "first"), c.Batch(id, producer, "second")
		for _, overtaken := range []sim.Sent{second, first, second} {
			c.Flush(overtaken)
			rig.Same(t, end, c.State.Partition(id).End)
		}
		c.Flush(first, second)
		rig.Same(t, end+2, c.State.Partition(id).End)
	}
}
