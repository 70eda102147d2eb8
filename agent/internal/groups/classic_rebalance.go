package groups

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/metadata/state"
)

// classic is what only a group on the classic protocol uses.
type classic struct {
	// invited holds the ids that were handed out with MEMBER_ID_REQUIRED, and until when.
	invited map[string]time.Time
	// supporters counts the members that support each protocol, and joined those whose JoinGroup waits.
	supporters map[string]int
	joined     int
	// joinsEnd is when the rebalance goes on without those who have not joined.
	joinsEnd time.Time
	// gatherUntil is set during the first rebalance, which waits for members that it cannot know of:
	// for InitialDelay after each one, up to this time.
	gatherUntil time.Time
}

// rebalance starts one, or moves along the one under way.
func (g *group) rebalance() {
	if g.Phase != state.AwaitingJoins {
		g.Phase, g.joinsEnd = state.AwaitingJoins, g.after(g.rebalanceTimeout())
		for _, m := range g.members {
			m.owes = time.Time{}
			g.endSync(m, kerr.RebalanceInProgress.Code)
		}
	}
	if !g.gatherUntil.IsZero() {
		if wait := min(g.c.config.InitialDelay, time.Until(g.gatherUntil)); wait > 0 && len(g.members) > 0 {
			g.joinsEnd = g.after(wait)
			return
		}
		g.finishJoin()
	}
	g.finishJoinIfAllIn()
}

// resumeRebalance carries on with one that the last coordinator left.
func (g *group) resumeRebalance() {
	switch g.Phase {
	case state.AwaitingJoins:
		for _, m := range g.members {
			if m.Epoch == g.Generation { // it may never have learnt its id, and would be waited for in vain
				g.remove(m, "the coordinator changed while it was joining")
			}
		}
		g.joinsEnd = g.after(g.rebalanceTimeout())
		g.finishJoinIfAllIn()
	case state.AwaitingAssignment:
		for _, m := range g.members {
			m.owes = g.after(g.rebalanceTimeout())
		}
	}
}

func (g *group) wakeRebalance(now time.Time) {
	maps.DeleteFunc(g.invited, func(_ string, until time.Time) bool { return g.passed(until, now) })
	if g.Phase == state.AwaitingJoins && g.passed(g.joinsEnd, now) {
		g.finishJoin()
	}
	g.finishJoinIfAllIn()
}

func (g *group) rebalanceTimeout() (longest time.Duration) {
	for _, m := range g.members {
		longest = max(longest, millis(m.RebalanceTimeoutMs))
	}
	return longest
}

func (g *group) finishJoinIfAllIn() {
	allIn := g.joined == len(g.members) && len(g.invited) == 0 && g.gatherUntil.IsZero()
	if g.Phase == state.AwaitingJoins && (allIn || len(g.members) == 0) {
		g.finishJoin()
	}
}

// finishJoin makes the next generation, of those who have joined and the static members.
func (g *group) finishJoin() {
	g.gatherUntil = time.Time{}
	leader := g.members[g.Leader]
	for m := range g.inOrder() {
		if m.joining == nil && m.InstanceID == "" {
			g.remove(m, "it did not join the rebalance in time")
		} else if m.joining != nil && (leader == nil || leader.joining == nil) {
			leader = m
		}
	}
	if len(g.members) == 0 {
		g.GroupHeader = state.GroupHeader{Generation: g.Generation + 1, ProtocolType: g.ProtocolType}
		return
	}
	if g.joined == 0 { // only absent static members: nobody can lead until one is back, or all have expired
		g.joinsEnd = g.after(max(g.rebalanceTimeout(), minSessionTimeout))
		return
	}
	g.Generation++
	g.Phase, g.Leader, g.Protocol, g.joined = state.AwaitingAssignment, leader.id, g.chooseProtocol(), 0
	g.c.config.Logger.Info("a group has a new generation", "group", g.id, "generation", g.Generation, "members", len(g.members))
	syncsEnd := g.after(g.rebalanceTimeout())
	for _, m := range g.members {
		if m.owes = syncsEnd; m.joining != nil {
			g.answerJoin(m, m.joining)
			m.joining = nil
		}
	}
}

// chooseProtocol lets each member vote for its favourite among those that all support.
func (g *group) chooseProtocol() string {
	votes := map[string]int{}
	for _, m := range g.members {
		if i := slices.IndexFunc(m.Protocols, g.allSupport); i >= 0 {
			votes[m.Protocols[i].Name]++
		}
	}
	return mostVoted(votes)
}

// endWaits fails the member's requests that wait.
func (g *group) endWaits(m *member, code int16) {
	if m.joining != nil {
		g.answer(m.joining.done, code)
		m.joining = nil
		g.joined--
	}
	g.endSync(m, code)
}
