package compaction_test

import (
	"testing"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

const day = 24 * time.Hour

// timed is a cluster whose time of day can leap while no time passes.
type timed struct {
	*sim.Cluster
	agent  *sim.Agent
	trust  wallclock.Trust
	steady time.Duration
	ages   map[uint64]time.Duration
}

func newTimed(t *testing.T, trust wallclock.Trust) *timed {
	c := &timed{Cluster: sim.NewCluster(t), trust: trust, ages: map[uint64]time.Duration{}}
	c.agent = c.Join(func(config *compaction.Config) { config.Clock = c })
	return c
}

func (c *timed) ReadClock() wallclock.Reading {
	return wallclock.Reading{Now: time.UnixMilli(c.NowMs()), Trust: c.trust, Steady: c.steady}
}

func (c *timed) AgeMs(_ *state.State, place uint64) int64 { return c.ages[place].Milliseconds() }

func (c *timed) pass(d time.Duration) {
	for place := range c.State.Count {
		c.ages[place+1] += d
	}
	c.steady += d
	c.Advance(d)
	c.agent.Settle()
}

func (c *timed) leap(d time.Duration) {
	c.steady = 0
	c.Advance(d)
	c.agent.Settle()
}

func TestOneClockAgesNothing(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		configs       []string
		keys          []string
		before, after string
	}{
		"retention.ms":          {[]string{"retention.ms=86400000"}, []string{"a"}, "a@0", ""},
		"min.compaction.lag.ms": {[]string{"cleanup.policy=compact", "min.compaction.lag.ms=86400000"}, []string{"a", "a"}, "a@0 a@1", "a@1"},
		"delete.retention.ms":   {[]string{"cleanup.policy=compact"}, []string{"a", "b", "a!"}, "b@1 a@2", "b@1"},
	} {
		for _, trust := range []wallclock.Trust{wallclock.Alone, wallclock.Doubted} {
			t.Run(name, func(t *testing.T) {
				c := newTimed(t, wallclock.Alone)
				id := c.CreateTopic("t", 1, append(test.configs, "segment.ms=1")...)[0]
				c.Send(id, test.keys...)
				c.pass(time.Hour)
				c.trust = trust
				c.leap(8 * day)
				c.pass(22 * time.Hour)
				rig.Same(t, test.before, c.Keys(id))
				if c.pass(day); trust == wallclock.Doubted {
					rig.Same(t, test.before, c.Keys(id))
					c.trust = wallclock.Confirmed
					c.pass(0)
				}
				rig.Same(t, test.after, c.Keys(id))
			})
		}
	}
}

func TestOneClockAgesNoOrphan(t *testing.T) {
	t.Parallel()
	c := newTimed(t, wallclock.Alone)
	gone := c.Join()
	gone.Upload(c.Batch(c.CreateTopic("t", 1)[0], nil, "a"))
	c.Expel(gone)
	c.leap(8 * day)
	rig.Same(t, 1, len(c.Names("intake/")))
	c.trust = wallclock.Doubted
	c.pass(day)
	rig.Same(t, 1, len(c.Names("intake/")))
	c.trust = wallclock.Alone
	c.pass(0)
	rig.Same(t, 0, len(c.Names("intake/")))
}

func TestRetentionGoesOnAfterTheClockIsPutBack(t *testing.T) {
	t.Parallel()
	c := newTimed(t, wallclock.Alone)
	id := c.CreateTopic("t", 1, "retention.ms=86400000")[0]
	c.Send(id, "a")
	c.leap(365 * day)
	c.leap(-365 * day)
	rig.Same(t, "a@0", c.Keys(id))
	c.pass(2 * day)
	rig.Same(t, "", c.Keys(id))
}
