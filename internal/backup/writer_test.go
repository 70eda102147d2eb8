package backup_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func TestAdministrationIsBackedUpAtOnceAndRecordsAtTheInterval(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	backups := func(want int) {
		t.Helper()
		c.Front.Take(c.Front.Backup.WriteIfDue)
		rig.Same(t, want, len(c.Names(backup.Prefix)))
	}
	backups(1)
	id := c.CreateTopic("t", 1)[0]
	backups(2)
	c.Send(id, "a")
	backups(2)
	c.Advance(c.Front.Config.BackupInterval)
	backups(3)
	c.Advance(c.Front.Config.BackupInterval)
	backups(3)
}

func TestBackupAgeGrowsWhileTheBucketIsDown(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	c.Front.Take(c.Front.Backup.Write)
	c.CreateTopic("t", 1)
	c.Bucket.SetDown(true)
	c.Advance(c.Front.Config.OrphanAge)
	if err := c.Front.Backup.Write(t.Context()); err == nil || c.Front.Stats().BackupAge != c.Front.Config.OrphanAge {
		t.Fatalf("%v, %+v", err, c.Front.Stats())
	}
	c.Bucket.SetDown(false)
	c.Front.Take(c.Front.Backup.Write)
	rig.Same(t, int64(0), c.Front.Stats().BackupAge.Milliseconds())
}

func TestEtcdRestoredFromAnOldSnapshotIsRefused(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id := c.CreateTopic("t", 1)[0]
	snapshot, err := c.Snapshot(t.Context())
	rig.Must(t, err)
	c.Send(id, "a")
	c.Front.Take(c.Front.Backup.Write)
	c.GoOnFrom(snapshot)
	if err := backup.Check(t.Context(), c.Front, c.Bucket); !errors.Is(err, metadata.ErrEtcdBehind) || !strings.Contains(err.Error(), "millrace recover") {
		t.Fatal(err)
	}
}

func TestStalledBackupIsNotFooledByATrimmedName(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id, stalled := c.CreateTopic("t", 1)[0], c.Join()
	stalled.Take(stalled.Backup.Write)
	for range backup.MaxChainObjects + 5 {
		c.Apply(&state.NewProducer{})
		c.Front.Take(c.Front.Backup.Write)
	}
	rig.Same(t, 5, len(c.Names(backup.Prefix)))
	c.Send(id, "a")
	before := stalled.Backup.Through()
	stalled.Take(stalled.Backup.Write)
	rig.Same(t, before, stalled.Backup.Through())
	stalled.Take(stalled.Backup.Write)
	s, err := backup.Load(t.Context(), c.Bucket)
	rig.Must(t, err)
	rig.Same(t, c.State.Checkpoint(), s.Checkpoint())
	rig.Same(t, 6, len(c.Names(backup.Prefix)))
}
