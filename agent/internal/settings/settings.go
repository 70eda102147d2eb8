// Package settings decides the cluster settings that agents also have flags for. On any doubt the one that promises
// more holds: the longer of two times for which something is kept, and the bucket rather than etcd.
package settings

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// lookInterval is how often the agents' flags are compared.
	lookInterval = time.Second
	// appendTimeout bounds an append, which is made again at the next look.
	appendTimeout = 10 * time.Second
)

// Journal is what a Keeper needs of metadata.Journal and metadata.Slots.
type Journal interface {
	View(read func(*state.State))
	AppendAll(ctx context.Context, commands ...state.Command) []metadata.Outcome
	Roster() *metadata.Roster
	Holds(slot int) bool
}

// Flags is one agent's.
type Flags struct {
	// Times has a value for each setting with a Flag.
	Times map[*topicconfig.Setting]time.Duration
	// Quick is set by --ack-after etcd.
	Quick bool
	// Sole is set if the cluster can have no other agent.
	Sole bool
}

// Shown returns the flags as the roster has them.
func (f Flags) Shown() map[string]int64 {
	shown := map[string]int64{}
	if f.Quick {
		shown[state.QuickFlag] = 1
	}
	for setting, value := range f.Times {
		shown[setting.ClusterName] = value.Milliseconds()
	}
	return shown
}

// Keeper follows the agents' flags, and has the state remember what they agree on.
type Keeper struct {
	journal Journal
	own     Flags
	log     *slog.Logger

	mu    sync.Mutex
	votes map[*topicconfig.Setting]standingVote
	// allQuickSince is when two or more agents began to agree on --ack-after etcd, or zero if they do not.
	allQuickSince time.Time
}

type standingVote struct {
	vote
	since time.Time
}

// New returns a Keeper, which starts nothing.
func New(journal Journal, own Flags, log *slog.Logger) *Keeper {
	return &Keeper{journal: journal, own: own, log: log, votes: map[*topicconfig.Setting]standingVote{}}
}

// standing is all that decides one setting at a moment.
type standing struct {
	vote
	stood time.Duration
	// altered is what an administrator has set, and remembered what the state has of the flags. Either may be zero.
	altered, remembered, standard time.Duration
	canRemember, unused           bool
}

func (s standing) had() time.Duration { return cmp.Or(s.remembered, s.standard) }

func (s standing) value() time.Duration {
	switch {
	case s.altered != 0:
		return s.altered
	case !s.canRemember:
		return s.unremembered(s.standard, s.stood)
	}
	return max(s.longest, s.had())
}

func (k *Keeper) look(setting *topicconfig.Setting) standing {
	members := k.journal.Roster().Members
	s := standing{vote: vote{longest: k.own.Times[setting].Truncate(time.Millisecond), several: len(members) > 1}, standard: setting.DefaultDuration()}
	for _, m := range members {
		ms, shown := m.Flags[setting.ClusterName]
		s.longest, s.partial = max(s.longest, time.Duration(ms)*time.Millisecond), s.partial || !shown
	}
	k.journal.View(func(st *state.State) {
		s.altered, s.remembered = setting.Duration(st.Defaults[setting.ClusterName]), time.Duration(st.Flags[setting.ClusterName])*time.Millisecond
		s.canRemember, s.unused = st.Format >= format.V2, len(st.Topics) == 0
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.votes[setting].vote != s.vote {
		k.votes[setting] = standingVote{s.vote, time.Now()}
	}
	s.stood = time.Since(k.votes[setting].since)
	return s
}

// InForce returns a function that gives the value to expire by.
func (k *Keeper) InForce(setting *topicconfig.Setting) func() time.Duration {
	return func() time.Duration { return k.look(setting).value() }
}

// ByFlags returns the value that holds unless an administrator has set another, or that will once it has stood.
func (k *Keeper) ByFlags(setting *topicconfig.Setting) time.Duration {
	s := k.look(setting)
	if !s.canRemember {
		return s.longest
	}
	return max(s.longest, s.had())
}

// Found gives a new cluster its first agent's flags, and any cluster this one's --ack-after bucket. Call it once the agent is in the roster.
func (k *Keeper) Found(ctx context.Context) error {
	if err := k.rememberAckAfter(ctx, true); err != nil {
		return err
	}
	return k.remember(ctx, func(s standing) bool { return s.unused && !s.several && s.remembered == 0 })
}

func (k *Keeper) remember(ctx context.Context, due func(standing) bool) error {
	var commands []state.Command
	for setting := range k.own.Times {
		if s := k.look(setting); s.canRemember && !s.partial && s.longest != s.had() && due(s) {
			commands = append(commands, &state.RememberFlag{Setting: setting.ClusterName, Was: s.remembered.Milliseconds(), Ms: s.longest.Milliseconds()})
		}
	}
	return k.append(ctx, commands...)
}

func (k *Keeper) append(ctx context.Context, commands ...state.Command) error {
	ctx, cancel := context.WithTimeout(ctx, appendTimeout)
	defer cancel()
	for _, outcome := range k.journal.AppendAll(ctx, commands...) {
		if outcome.Err != nil {
			return fmt.Errorf("storing the agents' flags as cluster settings: %w", outcome.Err)
		}
	}
	return nil
}

// Run works until ctx ends, and logs each change in what Overruled says.
func (k *Keeper) Run(ctx context.Context) {
	for said, more := map[string]string{}, true; more; more = wait.For(ctx, lookInterval) {
		_ = k.rememberAckAfter(ctx, false)
		if k.journal.Holds(0) {
			_ = k.remember(ctx, func(s standing) bool { return s.stood >= s.wait(s.had()) })
		}
		overruled := k.Overruled()
		for flag, why := range overruled {
			if said[flag] != why {
				k.log.Warn("a flag of this agent is not in force", "flag", flag, "detail", why)
			}
		}
		said = overruled
	}
}

// Overruled says, by flag, why those of this agent that are not in force are not, and what to do.
func (k *Keeper) Overruled() map[string]string {
	overruled := map[string]string{}
	for setting, own := range k.own.Times {
		if why := k.look(setting).overrules(setting.ClusterName, own.Truncate(time.Millisecond)); why != "" {
			overruled[setting.Flag] = why
		}
	}
	if why := k.lookAtAckAfter().overrules(); k.own.Quick && why != "" {
		overruled[ackAfterFlag] = why
	}
	return overruled
}

func (s standing) overrules(name string, own time.Duration) string {
	switch {
	case s.value() == own || s.altered != 0 && own == s.standard:
		return ""
	case s.altered != 0:
		return fmt.Sprintf("It is %v here, but %s is set to %v for the cluster. Drop the flag, or run `millrace cluster config unset %[2]s`.", own, name, s.altered)
	case s.longest > own:
		return fmt.Sprintf("It is %v here and %v on another agent, and the longer holds. Give all agents the same.", own, s.longest)
	case s.canRemember:
		return fmt.Sprintf("It is %v here, but the cluster has %v, which holds until no agent has asked for more for %v. "+
			"Correct the flag, or run `millrace cluster config set %s=VALUE`.", own, s.had(), s.wait(s.had()), name)
	case s.several || own == s.standard:
		return "" // an upgrade is under way, and nothing differs
	}
	return fmt.Sprintf("It is %v here, but one agent cannot shorten what it does not know: nothing expires by it for %v. "+
		"Run `millrace upgrade finalize`, and then `millrace cluster config set %s=VALUE`.", own, max(s.standard, own), name)
}
