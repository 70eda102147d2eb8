package groups

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// While a group changes protocol by a rolling restart, it is incremental and has classic members too. For those, a
// JoinGroup says what they own and moves them a step towards their targets, SyncGroup tells them what they have, and
// a heartbeat asks them to join again when there is another step to take. Their generation is their member epoch.

// mayMix is false in format 1, whose agents would refuse such members' commits.
func (g *group) mayMix() (may bool) {
	g.c.journal.View(func(s *state.State) { may = s.Format >= format.V2 })
	return may && g.ProtocolType == state.ConsumerProtocolType
}

// upgrade makes a classic group with members incremental. Each keeps what it has, or else nothing changes and it says why.
func (g *group) upgrade() (problem string) {
	if !g.mayMix() {
		return "the group has members with group.protocol=classic that cannot be joined: stop them all first, or run `millrace upgrade finalize`"
	}
	converted, taken := map[*member]state.GroupMember{}, partitionSet{}
	for m := range g.inOrder() {
		assigned, plain := g.assignedBy(m.Assignment)
		if _, readable := g.ownedByClassic(&m.GroupMember); !plain || !readable {
			return "the group's classic members use an assignor of their own: stop them all before changing protocol"
		}
		to := m.GroupMember
		to.Epoch, to.PreviousEpoch, to.Assignment, to.Assigned = g.Generation, g.Generation, nil, g.claim(assigned, taken)
		to.Target = state.SortedPartitions(to.Assigned)
		converted[m] = to
	}
	for m := range g.inOrder() {
		// A cooperative member may not yet have given back what the last rebalance took from it.
		to := converted[m]
		owned, _ := g.ownedByClassic(&to)
		to.Revoking = g.claim(owned, taken)
		g.endWaits(m, kerr.RebalanceInProgress.Code)
		g.set(m, to)
		g.keepAlive(m)
		m.owes = time.Time{}
	}
	g.GroupHeader = state.GroupHeader{Incremental: true, Generation: g.Generation + 1, ProtocolType: g.ProtocolType}
	g.gatherUntil = time.Time{}
	return ""
}

// claim returns those of some partitions that are not taken, and takes them.
func (g *group) claim(partitions, taken partitionSet) map[state.PartitionID]int32 {
	claimed := map[state.PartitionID]int32{}
	for id := range partitions {
		if !taken[id] {
			claimed[id], taken[id] = g.Generation, true
		}
	}
	return claimed
}

// downgradeIfDue makes the group classic once all its members are. It waits until they share an epoch, which
// becomes their generation, so that none is put out with commits yet to make.
func (g *group) downgradeIfDue() {
	if g.Generation != g.TargetEpoch || !g.anyProtocolSuits(len(g.members)) {
		return
	}
	for _, m := range g.members {
		if !m.Reconciled(g.TargetEpoch) {
			return
		}
	}
	g.GroupHeader = state.GroupHeader{Generation: g.Generation, ProtocolType: g.ProtocolType, Protocol: g.chooseProtocol()}
	for m := range g.inOrder() {
		g.set(m, state.GroupMember{InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost, SessionTimeoutMs: m.SessionTimeoutMs,
			RebalanceTimeoutMs: m.RebalanceTimeoutMs, Topics: m.Topics, Epoch: g.Generation - 1, Protocols: m.Protocols, Assignment: g.encodedAssignment(m)})
	}
	g.rebalance() // one of them must learn that it leads
}

func (g *group) anyProtocolSuits(members int) bool {
	return slices.Contains(slices.Collect(maps.Values(g.supporters)), members)
}

// joinMixed is join for an incremental group with members.
func (g *group) joinMixed(req *kmsg.JoinGroupRequest, joiner state.GroupMember, wait *joinWait) int16 {
	owned, readable := g.ownedByClassic(&joiner)
	classics := 0
	for _, m := range g.members {
		if m.Classic() {
			classics++
		}
	}
	suits := func(p state.GroupProtocol) bool { return g.supporters[p.Name] == classics }
	if !g.mayMix() || req.ProtocolType != g.ProtocolType || !readable || !slices.ContainsFunc(joiner.Protocols, suits) {
		return kerr.InconsistentGroupProtocol.Code
	}
	old, code := g.joining(req, joiner.InstanceID)
	if code != 0 {
		return code
	}
	if old != nil {
		joiner.InstanceID, joiner.Target, joiner.Assigned = old.InstanceID, old.Target, old.Assigned
		if old.id == req.MemberID {
			joiner.Epoch, joiner.PreviousEpoch, joiner.Revoking = old.Epoch, old.PreviousEpoch, old.Revoking
		}
	}
	if code := g.admits(old, &joiner); code != 0 {
		return code
	}
	m := old
	if old == nil || old.id != req.MemberID {
		id := g.idFor(req, joiner, wait)
		if m = (&member{id: id}); id == "" {
			return 0
		}
	}
	g.followTopics()
	if old == nil || !slices.Equal(old.Topics, joiner.Topics) || len(old.Matched) > 0 {
		g.Generation++
	}
	if old != nil && old != m {
		g.remove(old, "its instance has joined again")
	}
	g.set(m, joiner)
	g.retarget()
	g.reconcile(m, owned)
	m.owes = g.after(millis(m.RebalanceTimeoutMs))
	resp := wait.resp
	resp.Generation, resp.ProtocolType, resp.Protocol, resp.MemberID = m.Epoch, new(g.ProtocolType), new(m.Protocols[0].Name), m.id
	g.keepAlive(m)
	g.answer(wait.done, 0)
	return 0
}

// syncMixed is sync for a classic member of an incremental group.
func (g *group) syncMixed(m *member, wait *syncWait) {
	wait.resp.ProtocolType, wait.resp.Protocol, wait.resp.MemberAssignment = new(g.ProtocolType), new(m.Protocols[0].Name), g.encodedAssignment(m)
	m.owes = time.Time{}
	g.keepAlive(m)
	g.answer(wait.done, 0)
}

// mustRejoin reports whether a classic member of an incremental group has a step to take, and then gives it its time for that.
func (g *group) mustRejoin(m *member) bool {
	g.followTopics()
	must := m.Epoch != g.Generation || len(m.Revoking) > 0 || slices.ContainsFunc(m.Target, func(id state.PartitionID) bool { return g.owners[id] == nil })
	if must {
		m.owes = cmp.Or(m.owes, g.after(millis(m.RebalanceTimeoutMs)))
	}
	return must
}
