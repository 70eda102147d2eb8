package compaction

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

var seeds = flag.Int("seeds", 8, "how many seeds to simulate")

// lifeStory takes records through every step, with transactions open, and calls upkeep whenever one is due.
func lifeStory(c *cluster, upkeep func()) {
	plain := c.createTopic("plain", 1, "segment.ms=3600000", "retention.ms=-1")[0]
	keyed := c.createTopic("keyed", 1, "segment.ms=3600000", "cleanup.policy=compact")[0]
	for i := range minRunObjects {
		txn := c.begin("t")
		c.flush(c.batch(plain, txn, "a", "b"), c.batch(keyed, txn, "a", fmt.Sprint(i%3)), c.batch(keyed, nil, "b", "0!"))
		c.end(txn, i%2 == 0)
	}
	open := c.begin("open")
	c.flush(c.batch(plain, open, "a"), c.batch(keyed, open, "a"))
	c.advance(time.Minute)
	upkeep() // merges
	c.end(open, false)
	open = c.begin("open")
	c.flush(c.batch(plain, open, "a"), c.batch(keyed, open, "b"))
	c.advance(time.Hour)
	upkeep() // seals and compacts
	c.do(&state.DeleteRecords{Partition: plain, Before: 5})
	c.advance(24 * time.Hour)
	upkeep() // drops tombstones and the deleted records
	c.end(open, true)
}

func TestAgentKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	for _, last := range []objectstore.Fault{{Fail: true}, {LandAndFail: true}} {
		for fatal, writes := 1, 1; writes >= fatal-1; fatal++ {
			c := newCluster(t)
			a := c.join()
			doomed := a
			writes = 0
			a.onWrite = func() objectstore.Fault {
				if writes++; writes == fatal {
					return last
				}
				return objectstore.Fault{Fail: writes > fatal}
			}
			lifeStory(c, func() {
				for i := range a.steps() {
					_ = a.steps()[i](t.Context())
					if a == doomed && writes >= fatal {
						c.check()
						c.checkRecoverable()
						c.expel(a)
						a = c.join()
					}
				}
			})
			if a == doomed {
				if stats := a.Stats(); stats.Merges == 0 || stats.Seals < 2 || stats.Rewrites < 3 || stats.DeletedObjects == 0 {
					t.Fatalf("the story misses a step: %+v", stats)
				}
				break
			}
			c.checkTidy(a)
			c.check()
		}
	}
}

// simulation lets agents that all believe they hold every lease fail and stall at random writes. While
// one is stalled the others go on, so it wakes with a stale plan, and perhaps without its session.
type simulation struct {
	*cluster
	random     *rand.Rand
	partitions []state.PartitionID
	open       [2]*transaction
	idle       []*agent
	lastSent   []sent
	acts       int
}

func (s *simulation) hire() {
	a := s.join()
	a.maxKeys, a.config.OrphanAge, a.config.RewriteAfter = 3, 0, 0
	a.onWrite = func() objectstore.Fault {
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
				s.expel(a)
			}
			for range s.random.IntN(12) {
				s.act()
			}
		}
		return objectstore.Fault{}
	}
	s.idle = append(s.idle, a)
}

// maxActs ends a simulation, in which stalls nest.
const maxActs = 500

func (s *simulation) act() {
	s.acts++
	switch n := s.random.IntN(20); {
	case n < 4:
		for range 1 + s.random.IntN(5) {
			s.produce()
		}
	case n < 7:
		if i := s.random.IntN(2); s.open[i] == nil {
			s.open[i] = s.begin(fmt.Sprint("t", i))
		} else {
			s.end(s.open[i], s.s.Transactions[s.open[i].id].Open != nil && s.random.IntN(2) == 0)
			s.open[i] = nil
		}
	case n < 10:
		s.advance([]time.Duration{time.Minute, time.Minute, 10 * time.Minute, 20 * time.Minute}[s.random.IntN(4)])
	case n == 10:
		id := s.partitions[s.random.IntN(len(s.partitions))]
		if p := s.s.Partition(id); s.random.IntN(3) == 0 {
			s.do(&state.DeleteRecords{Partition: id, Before: p.Start + s.random.Int64N((p.End-p.Start)/2+1)})
		}
	case len(s.idle) > 0:
		a := s.idle[0]
		s.idle = s.idle[1:]
		for range 2 {
			err := a.steps()[s.random.IntN(len(a.steps()))](s.t.Context())
			if unreadable(err) && !errors.Is(err, objectstore.ErrNotFound) || a.halted != nil || len(a.avoided) > 0 {
				s.t.Fatalf("error %v, halted by %v, avoiding %v", err, a.halted, a.avoided)
			}
		}
		if s.s.Sessions[a.writer] == nil {
			s.hire()
		} else {
			s.idle = append(s.idle, a)
		}
	}
}

func (s *simulation) produce() {
	var batches []sent
	for _, retry := range s.lastSent { // duplicates leave holes in their chunks
		if retry.by != nil && s.random.IntN(4) == 0 {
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
		batches = append(batches, s.batch(s.partitions[s.random.IntN(len(s.partitions))], by, keys...))
	}
	s.flush(batches...)
	s.lastSent = batches[fresh:]
}

func TestRivalStalledAndFailingAgents(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			s := &simulation{cluster: newCluster(t), random: rand.New(rand.NewPCG(seed, 0))}
			s.partitions = append(s.createTopic("plain", 2, "segment.ms=900000", "retention.ms=-1"),
				s.createTopic("keyed", 1, "segment.ms=1", "cleanup.policy=compact", "delete.retention.ms=600000", "min.cleanable.dirty.ratio=0")[0],
				s.createTopic("brief", 1, "retention.ms=1800000")[0])
			for range 3 {
				s.hire()
			}
			for i := 0; s.acts < maxActs; i++ {
				if s.act(); i%4 == 0 {
					s.check()
					s.checkRecoverable()
				}
			}
			restored, err := s.Snapshot(t.Context())
			must(t, err)
			same(t, s.s.Objects, restored.Objects) // reference counts are derived on a restore
			for _, a := range s.idle {
				s.expel(a)
			}
			s.begin("t0")
			s.begin("t1")
			s.checkTidy(s.join())
			s.check()
			keyed := s.consume(s.s, s.partitions[2], false)
			same(t, len(table(keyed)), len(keyed))
		})
	}
}
