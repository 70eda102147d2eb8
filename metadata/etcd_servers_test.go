//go:build servers

package metadata

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

func startEtcd(t *testing.T, quotaBytes int64) []string {
	return rig.StartEtcd(t, 1, fmt.Sprint("--quota-backend-bytes=", quotaBytes)).Endpoints()
}

func TestEachOfThreeMembersMayDie(t *testing.T) {
	etcd := rig.StartEtcd(t, 3)
	c := &testCluster{T: t, urls: etcd.Endpoints(), bucket: &memoryBucket{}}
	a, b := c.join(1), c.join(2)
	var last int64
	for _, member := range etcd.Members {
		member.Kill()
		for _, j := range []*testAgent{a, b} {
			rig.Eventually(t, "an append", func() error {
				result, err := j.Append(rig.Patiently(c), &state.NewProducer{})
				if err == nil && new(state.NewProducer).Answer(result).ID != last+1 {
					t.Fatalf("id %d follows %d: an append was lost or doubled", new(state.NewProducer).Answer(result).ID, last)
				}
				last = max(last, new(state.NewProducer).Answer(result).ID)
				return err
			})
		}
		member.Restart()
	}
	c.agree(a, b)
}

// Its session and its counter are in the snapshot, so the restored etcd takes its entry.
func TestAnAgentThatWasBehindASnapshotIsAnsweredNothingFromItsRestore(t *testing.T) {
	t.Parallel()
	server := rig.StartEtcd(t, 1)
	member, link := server.Members[0], rig.StartProxy(t, strings.TrimPrefix(server.URLs(), "http://"))
	client, err := Connect(t.Context(), Endpoints{URLs: []string{"http://" + link.Addr}}, "")
	rig.Must(t, err)
	defer client.Close()
	etcd := NewEtcd(client, "")
	rig.Must(t, etcd.Pair(t.Context(), &memoryBucket{}))
	j, err := Open(t.Context(), etcd, Config{SessionTTL: 10 * time.Minute})
	rig.Must(t, err)
	defer j.Close()
	rig.Must(t, j.Enter(t.Context()))
	for range 20 {
		_, err := j.Append(rig.Patiently(t), &state.NewProducer{})
		rig.Must(t, err)
	}
	rig.Must(t, etcd.VouchForIdentity(t.Context(), format.V2))

	link.Cut()
	snapshot, err := member.Snapshot()
	rig.Must(t, err)
	member.Restore(snapshot)
	member.Restart()
	before := j.Count()
	link.Heal()
	if _, err := j.Append(rig.Patiently(t), &state.NewProducer{}); err == nil || j.Count() != before || !errors.Is(j.Err(), ErrRestored) {
		t.Fatalf("the append gave %v, the journal went from %d to %d, and it ended with %v", err, before, j.Count(), j.Err())
	}
}
