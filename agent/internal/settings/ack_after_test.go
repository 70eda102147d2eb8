package settings

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

var etcd, bucket = Flags{Quick: true}, Flags{}

func (c *cluster) running(agents ...Flags) {
	r := &metadata.Roster{}
	for _, flags := range agents {
		r.Members = append(r.Members, &metadata.Member{Flags: flags.Shown()})
	}
	c.View(func(*state.State) { c.roster = r })
}

// restartAmong starts the first of the agents.
func (c *cluster) restartAmong(agents ...Flags) {
	c.stop()
	c.running(agents...)
	c.start(agents[0])
}

func (c *cluster) quickAfter(d time.Duration, want bool, says string) {
	c.Helper()
	time.Sleep(d)
	synctest.Wait()
	var quick bool
	c.View(func(s *state.State) { quick = topicconfig.Quick(nil, s.Defaults, s.QuickByFlags()) })
	rig.Same(c, want, quick)
	c.says(ackAfterFlag, says)
}

func TestAckAfter(t *testing.T) {
	const almost, rest = agreeTime - time.Minute, 2 * time.Minute
	story(t, "a new cluster takes it at once, and any agent takes it back", format.V2, func(c *cluster) {
		c.restartAmong(etcd, etcd)
		c.quickAfter(0, true, "")
		c.AppendAll(c.Context(), &state.AllowQuick{Topics: []uint32{1}, Seen: math.MaxUint64})
		c.View(func(s *state.State) { rig.Same(c, 1, len(s.Quick)) })
		c.running(etcd, bucket)
		c.quickAfter(lookInterval, false, "bucket on another agent")
		c.View(func(s *state.State) { rig.Same(c, 0, len(s.Quick)) }) // or commits would not wait for the bucket
	})
	story(t, "one agent never weakens, even when it is left alone", format.V2, func(c *cluster) {
		c.restartAmong(etcd, bucket)
		c.quickAfter(time.Hour, false, "bucket on another agent")
		c.restartAmong(etcd)
		c.quickAfter(time.Hour, false, "one agent cannot")
	})
	story(t, "a rolling restart changes it once it is over", format.V2, func(c *cluster) {
		c.restartAmong(bucket)
		c.restartAmong(etcd, etcd)
		c.quickAfter(almost, false, "for 10m")
		c.running(etcd, etcd, bucket)
		c.quickAfter(rest, false, "another agent")
		c.running(etcd, etcd, etcd)
		c.quickAfter(almost, false, "for 10m")
		c.quickAfter(rest, true, "")
		c.restartAmong(etcd)
		c.quickAfter(time.Hour, true, "")
	})
	story(t, "an agent with its own etcd is the cluster", format.V2, func(c *cluster) {
		c.restartAmong(bucket)
		c.restartAmong(Flags{Quick: true, Sole: true})
		c.quickAfter(0, true, "")
	})
	story(t, "what an administrator sets comes first", format.V2, func(c *cluster) {
		set := func(value string) {
			c.AppendAll(c.Context(), &state.AlterConfigs{Changes: []state.ConfigChange{{Name: topicconfig.AckAfter, Value: value}}})
		}
		c.restartAmong(etcd)
		set("bucket")
		c.quickAfter(0, false, "cluster config unset")
		set("etcd")
		c.restartAmong(bucket)
		c.quickAfter(time.Hour, true, "")
	})
	story(t, "before the upgrade is finalized", format.V1, func(c *cluster) {
		c.restartAmong(etcd, etcd)
		c.quickAfter(time.Hour, false, "upgrade finalize")
		c.View(func(s *state.State) { s.Format = format.V2 })
		c.quickAfter(lookInterval, true, "")
	})
}
