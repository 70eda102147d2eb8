package groups

import (
	"bytes"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

const (
	// The range of session.timeout.ms is Kafka's default. Outside it, INVALID_SESSION_TIMEOUT.
	minSessionTimeout = 6 * time.Second
	maxSessionTimeout = 30 * time.Minute

	// maxInvitation bounds how long an id that was handed out waits for its JoinGroup, which clients send
	// at once. A rebalance waits for it meanwhile.
	maxInvitation = 45 * time.Second
	// Such ids live only in memory, outside the state's caps, so they are handed out at a bounded rate: about
	// 1,000 a second after a burst of 16,000, which holds them to some 60 MiB. Past it clients are told to retry.
	invitationWeight         = 1 << 10
	invitationBytesPerSecond = 1 << 20
	invitationBurstBytes     = 16 << 20
	// memberIDPrefixBytes is how much of a client's name goes into its member id, which every commit carries.
	memberIDPrefixBytes = 200
)

// joinWait is a JoinGroup that waits for the others.
type joinWait struct {
	resp *kmsg.JoinGroupResponse
	done reply
}

// JoinGroup returns when the member is part of a generation, which may take as long as a rebalance.
func (c *Coordinator) JoinGroup(ctx context.Context, from Client, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	resp := req.ResponseKind().(*kmsg.JoinGroupResponse)
	joiner, code := joinerOf(from, req)
	if code == 0 {
		code = c.serveParked(ctx, req.Group, from.Parked, func(g *group, done reply) {
			if code := g.join(req, joiner, &joinWait{resp, done}); code != 0 {
				g.answer(done, code)
			}
		})
	}
	if code != 0 {
		return RefuseJoin(req, code, req.MemberID)
	}
	return resp
}

// RefuseJoin is the response to a JoinGroup that fails.
func RefuseJoin(req *kmsg.JoinGroupRequest, code int16, memberID string) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{Version: req.Version, ErrorCode: code, Generation: -1, MemberID: memberID}
}

// joinerOf checks a request, and copies what is to be kept of it.
func joinerOf(from Client, req *kmsg.JoinGroupRequest) (m state.GroupMember, code int16) {
	m = state.GroupMember{InstanceID: orEmpty(req.InstanceID), ClientID: from.ID, ClientHost: from.Host,
		SessionTimeoutMs: req.SessionTimeoutMillis, RebalanceTimeoutMs: max(req.RebalanceTimeoutMillis, 0)}
	if req.Version == 0 {
		m.RebalanceTimeoutMs = m.SessionTimeoutMs
	}
	longest, size, named := max(len(req.MemberID), len(m.InstanceID), len(req.ProtocolType)), 0, map[string]bool{}
	for _, p := range req.Protocols {
		if longest, size = max(longest, len(p.Name)), size+len(p.Name)+len(p.Metadata); size > MaxMemberBytes {
			return m, kerr.MessageTooLarge.Code
		}
		if !named[p.Name] {
			named[p.Name], m.Protocols = true, append(m.Protocols, state.GroupProtocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
		}
	}
	switch timeout := millis(m.SessionTimeoutMs); {
	case timeout < minSessionTimeout || timeout > maxSessionTimeout:
		return m, kerr.InvalidSessionTimeout.Code
	case longest > MaxNameBytes:
		return m, kerr.InvalidRequest.Code
	case req.ProtocolType == "" || len(m.Protocols) == 0 || named[""]:
		return m, kerr.InconsistentGroupProtocol.Code
	case req.ProtocolType == state.ConsumerProtocolType:
		m.Topics = subscribedTopics(m.Protocols)
	}
	return m, 0
}

// subscribedTopics reads the list with which every version of a consumer's metadata begins. It
// returns nil if there is none.
func subscribedTopics(protocols []state.GroupProtocol) (topics []string) {
	for _, p := range protocols {
		r := kbin.Reader{Src: p.Metadata}
		r.Int16()
		for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
			topics = append(topics, r.String())
		}
		if !r.Ok() {
			return nil
		}
	}
	return sortedSet(topics)
}

func sortedSet(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func newMemberID(prefix string) string {
	return strings.ToValidUTF8(prefix[:min(len(prefix), memberIDPrefixBytes)], "") + "-" + rand.Text()
}

// join returns an error code, or else has answered or parked the request.
func (g *group) join(req *kmsg.JoinGroupRequest, joiner state.GroupMember, wait *joinWait) int16 {
	if g.Incremental && len(g.members) > 0 && !g.Shares() {
		return g.joinMixed(req, joiner, wait)
	}
	if g.Shares() || len(g.members) > 0 && (req.ProtocolType != g.ProtocolType || !slices.ContainsFunc(joiner.Protocols, g.allSupport)) {
		return kerr.InconsistentGroupProtocol.Code
	}
	m, code := g.joining(req, joiner.InstanceID)
	if code != 0 {
		return code
	}
	if m != nil {
		joiner.InstanceID, joiner.Epoch, joiner.Assignment = m.InstanceID, m.Epoch, m.Assignment
	}
	if code := g.admits(m, &joiner); code != 0 {
		g.finishJoinIfAllIn() // it may have been the invitation that the others waited for
		return code
	}
	switch {
	case m == nil:
		g.joinNew(req, joiner, wait)
	case req.MemberID == "":
		g.takeOver(m, joiner, wait)
	default:
		g.rejoin(m, joiner, wait)
	}
	return 0
}

func (g *group) allSupport(p state.GroupProtocol) bool { return g.supporters[p.Name] == len(g.members) }

// joining returns the member that a JoinGroup is from, or whose instance it is. It is nil for a new one.
func (g *group) joining(req *kmsg.JoinGroupRequest, instance string) (*member, int16) {
	m := g.instances[instance]
	if _, invited := g.invited[req.MemberID]; invited && m == nil {
		delete(g.invited, req.MemberID)
	} else if req.MemberID != "" {
		return g.find(req.MemberID, req.InstanceID)
	}
	return m, 0
}

// idFor returns a new member's id, or else "", and has then answered the request.
func (g *group) idFor(req *kmsg.JoinGroupRequest, joiner state.GroupMember, wait *joinWait) string {
	switch {
	case req.MemberID != "":
		return req.MemberID
	case joiner.InstanceID != "":
		return newMemberID(joiner.InstanceID)
	case req.Version < 4:
		return newMemberID(joiner.ClientID)
	case !g.c.invitations.AllowN(time.Now(), invitationWeight+len(g.id)):
		g.answer(wait.done, kerr.CoordinatorLoadInProgress.Code)
	default: // so that a client whose JoinGroup times out does not leave a member behind each time
		id := newMemberID(joiner.ClientID)
		g.invited[id] = g.after(min(millis(joiner.SessionTimeoutMs), maxInvitation))
		*wait.resp = *RefuseJoin(req, kerr.MemberIDRequired.Code, id)
		g.answer(wait.done, 0)
	}
	return ""
}

func (g *group) joinNew(req *kmsg.JoinGroupRequest, joiner state.GroupMember, wait *joinWait) {
	m := &member{id: g.idFor(req, joiner, wait)}
	if m.id == "" {
		return
	}
	if len(g.members) == 0 {
		g.GroupHeader = state.GroupHeader{Generation: g.Generation, ProtocolType: req.ProtocolType, Leader: m.id, Phase: state.AwaitingJoins}
		g.gatherUntil = time.Now().Add(max(millis(joiner.RebalanceTimeoutMs), g.c.config.InitialDelay))
	}
	joiner.Epoch = g.Generation
	g.set(m, joiner)
	g.parkJoin(m, wait)
}

// takeOver gives a static member's seat to its restarted process, and fences the one before.
func (g *group) takeOver(old *member, joiner state.GroupMember, wait *joinWait) {
	g.endWaits(old, kerr.FencedInstanceID.Code)
	g.remove(old, "its instance has joined again")
	m, leader := &member{id: newMemberID(joiner.InstanceID)}, g.Leader
	g.set(m, joiner)
	if leader == old.id {
		g.Leader = m.id
	}
	// While an assignment is awaited, the leader is making it for the old id. And with other topics, the
	// old assignment would leave the member reading the wrong ones.
	if g.Phase != state.Settled || g.chooseProtocol() != g.Protocol || !slices.Equal(old.Topics, m.Topics) || g.owesRejoin(&old.GroupMember) {
		g.parkJoin(m, wait)
		return
	}
	g.answerJoin(m, wait)
	if wait.resp.Version >= 9 {
		wait.resp.SkipAssignment = g.Leader == m.id
	} else { // it cannot be told to skip, so it must not learn that it leads
		wait.resp.LeaderID, wait.resp.Members = leader, nil
	}
}

func (g *group) rejoin(m *member, joiner state.GroupMember, wait *joinWait) {
	same := slices.EqualFunc(m.Protocols, joiner.Protocols, func(a, b state.GroupProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	// Such a member has only missed its answer. A leader, though, rejoins to ask for a rebalance.
	if same && (g.Phase == state.AwaitingAssignment || g.Phase == state.Settled && g.Leader != m.id) {
		g.answerJoin(m, wait)
		return
	}
	if !same || m.SessionTimeoutMs != joiner.SessionTimeoutMs || m.RebalanceTimeoutMs != joiner.RebalanceTimeoutMs {
		g.set(m, joiner)
	}
	g.parkJoin(m, wait)
}

func (g *group) parkJoin(m *member, wait *joinWait) {
	g.endWaits(m, kerr.RebalanceInProgress.Code) // an earlier request, which its client has given up on
	m.joining = wait
	g.joined++
	g.rebalance()
}

func (g *group) answerJoin(m *member, wait *joinWait) {
	resp := wait.resp
	resp.Generation, resp.ProtocolType, resp.Protocol, resp.LeaderID, resp.MemberID = g.Generation, new(g.ProtocolType), new(g.Protocol), g.Leader, m.id
	if m.id == g.Leader {
		for other := range g.inOrder() {
			metadata, _ := other.Metadata(g.Protocol)
			resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{MemberID: other.id, InstanceID: OrNull(other.InstanceID), ProtocolMetadata: metadata})
		}
	}
	g.keepAlive(m)
	g.answer(wait.done, 0)
}
