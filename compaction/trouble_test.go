package compaction_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

var longestName = strings.Repeat("n", 249)

func TestTheLongestNameIsSealedCompactedRecoveredAndExported(t *testing.T) {
	t.Parallel()
	c := sim.NewClusterOn(t, sim.DirectoryBucket(t))
	long, other := c.CreateTopic(longestName, 1, "cleanup.policy=compact")[0], c.CreateTopic("other", 1)[0]
	c.Send(long, "a", "a")
	c.Advance(time.Minute)
	c.Send(other, "a")
	c.Advance(6 * time.Hour)
	c.Front.Settle()
	rig.Same(t, []kinds{{state.Intake}, {state.Segment}}, []kinds{c.Kinds(long), c.Kinds(other)})
	if stuck := c.Front.Stuck(); len(stuck) != 1 || !strings.Contains(stuck[0].Cause, "millrace upgrade finalize") {
		t.Errorf("%+v", stuck)
	}

	c.Finalize()
	c.Advance(time.Minute)
	c.Front.Settle()
	rig.Same(t, "a@1", c.Keys(long))
	c.Recover()
	c.CheckTidy(c.Front)
	dir := t.TempDir()
	_, err := inspect.Export(t.Context(), c.Snapshot, c.Bucket, longestName, 0, dir)
	rig.Must(t, err)
	log, err := os.ReadFile(filepath.Join(dir, "00000000000000000000.log"))
	rig.Must(t, err)
	rig.Same(t, c.Consume(c.State, long, false), c.Parse(log, 0, nil, false))
}

func TestALongNameThatWasSealedWholeStaysReadable(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t) // whose bucket, like S3, takes such a name
	id := c.CreateTopic(longestName, 1)[0]
	for range 2 {
		c.Send(id, "a")
		c.Advance(6 * time.Hour)
		c.Front.Settle()
		c.Finalize()
	}
	rig.Same(t, 3, len(c.Names("topics/"+longestName)))
	rig.Same(t, kinds{state.Segment, state.Segment}, c.Kinds(id))
	c.Check()
}

func TestAFailingPartitionBacksOffAloneAndIsNamed(t *testing.T) {
	t.Parallel()
	for step, due := range map[string]func(*sim.Cluster){
		"seal": func(*sim.Cluster) {}, "rewrite": func(c *sim.Cluster) { c.Front.Take(c.Front.Seal) },
	} {
		t.Run(step, func(t *testing.T) {
			c := sim.NewCluster(t)
			c.Finalize()
			bad, good := c.CreateTopic("bad", 1, "cleanup.policy=compact")[0], c.CreateTopic("good", 1, "cleanup.policy=compact")[0]
			c.Send(bad, "a", "a")
			c.Send(good, "a", "a")
			c.Advance(6 * time.Hour)
			due(c)
			tries := 0
			c.Bucket.Inject(func(r objectstore.Request) objectstore.Fault {
				fail := r.Operation == objectstore.OpPut && strings.HasPrefix(r.Name, "topics/bad")
				if fail {
					tries++
				}
				return objectstore.Fault{Fail: fail}
			})
			for range 100 {
				c.Advance(c.Front.Config.Interval)
				c.Front.Take(c.Front.Steps()...)
			}
			rig.Same(t, "a@1", c.Keys(good))
			rig.Same(t, 6, tries)
			stats := c.Front.Stats()
			rig.Same(t, []int64{1, 6}, []int64{stats.SealBacklog + stats.KeyCompactionBacklog, stats.Failures})
			named := func() []inspect.Stuck {
				result, err := inspect.Verify(t.Context(), c.Snapshot, c.Bucket, func(inspect.Verification) {})
				rig.Must(t, err)
				return result.Stuck
			}
			rig.Same(t, []compaction.Stuck{{Topic: "bad", Step: step, Cause: objectstore.ErrInjected.Error()}}, c.Front.Stuck())
			rig.Same(t, []inspect.Stuck{{Topic: "bad", Step: step, Cause: objectstore.ErrInjected.Error()}}, named())

			c.Bucket.Inject(nil)
			c.Join().Settle() // the partition's next holder
			rig.Same(t, "a@1", c.Keys(bad))
			rig.Same(t, nil, named())
		})
	}
}

func TestAgentsWithTheirOwnSlotsMergeAroundADamagedObject(t *testing.T) {
	t.Parallel()
	for _, finalized := range []bool{false, true} {
		t.Run(fmt.Sprint("finalized=", finalized), func(t *testing.T) {
			c := sim.NewCluster(t)
			if finalized {
				c.Finalize()
			}
			id, agents := c.CreateTopic("t", 1)[0], []*sim.Agent{c.Front, c.Join(), c.Join(), c.Join(), c.Join()}
			sim.Deal(agents...)
			c.Send(id, "first")
			restore := c.Spoil(c.Names("intake/")[0], func([]byte) []byte { return nil })
			rounds := func(n int, each func()) {
				for range n {
					each()
					for _, a := range append(agents, agents...) {
						a.Take(a.Steps()...)
					}
				}
			}
			rounds(compaction.PackFanIn+2, func() { c.FillIntake(id) })
			rig.Same(t, kinds{state.Intake, state.Pack, state.Pack, state.Pack}, c.Kinds(id))
			if finalized {
				rig.Same(t, 1, c.Join().Stats().DamagedObjects)
			}

			restore()
			rounds(2, func() { c.Advance(time.Hour) })
			rig.Same(t, 0, len(c.State.Damaged))
			rounds(1, func() { c.FillIntake(id) })
			rig.Same(t, nil, c.Names("intake/"))
			c.Check()
		})
	}
}

func TestDamageToOneChunkStopsOnlyItsPartitionAndOnlyThere(t *testing.T) {
	t.Parallel()
	c := sim.NewCluster(t)
	bad, good := c.CreateTopic("bad", 1)[0], c.CreateTopic("good", 1)[0]
	for range 3 {
		c.Flush(c.Batch(bad, nil, "a"), c.Batch(good, nil, "a"))
	}
	c.SpoilExtent(bad, 1)
	c.Advance(6 * time.Hour)
	c.Front.Settle()
	rig.Same(t, []kinds{{state.Segment, state.Intake, state.Intake}, {state.Segment}}, []kinds{c.Kinds(bad), c.Kinds(good)})
	if stuck := c.Front.Stuck(); len(stuck) != 1 || !strings.Contains(stuck[0].Cause, c.Names("intake/")[0]) {
		t.Errorf("%+v", stuck)
	}
}
