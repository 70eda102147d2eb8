//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/test/rig"
)

// step is one fault at its place in a schedule.
type step struct {
	fault
	at, lasts time.Duration
	// target picks an agent or a member, and variant among the fault's forms.
	target, variant int
}

// fault is one way to break things. Two that use the same thing never overlap.
type fault struct {
	// uses is a list with commas.
	name, uses string
	// least is the shortest time that it lasts.
	least time.Duration
	// inject breaks something, waits, and mends it.
	inject func(r *run, s step)
}

func (f fault) things() []string { return slices.Sorted(strings.SplitSeq(f.uses, ",")) }

// pastTheLease outlasts an agent's session.
const pastTheLease = 5 * time.Second

func (s step) wait() { time.Sleep(s.lasts) }

// some picks the target alone or, one time in three, all.
func some[T any](s step, all []T) []T {
	if s.variant%3 == 0 {
		return all
	}
	return all[s.target : s.target+1]
}

// during does something to each of several things for as long as the step lasts.
func during[T any](s step, things []T, do, undo func(T)) {
	for _, thing := range things {
		do(thing)
	}
	s.wait()
	for _, thing := range things {
		undo(thing)
	}
}

func linkFault(name string, links func(*run, step) []*rig.Proxy) fault {
	return fault{"cut, stall or delay " + name, name, 2 * time.Second, func(r *run, s step) {
		delay := func(p *rig.Proxy) { p.Delay(time.Duration(50+s.variant%700) * time.Millisecond) }
		during(s, links(r, s), []func(*rig.Proxy){(*rig.Proxy).Cut, (*rig.Proxy).Stall, delay}[s.variant/3%3], (*rig.Proxy).Heal)
	}}
}

func storeFault(name string, kind bucketFault) fault {
	return fault{name, "bucket", 2 * time.Second, func(r *run, s step) {
		percent := []int32{50, 100}[s.variant/3%2]
		during(s, some(s, r.agents), func(a *agent) { a.bucket.set(kind, percent) }, func(a *agent) { a.bucket.set(bucketSound, 0) })
	}}
}

func stopAgents(s step, agents []*agent, stop func(*agent)) {
	during(s, agents, func(a *agent) { a.life.Lock(); stop(a) }, func(a *agent) { a.relaunch(); a.life.Unlock() })
}

func faults() []fault {
	killAgent := fault{"kill agents", "agents", 0, func(r *run, s step) { stopAgents(s, some(s, r.agents), (*agent).Kill) }}
	killApp := fault{"kill applications", "applications", 0, func(r *run, s step) {
		during(s, r.someApps(s), (*rig.Process).Kill, (*rig.Process).Relaunch)
	}}
	etcdLinks := linkFault("an agent's links to etcd", func(r *run, s step) []*rig.Proxy { return r.agents[s.target].etcd })
	return []fault{
		killAgent, killAgent, killApp, killApp, etcdLinks, etcdLinks,
		{"restart an agent", "agents", 0, func(r *run, s step) {
			stopAgents(s, r.agents[s.target:s.target+1], func(a *agent) { a.Terminate() })
		}},
		{"pause an agent", "paused agent", pastTheLease, func(r *run, s step) {
			during(s, r.agents[s.target:s.target+1], func(a *agent) { a.life.Lock(); a.Pause() }, func(a *agent) { a.Resume(); a.life.Unlock() })
		}},
		{"pause applications", "applications", sessionTimeout, func(r *run, s step) {
			during(s, r.someApps(s), (*rig.Process).Pause, (*rig.Process).Resume)
		}},
		{"kill etcd members", "etcd", 0, func(r *run, s step) { during(s, some(s, r.members), (*member).Kill, (*member).Relaunch) }},
		{"pause etcd members", "etcd", pastTheLease, func(r *run, s step) { during(s, some(s, r.members), (*member).Pause, (*member).Resume) }},
		linkFault("etcd's peer links", func(r *run, s step) (links []*rig.Proxy) {
			for _, m := range some(s, r.members) {
				links = append(links, m.peers)
			}
			return links
		}),
		linkFault("one link to etcd", func(r *run, s step) []*rig.Proxy { return r.agents[s.target].etcd[s.variant%clusterSize:][:1] }),
		linkFault("clients' links to an agent", func(r *run, s step) []*rig.Proxy { return []*rig.Proxy{r.agents[s.target].clients} }),
		storeFault("slow the bucket", bucketSlow), storeFault("answer 503", bucketUnavailable), storeFault("cut bodies short", bucketCutsBodies),
		storeFault("store and report failure", bucketLies), storeFault("report failure and store late", bucketWritesLate),
		{"compact etcd under a watcher", etcdLinks.uses, time.Second, compactUnderWatcher},
		{"fill etcd", "etcd", time.Second, fillEtcd},
		{"start an agent on a copy of etcd", "copy", time.Second, startOnCopyOfEtcd},
		{"start an agent on a copy of the bucket", "copy,agents,etcd", time.Second, startOnCopyOfBucket},
		{"damage the backup", "backup", time.Second, damageBackup},
		{"skew a clock", "clock", 10 * time.Second, func(r *run, s step) {
			skew := []string{"-504h", "-20s", "20s", "504h", "-192h", "192h"}[s.variant%6]
			set := func(to string) func(*agent) {
				return func(a *agent) { rig.Must(r.t, os.WriteFile(a.skewFile, []byte(to), 0o600)) }
			}
			during(s, r.agents[s.target:s.target+1], set(skew), set("0s"))
		}},
	}
}

// someApps picks one process of each pipeline.
func (r *run) someApps(s step) (apps []*rig.Process) {
	for _, processes := range r.apps {
		apps = append(apps, processes[s.variant%len(processes)])
	}
	return apps
}

func compactUnderWatcher(r *run, s step) {
	links := r.agents[s.target].etcd
	for _, link := range links {
		link.Cut()
		defer link.Heal()
	}
	s.wait()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	now, err := r.etcd.Get(ctx, "any")
	if err == nil {
		_, err = r.etcd.Compact(ctx, now.Header.Revision)
	}
	r.note("compacting etcd: %v", err)
}

// fillEtcd is another tenant, who writes until etcd refuses, and later deletes its keys. The alarm is left to the agents.
func fillEtcd(r *run, s step) {
	try := func(op clientv3.Op) error {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_, err := r.etcd.Do(ctx, op)
		return err
	}
	var err error
	for i, began := 0, time.Now(); !errors.Is(err, rpctypes.ErrNoSpace) && time.Since(began) < 8*time.Second; i++ {
		err = try(clientv3.OpPut(fmt.Sprint("junk/", i), strings.Repeat("x", 512<<10)))
	}
	r.note("filling etcd: %v", err)
	s.wait()
	rig.Eventually(r.t, "the junk to be deleted", func() error { return try(clientv3.OpDelete("junk/", clientv3.WithPrefix())) })
}

// Faults begin only in the last part of each round. The calm before it lets groups form again, so that they meet work in flight.
const (
	round = 24 * time.Second
	storm = 13 * time.Second
)

// plan deals faults from a shuffled deck, so that a minute holds most kinds.
func plan(seed uint64, length time.Duration) (steps []step) {
	random := rand.New(rand.NewPCG(seed, 0))
	between := func(least, most time.Duration) time.Duration {
		return (least + time.Duration(random.Int64N(int64(most-least)))).Round(time.Millisecond)
	}
	var deck []fault
	busyUntil := map[string]time.Duration{}
	loss := fault{"lose etcd", "agents,paused agent,etcd,backup,copy", 0, loseEtcd}
	lossAt := between(round-storm, max(length-round/2, round))
	for at := round - storm; at < length; at += between(200*time.Millisecond, 4*time.Second) {
		if into := at % round; into < round-storm {
			at += round - storm - into
		}
		free := func(f fault) bool {
			return at+f.least < length && !slices.ContainsFunc(f.things(), func(thing string) bool { return busyUntil[thing] >= at })
		}
		if !slices.ContainsFunc(deck, free) {
			more := faults()
			random.Shuffle(len(more), func(i, j int) { more[i], more[j] = more[j], more[i] })
			deck = append(deck, more...)
		}
		i := slices.IndexFunc(deck, free)
		if at >= lossAt { // every seed has one, which waits for what it uses
			deck, i, lossAt = slices.Insert(deck, 0, loss), 0, length
		}
		if i >= 0 {
			f := deck[i]
			s := step{f, at, min(between(f.least, f.least+4*time.Second), length-at), random.IntN(clusterSize), random.IntN(1 << 20)}
			deck, steps = slices.Delete(deck, i, i+1), append(steps, s)
			for _, thing := range f.things() {
				busyUntil[thing] = max(busyUntil[thing], at+s.lasts)
			}
		}
	}
	return steps
}

// inflict carries a schedule out, and returns when every fault has been mended.
func (r *run) inflict(steps []step) {
	var all sync.WaitGroup
	// A fault may overrun its plan.
	locks := map[string]*sync.Mutex{}
	for _, s := range steps {
		for _, thing := range s.things() {
			locks[thing] = new(sync.Mutex)
		}
	}
	for _, s := range steps {
		all.Go(func() {
			time.Sleep(s.at)
			for _, thing := range s.things() {
				locks[thing].Lock()
				defer locks[thing].Unlock()
			}
			r.note("FAULT %s: target %d, variant %d, for %v", s.name, s.target, s.variant, s.lasts)
			s.inject(r, s)
			r.note("MENDED %s", s.name)
		})
	}
	all.Wait()
}
