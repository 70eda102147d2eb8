package compaction_test

import (
	"testing"
	"time"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

func tabled(t *testing.T, settings ...string) (*sim.Cluster, state.PartitionID) {
	t.Parallel()
	c := sim.NewCluster(t)
	c.Finalize()
	return c, c.CreateTopic("t", 1, append(settings, "millrace.table=raw", "segment.ms=1000")...)[0]
}

func pass(c *sim.Cluster, d time.Duration) {
	for range 3 {
		c.Advance(d / 3)
		c.Front.Settle()
	}
}

func TestRetentionWaitsForATableForADay(t *testing.T) {
	c, id := tabled(t, "retention.ms=60000")
	for _, value := range []string{"a", "b"} {
		c.Send(id, value)
		pass(c, time.Hour)
	}
	rig.Same(t, 0, c.State.Partition(id).Start)
	c.Apply(&state.CommitTable{Table: 1, Head: state.TableHead{Version: 1}, Reached: map[int32]int64{0: 1}})
	pass(c, time.Minute)
	rig.Same(t, 1, c.State.Partition(id).Start)
	pass(c, 24*time.Hour)
	rig.Same(t, 2, c.State.Partition(id).Start)
}

func TestKeyCompactionWaitsForATableAndThenSaysWhatItTook(t *testing.T) {
	c, id := tabled(t, "cleanup.policy=compact")
	c.Send(id, "k", "k")
	pass(c, time.Hour)
	rig.Same(t, 0, c.State.Partition(id).Clean.Offset)
	pass(c, 24*time.Hour)
	rig.Same(t, []int64{2, 2}, []int64{c.State.Partition(id).Clean.Offset, c.State.Tables[1].Thinned})
}
