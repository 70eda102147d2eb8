//go:build servers

package metadata

import (
	"fmt"
	"testing"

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
