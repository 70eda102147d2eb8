package backup_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func TestRecoveryReplaysWhatTheBackupLacks(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id := c.CreateTopic("orders", 1)[0]
	producer := &sim.Transaction{Producer: sim.Ask(c, &state.NewProducer{})}
	early := c.Batch(id, producer, "a")
	c.Flush(early)
	c.Front.Take(c.Front.Backup.Write)

	// The producer moves to an agent whose clock is behind, and retries two batches there.
	second, third, other := c.Batch(id, producer, "b"), c.Batch(id, producer, "c"), c.Join()
	c.Advance(time.Minute)
	c.Flush(second)
	c.Advance(-30 * time.Second)
	other.Upload(third)()
	other.Upload(early, second)()
	fresh := c.CreateTopic("fresh", 2, "retention.ms=-1")[1]
	txn := c.Begin("payments")
	c.Flush(c.Batch(fresh, txn, "x"))
	c.End(txn, true)

	report := c.Recover()
	rig.Same(t, "a@0 b@1 c@2", c.Keys(id))
	rig.Same(t, "x@2", c.Keys(fresh)) // its marker may have come before it, or after
	rig.Same(t, []sim.Seen(nil), c.Consume(c.State, fresh, true))
	rig.Same(t, map[string]string{"retention.ms": "-1"}, c.State.TopicNamed("fresh").Configs)
	rig.Same(t, backup.Report{
		ClusterID: "test", Incarnation: 2, BackupEntries: 4, BackupMs: report.BackupMs, Topics: 2, Partitions: 3,
		JournalEntries: 4, JournalMs: report.BackupMs, Format: format.V2, RaisedFormat: true,
		Gaps:            []backup.Gap{{Topic: "fresh", Partition: 1, NextOffset: 2, MovedRecords: 1}},
		LeftOut:         []backup.LeftOut{{Object: c.Names("intake/")[1], Reason: report.LeftOut[0].Reason}},
		ReplayedObjects: 4, ReplayedRecords: 3, DuplicateBatches: 2, NewTopics: []string{"fresh"},
		Aborted: []backup.AbortedRange{{ProducerID: txn.Producer.ID, Topic: "fresh", Partition: 1, FirstOffset: 2, MarkerOffset: 3}},
	}, report)
	rig.Same(t, int64(3), c.State.Partition(id).EndOfEpoch(0)) // so no consumer is told that the log was cut

	// The idempotent producer goes on, and the transactional one is fenced.
	c.Flush(third, c.Batch(id, producer, "d"))
	rig.Same(t, "a@0 b@1 c@2 d@3", c.Keys(id))
	rig.Same(t, state.ProducerFenced, c.Front.AppendOne(&state.InitTransactions{ID: "payments", Current: txn.Producer}).Refusal)
	c.CheckTidy(c.Front)
}

func TestFlushesCarryTheJournalToRecovery(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	c.Front.Take(c.Front.Backup.Write)
	c.Finalize()
	ids, other := c.CreateTopic("t", 2), c.Join()
	gone := c.CreateTopic("gone", 1)[0]
	for _, key := range []string{"a", "b"} {
		txn := c.Begin("payments")
		other.Upload(c.Batch(ids[0], txn, key))()
		c.Send(ids[0], "plain")
		c.End(txn, true)
	}
	late := c.Batch(gone, nil, "late")
	c.Apply(&state.CommitOffsets{Group: "g", Claim: state.Claim{Generation: -1}, Offsets: map[state.PartitionID]state.GroupOffset{ids[0]: {Offset: 4}}})
	other.Upload(late) // and never commits it
	c.Apply(&state.DeleteTopic{Topic: gone.Topic})
	c.Send(ids[0], "last")

	report := c.Recover()
	rig.Same(t, "a@0 plain@1 b@3 plain@4 last@6", c.Keys(ids[0]))
	c.Check()
	rig.Same(t, int64(4), c.State.Groups["g"].Offsets[ids[0]].Offset)
	if c.State.TopicNamed("gone") != nil || len(report.Gaps)+len(report.Aborted) > 0 || len(report.LeftOut) != 1 || report.RaisedFormat {
		t.Fatalf("%+v", report)
	}
}

func TestAPartitionThatATransactionOnlyAddedGetsItsMarker(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	c.Finalize()
	id, txn := c.CreateTopic("t", 1)[0], c.Begin("payments")
	c.Apply(&state.AddToTransaction{ID: txn.ID, Producer: txn.Producer, Partitions: []state.PartitionID{id}})
	rig.Same(t, true, c.State.LeavesNoTrace(txn.ID))
	c.Front.Take(c.Front.Backup.Write)
	c.End(txn, true)
	c.CheckOffsetsOutlastEtcd()
}

func TestRecoveryKeepsBothTopicsOfOneName(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	old := c.CreateTopic("t", 1)[0]
	c.Send(old, "old")
	c.Advance(6 * time.Hour)
	c.Front.Settle()
	c.Apply(&state.DeleteTopic{Topic: old.Topic})
	recreated := c.CreateTopic("t", 1)[0]
	c.Send(recreated, "new")

	report := c.Recover()
	rig.Same(t, recreated.Topic, c.State.TopicNamed("t").Number)
	rig.Same(t, old.Topic, c.State.TopicNamed(report.Superseded[0]).Number)
	rig.Same(t, "old@0 new@0", c.Keys(old)+" "+c.Keys(recreated))
}

func TestRecoveryGoesOnPastADamagedObjectAndKeepsIt(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id, producer := c.CreateTopic("t", 1)[0], &sim.Transaction{Producer: sim.Ask(c, &state.NewProducer{})}
	for _, key := range []string{"a", "b", "c"} {
		c.Flush(c.Batch(id, producer, key))
	}
	name := c.Names("intake/")[1]
	rig.Must(t, c.Bucket.Put(t.Context(), name, []byte("ruined")))
	if report := c.Recover(); len(report.Damaged) != 1 || !strings.Contains(report.Damaged[0], name) {
		t.Fatalf("%+v", report)
	}
	rig.Same(t, "a@33554434 c@33554435", c.Keys(id)) // past all that the ruin can have held
	for range 2 {
		c.Advance(24 * time.Hour)
		c.Front.Settle()
	}
	rig.Same(t, []string{name}, c.Names("intake/"))
}

func TestRecoveryCutShortRunsAgain(t *testing.T) {
	t.Parallel()
	for fatal := 1; fatal <= 3; fatal++ {
		c := sim.NewCluster(t)
		id := c.CreateTopic("t", 1)[0]
		c.Send(id, "a")
		c.Front.Take(c.Front.Backup.Write)
		c.Send(id, "b")
		puts := 0
		c.Bucket.Inject(func(r objectstore.Request) objectstore.Fault {
			if r.Operation == objectstore.OpPut {
				puts++
			}
			return objectstore.Fault{LandAndFail: puts == fatal}
		})
		if _, err := c.TryRecover(); !errors.Is(err, objectstore.ErrInjected) {
			t.Fatalf("write %d: %v", fatal, err)
		}
		c.Bucket.Inject(nil)
		rig.Same(t, uint32(3), c.Recover().Incarnation)
		c.CheckTidy(c.Front)
		c.Check()
	}
}

func TestRecoveryRefusesWhileAnAgentWrites(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id := c.CreateTopic("t", 1)[0]
	lists := 0
	c.Bucket.Inject(func(r objectstore.Request) objectstore.Fault {
		if r.Name == segment.Intake.Prefix() {
			if lists++; lists == 2 {
				c.Send(id, "a")
			}
		}
		return objectstore.Fault{}
	})
	if _, err := c.TryRecover(); !errors.Is(err, backup.ErrStillRunning) {
		t.Fatal(err)
	}
	rig.Same(t, []string(nil), c.Names(backup.Prefix))
}

func TestOldAgentIsFencedByRecovery(t *testing.T) {
	t.Parallel()
	old := sim.NewCluster(t)
	id := old.CreateTopic("t", 1)[0]
	old.Send(id, "a")
	old.Front.Take(old.Front.Backup.Write)
	recovered := sim.NewClusterOn(t, old.Bucket)
	recovered.Recover()

	old.Apply(&state.DeleteTopic{Topic: id.Topic})
	for range 3 {
		_ = old.Front.Backup.Write(t.Context())
		old.Front.Take(old.Front.Collect)
	}
	if !errors.Is(old.Front.Halted, metadata.ErrOtherCluster) {
		t.Errorf("halted by %v", old.Front.Halted)
	}
	rig.Same(t, "a@0", recovered.Keys(id))
}

func TestRecoveryRefusesABackupWithAHole(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	for _, name := range []string{"a", "b", "c"} {
		c.CreateTopic(name, 1)
		c.Front.Take(c.Front.Backup.Write)
	}
	rig.Must(t, c.Bucket.Delete(t.Context(), backup.Name(2)))
	puts := c.Bucket.Count(objectstore.OpPut)
	if _, err := c.TryRecover(); !errors.Is(err, objectstore.ErrNotFound) {
		t.Fatal(err)
	}
	rig.Same(t, puts, c.Bucket.Count(objectstore.OpPut))
}

func TestABatchThatOvertookAnotherIsLeftToItsProducer(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	c.Finalize()
	id, producer := c.CreateTopic("t", 1)[0], &sim.Transaction{Producer: sim.Ask(c, &state.NewProducer{})}
	c.Flush(c.Batch(id, producer, "a"))
	c.Front.Take(c.Front.Backup.Write)
	c.Flush(c.Batch(id, producer, "b"))
	heldUp, overtaker := c.Batch(id, producer, "c"), c.Batch(id, producer, "d")
	c.Join().Upload(overtaker)
	c.Recover()
	c.Flush(heldUp, overtaker)
	var keys []string
	for _, r := range c.Consume(c.State, id, false) {
		keys = append(keys, r.Key)
	}
	rig.Same(t, []string{"a", "b", "c", "d"}, keys)
}
