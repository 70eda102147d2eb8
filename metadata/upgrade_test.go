package metadata

import (
	"errors"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

// foundAtFormat1 leaves the cluster as the first release founds one.
func (c *testCluster) foundAtFormat1() {
	plate := Nameplate{Format: format.V1, ClusterID: "old", Incarnation: 1}
	_, err := c.client().Put(c.Context(), keysUnder("").cluster(), toJSON(cluster{Nameplate: plate}))
	rig.Must(c, err)
	c.bucket.nameplate = &plate
}

func TestANewClusterHasTheNewestFormat(t *testing.T) {
	if j := newCluster(t).join(1); j.Format() != format.Newest || j.ReadyToFinalize() {
		t.Fatalf("it has format %d", j.Format())
	}
}

func TestFinalizeWaitsForOlderAgents(t *testing.T) {
	c := newCluster(t)
	c.foundAtFormat1()
	a, b, etcd := c.join(1), c.join(2), c.client()
	lease, err := etcd.Grant(t.Context(), 600)
	rig.Must(t, err)
	// It is one that has been asked to stop, and whose address a newer agent has taken.
	old := Member{NodeID: 2, Addresses: []string{"old-host:9092"}, Version: "v0.9", Reads: format.V1, Draining: true}
	_, err = etcd.Put(t.Context(), a.etcd.keys.agent(uint64(lease.ID)), toJSON(old), clientv3.WithLease(lease.ID))
	rig.Must(t, err)
	if err := a.Finalize(rig.Patiently(t), format.V2); !errors.Is(err, ErrOlderAgents) || !strings.Contains(err.Error(), "old-host:9092 (v0.9)") {
		t.Fatalf("got %v", err)
	}
	c.until("the older agent to be seen", func() bool { return !a.ReadyToFinalize() })
	entries, _ := a.EntriesAfter(0)
	for _, raw := range entries.Entries {
		if entry, err := state.DecodeEntry(raw); err != nil || entry.Format != format.V1 {
			t.Fatalf("before the switch an entry has format %d (%v)", entry.Format, err)
		}
	}

	_, err = etcd.Revoke(t.Context(), lease.ID)
	rig.Must(t, err)
	c.until("the cluster to be ready", a.ReadyToFinalize)
	if err := a.Finalize(rig.Patiently(t), format.Newest+1); !errors.Is(err, ErrOlderAgents) {
		t.Fatalf("a format that nobody knows gave %v", err)
	}
	rig.Must(t, a.Finalize(rig.Patiently(t), format.V2))
	c.drawIDs(2, a, b)
	if b.Format() != format.V2 || b.ReadyToFinalize() || a.Stats().Divergences+b.Stats().Divergences > 0 {
		t.Fatalf("the other agent has format %d, and %+v", b.Format(), b.Stats())
	}
}

// corrupt changes an agent's state behind the journal's back, as bad memory or a bug might.
func (a *testAgent) corrupt() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.state.Transactions["ghost"] = &state.Transaction{}
}

func TestAnAgentThatHasDivergedReloads(t *testing.T) {
	for name, writer := range map[string]int{"it writes": 0, "another writes": 1} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			agents := []*testAgent{c.join(1), c.join(2)}
			c.agree(agents...)
			agents[0].corrupt()
			for want := range int64(3) {
				if got := ask(c, agents[writer], &state.NewProducer{}).ID; got != want+1 {
					t.Fatalf("id %d follows %d", got, want)
				}
			}
			c.agree(agents...)
			c.until("the alarm", func() bool { return agents[0].Stats().Divergences == 1 })
		})
	}
}

func TestALoneAgentIsCheckedAgainstTheCheckpoint(t *testing.T) {
	c := newCluster(t)
	j := c.join(1)
	j.corrupt()
	c.do(j, &state.NewProducer{})
	rig.Must(t, j.checkpoint(rig.Patiently(t)))
	c.until("the reload", func() (mended bool) {
		j.View(func(s *state.State) { mended = len(s.Transactions) == 0 })
		return mended && j.Stats().Divergences == 1
	})
}
