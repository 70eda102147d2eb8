package compaction_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

var seeds = flag.Int("seeds", 8, "how many seeds to simulate")

// lifeStory takes records through every step, with transactions open, and calls upkeep whenever one is due.
func lifeStory(c *sim.Cluster, upkeep func()) {
	plain := c.CreateTopic("plain", 1, "segment.ms=3600000", "retention.ms=-1")[0]
	keyed := c.CreateTopic("keyed", 1, "segment.ms=3600000", "cleanup.policy=compact")[0]
	for i := range compaction.MinMergeObjects {
		txn := c.Begin("t")
		c.Flush(c.Batch(plain, txn, "a", "b"), c.Batch(keyed, txn, "a", fmt.Sprint(i%3)), c.Batch(keyed, nil, "b", "0!"))
		c.End(txn, i%2 == 0)
	}
	open := c.Begin("open")
	c.Flush(c.Batch(plain, open, "a"), c.Batch(keyed, open, "a"))
	c.Advance(time.Minute)
	upkeep() // merges
	c.End(open, false)
	open = c.Begin("open")
	c.Flush(c.Batch(plain, open, "a"), c.Batch(keyed, open, "b"))
	c.Advance(time.Hour)
	upkeep() // seals and compacts
	c.Apply(&state.DeleteRecords{Partition: plain, Before: 5})
	c.Advance(24 * time.Hour)
	upkeep() // drops tombstones and the deleted records
	c.End(open, true)
}

func TestAgentKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	for _, last := range []objectstore.Fault{{Fail: true}, {LandAndFail: true}} {
		for fatal, writes := 1, 1; writes >= fatal-1; fatal++ {
			c := sim.NewCluster(t)
			a := c.Join()
			doomed := a
			writes = 0
			a.OnWrite = func() objectstore.Fault {
				if writes++; writes == fatal {
					return last
				}
				return objectstore.Fault{Fail: writes > fatal}
			}
			lifeStory(c, func() {
				for i := range a.Steps() {
					_ = a.Steps()[i](t.Context())
					if a == doomed && writes >= fatal {
						c.Check()
						c.CheckRecoverable()
						c.Expel(a)
						a = c.Join()
					}
				}
			})
			if a == doomed {
				if stats := a.Stats(); stats.Merges == 0 || stats.Seals < 2 || stats.Rewrites < 3 || stats.DeletedObjects == 0 {
					t.Fatalf("the story misses a step: %+v", stats)
				}
				break
			}
			c.CheckTidy(a)
			c.Check()
		}
	}
}

// simulation lets agents fail and stall at random writes. While one is stalled the others go on, so it wakes
// with a stale plan, and perhaps without its session. Either they are dealt slots, or all believe they hold every one.
type simulation struct {
	*sim.Cluster
	random       *rand.Rand
	partitions   []state.PartitionID
	open         [2]*sim.Transaction
	idle         []*sim.Agent
	lastSent     []sim.Sent
	acts         int
	dealt, quick bool
	hired        []*sim.Agent
	// undoes is set if topics are deleted and restored, and deleted is the one that is away.
	undoes  bool
	deleted *state.Topic
}

func (s *simulation) hire() {
	a := s.Join(func(c *compaction.Config) { c.KeysInMemory, c.PageEntries, c.OrphanAge, c.RewriteAfter = 3, 4, 0, 0 })
	a.OnWrite = func() objectstore.Fault {
		switch s.random.IntN(16) {
		case 0:
			return objectstore.Fault{Fail: true}
		case 1:
			return objectstore.Fault{LandAndFail: true}
		case 2, 3, 4:
			if s.acts > maxActs {
				break
			}
			if s.random.IntN(5) == 0 {
				s.Expel(a)
			}
			for range s.random.IntN(12) {
				s.act()
			}
		}
		return objectstore.Fault{}
	}
	s.idle = append(s.idle, a)
	s.hired = append(slices.DeleteFunc(s.hired, func(a *sim.Agent) bool { return s.State.Sessions[a.Writer] == nil }), a)
	if s.dealt {
		sim.Deal(s.hired...)
	}
}

// maxActs ends a simulation, in which stalls nest.
const maxActs = 500

func (s *simulation) act() {
	s.acts++
	switch n := s.random.IntN(20); {
	case s.deleted != nil && (n < 4 || n == 10):
		s.restore()
	case s.undoes && n == 11:
		if s.InGrace = s.deleted != nil || s.random.IntN(4) > 0; s.deleted == nil && s.InGrace {
			s.deleted = s.State.Topics[s.partitions[s.random.IntN(len(s.partitions))].Topic]
			s.Apply(&state.DeleteTopic{Topic: s.deleted.Number})
		}
	case n < 4:
		for range 1 + s.random.IntN(5) {
			s.produce()
		}
	case n < 7:
		if i := s.random.IntN(2); s.open[i] == nil {
			s.open[i] = s.Begin(fmt.Sprint("t", i))
		} else {
			s.End(s.open[i], s.State.Transactions[s.open[i].ID].Open != nil && s.random.IntN(2) == 0)
			s.open[i] = nil
		}
	case n < 10:
		s.Advance([]time.Duration{time.Minute, time.Minute, 10 * time.Minute, 20 * time.Minute}[s.random.IntN(4)])
	case n == 10:
		id := s.partitions[s.random.IntN(len(s.partitions))]
		if p := s.State.Partition(id); s.random.IntN(3) == 0 {
			s.Apply(&state.DeleteRecords{Partition: id, Before: p.Start + s.random.Int64N((p.End-p.Start)/2+1)})
		}
	case len(s.idle) > 0:
		a := s.idle[0]
		s.idle = s.idle[1:]
		for range 2 {
			err := a.Steps()[s.random.IntN(len(a.Steps()))](s.T.Context())
			if extent.Unreadable(err) && !errors.Is(err, objectstore.ErrNotFound) || a.Halted != nil || a.Stats().DamagedObjects > 0 {
				s.T.Fatalf("error %v, halted by %v, %+v", err, a.Halted, a.Stats())
			}
		}
		if s.State.Sessions[a.Writer] == nil {
			s.hire()
		} else {
			s.idle = append(s.idle, a)
		}
	}
}

func (s *simulation) restore() {
	if s.deleted != nil {
		s.Apply(&state.RestoreTopic{ID: s.deleted.ID, Name: s.deleted.Name})
		s.deleted = nil
	}
}

func (s *simulation) produce() {
	var batches []sim.Sent
	for _, retry := range s.lastSent { // duplicates leave holes in their chunks
		if retry.By != nil && s.random.IntN(4) == 0 {
			batches = append(batches, retry)
		}
	}
	fresh := len(batches)
	for range 1 + s.random.IntN(4) {
		var keys []string
		for range 1 + s.random.IntN(3) {
			keys = append(keys, fmt.Sprint(s.random.IntN(6))+[]string{"", "", "", "!"}[s.random.IntN(4)])
		}
		by := append(s.open[:], nil)[s.random.IntN(3)]
		batches = append(batches, s.Batch(s.partitions[s.random.IntN(len(s.partitions))], by, keys...))
	}
	if !s.quick || s.random.IntN(3) == 0 || !s.Front.FlushQuickly(batches...) {
		s.Flush(batches...)
	}
	s.lastSent = batches[fresh:]
}

// end lets a sound agent tidy up.
func (s *simulation) end() {
	t := s.T
	s.restore()
	s.InGrace = false
	restored, err := s.Snapshot(t.Context())
	rig.Must(t, err)
	rig.Same(t, s.State.Objects, restored.Objects) // reference counts are derived on a restore
	rig.Same(t, []int64{s.State.StoredBytes(), s.State.ObjectCount()}, []int64{restored.StoredBytes(), restored.ObjectCount()})
	for _, a := range s.idle {
		s.Expel(a)
	}
	s.Begin("t0")
	s.Begin("t1")
	s.CheckTidy(s.Join())
	rig.Same(t, 0, len(s.State.Stuck))
	s.Check()
}

func TestRivalStalledAndFailingAgents(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			s := &simulation{Cluster: sim.NewCluster(t), random: rand.New(rand.NewPCG(seed, 0)), dealt: seed%2 == 1}
			if s.ChecksFrozen = true; seed%4 >= 2 {
				s.Finalize()
				s.undoes = true
			}
			s.partitions = append(s.CreateTopic("plain", 2, "segment.ms=900000", "retention.ms=-1"),
				s.CreateTopic("keyed", 1, "segment.ms=1", "cleanup.policy=compact", "delete.retention.ms=600000", "min.cleanable.dirty.ratio=0")[0],
				s.CreateTopic("brief", 1, "retention.ms=1800000")[0])
			if s.quick = seed%8 >= 6; s.quick {
				s.Apply(&state.AllowQuick{Topics: slices.Collect(maps.Keys(s.State.Topics)), Seen: s.State.Count})
			}
			for range 3 {
				s.hire()
			}
			for i := 0; s.acts < maxActs; i++ {
				if s.act(); i%4 == 0 {
					s.CheckTrimmed()
					s.CheckRecoverable()
				}
			}
			s.end()
			keyed := s.Consume(s.State, s.partitions[2], false)
			rig.Same(t, len(sim.Table(keyed)), len(keyed))
		})
	}
}
