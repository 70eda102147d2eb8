package compaction

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

func TestRecoveryReplaysWhatTheBackupLacks(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	id := c.createTopic("orders", 1)[0]
	producer := &transaction{producer: c.do(&state.NewProducer{}).Producer}
	early := c.batch(id, producer, "a")
	c.flush(early)
	c.front.run(c.front.backUp)

	// The producer moves to an agent whose clock is behind, and retries two batches there.
	second, third, other := c.batch(id, producer, "b"), c.batch(id, producer, "c"), c.join()
	c.advance(time.Minute)
	c.flush(second)
	c.advance(-30 * time.Second)
	other.upload(third)()
	other.upload(early, second)()
	fresh := c.createTopic("fresh", 2, "retention.ms=-1")[1]
	txn := c.begin("payments")
	c.flush(c.batch(fresh, txn, "x"))
	c.end(txn, true)

	report := c.recover()
	same(t, "a@0 b@1 c@2", c.keys(id))
	same(t, "x@0", c.keys(fresh))
	same(t, []seen(nil), c.consume(c.s, fresh, true))
	same(t, map[string]string{"retention.ms": "-1"}, c.s.TopicNamed("fresh").Configs)
	same(t, Report{
		ClusterID: "test", Incarnation: 2, BackupEntries: 4, BackupMs: report.BackupMs, Topics: 2, Partitions: 3,
		ReplayedObjects: 4, ReplayedRecords: 3, DuplicateBatches: 2, NewTopics: []string{"fresh"},
		Aborted: []AbortedRange{{"", txn.producer.ID, "fresh", 1, 0, 1}},
	}, report)
	same(t, int64(1), c.s.Partition(id).EndOfEpoch(0)) // a consumer past the backup learns that offsets may have moved

	// The idempotent producer goes on, and the transactional one is fenced.
	c.flush(third, c.batch(id, producer, "d"))
	same(t, "a@0 b@1 c@2 d@3", c.keys(id))
	same(t, state.ProducerFenced, c.front.appendOne(&state.InitTransactions{ID: "payments", Current: txn.producer}).Refusal)
	c.checkTidy(c.front)
}

func TestRecoveryKeepsBothTopicsOfOneName(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	old := c.createTopic("t", 1)[0]
	c.send(old, "old")
	c.advance(6 * time.Hour)
	c.front.settle()
	c.do(&state.DeleteTopic{Topic: old.Topic})
	recreated := c.createTopic("t", 1)[0]
	c.send(recreated, "new")

	report := c.recover()
	same(t, recreated.Topic, c.s.TopicNamed("t").Number)
	same(t, old.Topic, c.s.TopicNamed(report.Superseded[0]).Number)
	same(t, "old@0 new@0", c.keys(old)+" "+c.keys(recreated))
}

func TestRecoveryGoesOnPastADamagedObjectAndKeepsIt(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	id, producer := c.createTopic("t", 1)[0], &transaction{producer: c.do(&state.NewProducer{}).Producer}
	for _, key := range []string{"a", "b", "c"} {
		c.flush(c.batch(id, producer, key))
	}
	name := c.names("intake/")[1]
	must(t, c.bucket.Put(t.Context(), name, []byte("ruined")))
	if report := c.recover(); len(report.Damaged) != 1 || !strings.Contains(report.Damaged[0], name) {
		t.Fatalf("%+v", report)
	}
	same(t, "a@0 c@1", c.keys(id))
	for range 2 {
		c.advance(24 * time.Hour)
		c.front.settle()
	}
	same(t, []string{name}, c.names("intake/"))
}

func TestRecoveryCutShortRunsAgain(t *testing.T) {
	t.Parallel()
	for fatal := 1; fatal <= 3; fatal++ {
		c := newCluster(t)
		id := c.createTopic("t", 1)[0]
		c.send(id, "a")
		c.front.run(c.front.backUp)
		c.send(id, "b")
		puts := 0
		c.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
			if r.Operation == objectstore.OpPut {
				puts++
			}
			return objectstore.Fault{LandAndFail: puts == fatal}
		})
		if _, err := Recover(t.Context(), emptyEtcd{c}, c.home(), RecoverOptions{QuietPeriod: 1}); !errors.Is(err, objectstore.ErrInjected) {
			t.Fatalf("write %d: %v", fatal, err)
		}
		c.bucket.Inject(nil)
		same(t, uint32(3), c.recover().Incarnation)
		c.checkTidy(c.front)
		c.check()
	}
}

func TestRecoveryRefusesWhileAnAgentWrites(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	id := c.createTopic("t", 1)[0]
	lists := 0
	c.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
		if r.Name == segment.Intake.Prefix() {
			if lists++; lists == 2 {
				c.send(id, "a")
			}
		}
		return objectstore.Fault{}
	})
	if _, err := Recover(t.Context(), emptyEtcd{c}, c.home(), RecoverOptions{QuietPeriod: 1}); !errors.Is(err, ErrStillRunning) {
		t.Fatal(err)
	}
	same(t, []string(nil), c.names(backupPrefix))
}

func TestOldAgentIsFencedByRecovery(t *testing.T) {
	t.Parallel()
	old := newCluster(t)
	id := old.createTopic("t", 1)[0]
	old.send(id, "a")
	old.front.run(old.front.backUp)
	recovered := newClusterOn(t, old.bucket)
	recovered.recover()

	old.do(&state.DeleteTopic{Topic: id.Topic})
	for range 3 {
		_ = old.front.backUp(t.Context())
		old.front.run(old.front.collect)
	}
	if !errors.Is(old.front.halted, metadata.ErrOtherCluster) {
		t.Errorf("halted by %v", old.front.halted)
	}
	same(t, "a@0", recovered.keys(id))
}

func TestEtcdRestoredFromAnOldSnapshotIsRefused(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	id := c.createTopic("t", 1)[0]
	snapshot, err := c.Snapshot(t.Context())
	must(t, err)
	c.send(id, "a")
	c.front.run(c.front.backUp)
	c.s = snapshot
	if _, err := checkedTip(t.Context(), c.front, c.bucket); !errors.Is(err, metadata.ErrEtcdBehind) || !strings.Contains(err.Error(), "millrace recover") {
		t.Fatal(err)
	}
}

func TestStalledBackupIsNotFooledByATrimmedName(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	id, stalled := c.createTopic("t", 1)[0], c.join()
	stalled.run(stalled.backUp)
	for range maxChainObjects + 5 {
		c.do(&state.NewProducer{})
		c.front.run(c.front.backUp)
	}
	same(t, 5, len(c.names(backupPrefix)))
	c.send(id, "a")
	before := stalled.backedUp.Load()
	stalled.run(stalled.backUp)
	same(t, before, stalled.backedUp.Load())
	stalled.run(stalled.backUp)
	s, err := LoadBackup(t.Context(), c.bucket)
	must(t, err)
	same(t, c.s.Checkpoint(), s.Checkpoint())
	same(t, 6, len(c.names(backupPrefix)))
}

func TestExportEndsAtTheLastStableOffset(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	id := c.createTopic("t", 1)[0]
	for i := range 4 {
		txn := c.begin("t")
		c.flush(c.batch(id, txn, "a", "b"))
		c.end(txn, i%2 == 0)
		if i == 1 {
			c.advance(6 * time.Hour)
			c.front.settle()
		}
	}
	c.fillIntake(id)
	c.flush(c.batch(id, c.begin("open"), "c"))
	c.do(&state.DeleteRecords{Partition: id, Before: 3})
	// A merge takes the intake objects away while the export reads the segment.
	c.bucket.Inject(func(r objectstore.Request) objectstore.Fault {
		c.bucket.Inject(nil)
		c.front.settle()
		return objectstore.Fault{}
	})

	dir := t.TempDir()
	exported, err := Export(t.Context(), c.Snapshot, c.bucket, "t", 0, dir)
	must(t, err)
	same(t, Exported{Start: 3, End: 28, Records: 22, Segments: 1}, exported)
	log, err := os.ReadFile(filepath.Join(dir, "00000000000000000003.log"))
	must(t, err)
	index, err := os.ReadFile(filepath.Join(dir, "00000000000000000003.txnindex"))
	must(t, err)
	aborted, err := segment.ParseTxnIndex(index)
	must(t, err)
	same(t, c.expected(id, true), c.parse(log, 0, aborted, true))
	if _, err := Export(t.Context(), c.Snapshot, c.bucket, "t", 0, dir); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Fatal(err)
	}
}

func TestExportLeavesOutTheDeletedPartOfABatch(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	id, dir := c.createTopic("t", 1)[0], t.TempDir()
	c.send(id, "a", "b", "c")
	c.do(&state.DeleteRecords{Partition: id, Before: 2})
	exported, err := Export(t.Context(), c.Snapshot, c.bucket, "t", 0, dir)
	must(t, err)
	same(t, Exported{Start: 2, End: 3, Records: 1, Segments: 1}, exported)
	log, err := os.ReadFile(filepath.Join(dir, "00000000000000000000.log"))
	must(t, err)
	same(t, c.expected(id, false), c.parse(log, 0, nil, false))
}
