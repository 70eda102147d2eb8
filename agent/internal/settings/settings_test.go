package settings

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

const (
	day = 24 * time.Hour
	// released stands for an agent that does not show its flags.
	released time.Duration = 0
)

var setting = topicconfig.ProducerExpiry

func times(flag time.Duration) Flags {
	return Flags{Times: map[*topicconfig.Setting]time.Duration{setting: flag}}
}

// cluster is a real state, and the agent that holds slot 0.
type cluster struct {
	*testing.T
	*Keeper
	own  time.Duration
	stop func()

	mu     sync.Mutex
	state  *state.State
	roster *metadata.Roster
}

func story(t *testing.T, name string, v format.Version, tell func(*cluster)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c := &cluster{T: t, state: state.New(), stop: func() {}}
			c.state.Format = v
			defer func() { c.stop() }()
			tell(c)
		})
	})
}

func (c *cluster) Holds(int) bool { return true }

func (c *cluster) View(read func(*state.State)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	read(c.state)
}

func (c *cluster) Roster() (r *metadata.Roster) {
	c.View(func(*state.State) { r = c.roster })
	return r
}

func (c *cluster) AppendAll(_ context.Context, commands ...state.Command) (outcomes []metadata.Outcome) {
	for _, command := range commands {
		c.View(func(s *state.State) {
			entry, err := state.DecodeEntry(state.EncodeEntry(state.Header{Format: s.Format, Writer: 1, Counter: s.Count + 1}, state.EncodeCommand(command)))
			rig.Must(c, err)
			results, err := s.Apply(entry)
			rig.Must(c, err)
			outcomes = append(outcomes, metadata.Outcome{Result: results[0]})
		})
	}
	return outcomes
}

// beside says which other agents run.
func (c *cluster) beside(others ...time.Duration) {
	r := &metadata.Roster{}
	for _, flag := range append(others, c.own) {
		m := &metadata.Member{}
		if flag != released {
			m.Flags = times(flag).Shown()
		}
		r.Members = append(r.Members, m)
	}
	c.View(func(*state.State) { c.roster = r })
}

// restart starts the agent, and then a client makes a topic.
func (c *cluster) restart(own time.Duration, others ...time.Duration) {
	c.stop()
	c.own = own
	c.beside(others...)
	c.start(times(own))
}

func (c *cluster) start(own Flags) {
	c.Keeper = New(c, own, slog.New(slog.DiscardHandler))
	rig.Must(c, c.Found(c.Context()))
	ctx, cancel := context.WithCancel(c.Context())
	c.stop = func() { cancel(); synctest.Wait() }
	go c.Keeper.Run(ctx)
	c.AppendAll(ctx, &state.CreateTopic{Name: "t", Partitions: 1})
}

func (c *cluster) after(d, want time.Duration, says string) {
	c.Helper()
	time.Sleep(d)
	synctest.Wait()
	rig.Same(c, want, c.InForce(setting)())
	c.says(setting.Flag, says)
}

func (c *cluster) says(flag, says string) {
	c.Helper()
	if said := c.Overruled()[flag]; !strings.Contains(said, says) || says == "" && said != "" {
		c.Fatalf("it says %q, and should say %q", said, says)
	}
}

func TestFlags(t *testing.T) {
	const almost, rest = agreeTime - time.Minute, 2 * time.Minute
	story(t, "a new cluster takes its first agent's", format.V2, func(c *cluster) {
		c.restart(time.Second)
		c.after(0, time.Second, "")
	})
	story(t, "one that differs never shortens, even while the other restarts", format.V2, func(c *cluster) {
		c.restart(time.Second, day)
		c.after(2*day, day, "on another agent")
		c.beside()
		c.after(time.Hour, day, "cluster config set")
	})
	story(t, "a rolling restart shortens once it is over", format.V2, func(c *cluster) {
		c.restart(day)
		c.restart(time.Hour, day, day)
		c.beside(time.Hour, time.Hour)
		c.after(almost, day, "for 10m")
		c.beside(time.Hour, time.Hour, day)
		c.after(rest, day, "on another agent")
		c.beside(time.Hour, time.Second)
		c.after(almost, day, "for 10m")
		c.after(rest, time.Hour, "")
	})
	story(t, "a single agent that forgets its flag waits out the old value", format.V2, func(c *cluster) {
		c.restart(2 * day)
		c.restart(day)
		c.after(2*day-time.Minute, 2*day, "for 48h")
		c.after(rest, day, "")
	})
	story(t, "a longer one holds at once, and is remembered if it lasts", format.V2, func(c *cluster) {
		c.restart(day)
		c.restart(30 * day)
		c.after(almost, 30*day, "")
		c.restart(day)
		c.after(0, day, "")
		c.restart(30 * day)
		c.after(almost+rest, 30*day, "")
		c.restart(day)
		c.after(0, 30*day, "cluster config set")
	})
	story(t, "what an administrator sets comes first", format.V2, func(c *cluster) {
		c.restart(30 * day)
		c.AppendAll(c.Context(), &state.AlterConfigs{Changes: []state.ConfigChange{{Name: setting.ClusterName, Value: "5000"}}})
		c.after(0, 5*time.Second, "cluster config unset")
		c.restart(day)
		c.after(0, 5*time.Second, "")
		c.AppendAll(c.Context(), &state.AlterConfigs{Reset: true})
		c.after(0, 30*day, "cluster config set")
	})
	story(t, "before the upgrade is finalized", format.V1, func(c *cluster) {
		c.restart(time.Hour, released)
		c.after(day, forever, "")
		c.beside(2 * time.Hour)
		c.after(almost, forever, "on another agent")
		c.after(rest, 2*time.Hour, "on another agent")
		c.restart(time.Second)
		c.after(day-time.Minute, forever, "upgrade finalize")
		c.after(rest, time.Second, "")
		c.View(func(s *state.State) { s.Format = format.V2 })
		c.after(rest, time.Second, "")
	})
}
