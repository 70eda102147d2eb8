package inspect_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func TestExportEndsAtTheLastStableOffset(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id := c.CreateTopic("t", 1)[0]
	for i := range 4 {
		txn := c.Begin("t")
		c.Flush(c.Batch(id, txn, "a", "b"))
		c.End(txn, i%2 == 0)
		if i == 1 {
			c.Advance(6 * time.Hour)
			c.Front.Settle()
		}
	}
	c.FillIntake(id)
	c.Flush(c.Batch(id, c.Begin("open"), "c"))
	c.Apply(&state.DeleteRecords{Partition: id, Before: 3})
	// A merge takes the intake objects away while the export reads the segment.
	c.Bucket.Inject(func(r objectstore.Request) objectstore.Fault {
		c.Bucket.Inject(nil)
		c.Front.Settle()
		return objectstore.Fault{}
	})

	dir := t.TempDir()
	exported, err := inspect.Export(t.Context(), c.Snapshot, c.Bucket, "t", 0, dir)
	rig.Must(t, err)
	rig.Same(t, inspect.Exported{Start: 3, End: 28, Records: 22, Segments: 1}, exported)
	log, err := os.ReadFile(filepath.Join(dir, "00000000000000000003.log"))
	rig.Must(t, err)
	index, err := os.ReadFile(filepath.Join(dir, "00000000000000000003.txnindex"))
	rig.Must(t, err)
	aborted, err := segment.ParseTxnIndex(index)
	rig.Must(t, err)
	rig.Same(t, c.Expected(id, true), c.Parse(log, 0, aborted, true))
	if _, err := inspect.Export(t.Context(), c.Snapshot, c.Bucket, "t", 0, dir); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Fatal(err)
	}
}

func TestExportLeavesOutTheDeletedPartOfABatch(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id, dir := c.CreateTopic("t", 1)[0], t.TempDir()
	c.Send(id, "a", "b", "c")
	c.Apply(&state.DeleteRecords{Partition: id, Before: 2})
	exported, err := inspect.Export(t.Context(), c.Snapshot, c.Bucket, "t", 0, dir)
	rig.Must(t, err)
	rig.Same(t, inspect.Exported{Start: 2, End: 3, Records: 1, Segments: 1}, exported)
	log, err := os.ReadFile(filepath.Join(dir, "00000000000000000000.log"))
	rig.Must(t, err)
	rig.Same(t, c.Expected(id, false), c.Parse(log, 0, nil, false))
}

func TestExportCrossesGaps(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	id, dir := c.CreateTopic("t", 1)[0], t.TempDir()
	for range 2 {
		c.Send(id, "a")
		c.Skip(id, 1000)
	}
	exported, err := inspect.Export(t.Context(), c.Snapshot, c.Bucket, "t", 0, dir)
	rig.Must(t, err)
	rig.Same(t, inspect.Exported{End: 2002, Records: 2, Segments: 1}, exported)
	log, err := os.ReadFile(filepath.Join(dir, "00000000000000000000.log"))
	rig.Must(t, err)
	rig.Same(t, c.Expected(id, false), c.Parse(log, 0, nil, false))
}
