//go:build faults

package faults

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/test/rig"
)

// The faults here are an operator's, or the loss of a store.

// expectRefusal starts one more agent, which must end without having served.
func (r *run) expectRefusal(where, etcd, prefix string) {
	stray := rig.Start(r.t, "an agent on "+where,
		millrace(r.t, "agent", "--etcd", etcd, "--store", r.store.url(prefix), "--listen", "127.0.0.1:0", "--http", ""), nil)
	defer stray.Kill()
	for began := time.Now(); stray.Running() && !strings.Contains(stray.Log(), serving) && time.Since(began) < rig.Patience; {
		time.Sleep(tick / 2)
	}
	if r.note("an agent on %s: %s", where, stray.Log()); stray.Running() || strings.Contains(stray.Log(), serving) {
		r.t.Errorf("an agent on %s was not refused", where)
	}
}

func startOnCopyOfEtcd(r *run, s step) {
	snapshot, err := r.members[s.target].Snapshot()
	if err != nil {
		r.note("taking a snapshot: %v", err)
		return
	}
	drill := rig.StartEtcd(r.t, 1)
	defer drill.Members[0].Kill()
	drill.Members[0].Restore(snapshot)
	drill.Members[0].Restart()
	r.expectRefusal("a copy of etcd", drill.URLs(), storePrefix)
}

func startOnCopyOfBucket(r *run, s step) {
	// With no agent left, and nothing written since, it would be a move and no mistake.
	rig.Eventually(r.t, "an agent to be ready", func() (err error) {
		for _, a := range r.agents {
			if _, err = get(a.http, "/readyz"); err == nil {
				break
			}
		}
		return err
	})
	prefix := fmt.Sprint("copy-", s.variant)
	for _, part := range []string{backup.NameplateName, backup.Prefix} { // all of it would outlast the schedule
		r.store.copy(storePrefix+"/"+part, prefix+"/"+part)
	}
	r.expectRefusal("a copy of the bucket", strings.Join(r.etcdURLs, ","), prefix)
}

// damageBackup lasts until the agents have replaced the chain, since a recovery would need it.
func damageBackup(r *run, s step) {
	const prefix = storePrefix + "/" + backup.Prefix
	names := r.store.names(prefix)
	newest := names[len(names)-1]
	r.note("damaging %s: %v", newest, r.store.flipBit(newest, float64(s.variant%100)/100))
	for began := time.Now(); slices.Contains(r.store.names(prefix), newest); time.Sleep(tick) {
		if time.Since(began) > 3*time.Minute {
			r.t.Errorf("the backup still has %s, which is damaged", newest)
			return
		}
	}
}

// loseEtcd destroys every member's data, and recovers from the bucket. The agents die with it, or run on.
func loseEtcd(r *run, s step) {
	snapshot, noSnapshot := r.members[s.target].Snapshot()
	s.wait()
	for _, a := range r.agents {
		a.life.Lock()
		defer a.life.Unlock()
	}
	began := r.now()
	for _, m := range r.members {
		m.Kill()
	}
	for _, a := range [][]*agent{r.agents, r.agents[:1], nil}[s.variant%3] {
		a.Kill()
	}
	if s.variant/3%4 == 0 && noSnapshot == nil { // the operator tries a snapshot first
		r.restartEtcd(func(m *member) { m.Restore(snapshot) })
		r.expectRefusal("a restored etcd", strings.Join(r.etcdURLs, ","), storePrefix)
	}
	r.restartEtcd((*member).Wipe)

	var report backup.Report
	rig.Eventually(r.t, "the recovery", func() error {
		stdout, stderr, err := rig.Try(millrace(r.t, "recover", "--json", "--quiet-period", "500ms",
			"--etcd", strings.Join(r.etcdURLs, ","), "--store", r.store.url(storePrefix)))
		if r.note("recover: %v\n%s%s", err, stderr, stdout); err != nil {
			return err
		}
		return json.Unmarshal([]byte(stdout), &report)
	})
	r.locked(func() {
		r.history.Losses = append(r.history.Losses, Span{began, r.now()})
		for _, g := range report.Gaps {
			r.history.Gaps = append(r.history.Gaps, Gap{Partition{g.Topic, g.Partition}, g.FirstOffset, g.NextOffset, g.NextOffset + g.MovedRecords})
			if !slices.Contains(report.ShortTopics, g.Topic) || !slices.Contains(r.quickTopics(), g.Topic) {
				continue
			}
			undone := Undone{Partition{g.Topic, g.Partition}, g.FirstOffset, g.NextOffset}
			for _, a := range report.Aborted {
				if a.Topic == g.Topic && a.Partition == g.Partition {
					undone.From = min(undone.From, a.FirstOffset)
				}
			}
			r.history.Undone = append(r.history.Undone, undone)
		}
	})
	for _, a := range r.agents {
		a.relaunch()
	}
}

func (r *run) restartEtcd(meanwhile func(*member)) {
	for _, m := range r.members {
		m.Kill()
	}
	for _, m := range r.members {
		meanwhile(m)
		m.Relaunch()
	}
}
