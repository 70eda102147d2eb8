package groups

import (
	"bytes"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// syncWait is a SyncGroup that waits for the leader's.
type syncWait struct {
	resp *kmsg.SyncGroupResponse
	done reply
}

// current returns the classic member that a request names, if it is of this generation.
func (g *group) current(id string, instance *string, generation int32) (*member, int16) {
	m, code := g.find(id, instance)
	switch {
	case code != 0:
	case !m.Classic():
		return nil, kerr.UnknownMemberID.Code
	case g.Incremental && generation != m.Epoch, !g.Incremental && generation != g.Generation:
		return nil, kerr.IllegalGeneration.Code
	}
	return m, code
}

// SyncGroup returns the member's assignment, once the leader has sent it.
func (c *Coordinator) SyncGroup(ctx context.Context, from Client, req *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	resp := req.ResponseKind().(*kmsg.SyncGroupResponse)
	if code := c.serveParked(ctx, req.Group, from.Parked, func(g *group, done reply) {
		if code := g.sync(req, &syncWait{resp, done}); code != 0 {
			g.answer(done, code)
		}
	}); code != 0 {
		return &kmsg.SyncGroupResponse{Version: req.Version, ErrorCode: code}
	}
	return resp
}

// sync returns an error code, or else has answered or parked the request.
func (g *group) sync(req *kmsg.SyncGroupRequest, wait *syncWait) int16 {
	m, code := g.current(req.MemberID, req.InstanceID, req.Generation)
	switch {
	case code != 0:
		return code
	case g.Incremental:
		g.syncMixed(m, wait)
		return 0
	case g.Phase == state.AwaitingJoins: // first, since a group that has just become classic may have another protocol
		return kerr.RebalanceInProgress.Code
	case req.ProtocolType != nil && *req.ProtocolType != g.ProtocolType, req.Protocol != nil && *req.Protocol != g.Protocol:
		return kerr.InconsistentGroupProtocol.Code
	case g.Phase == state.AwaitingAssignment && m.id == g.Leader:
		if code := g.assign(req.GroupAssignment); code != 0 {
			return code
		}
	}
	g.endSync(m, kerr.RebalanceInProgress.Code) // an earlier request, which its client has given up on
	m.syncing, m.owes = wait, time.Time{}
	if g.Phase == state.Settled {
		g.endSync(m, 0)
	}
	return 0
}

// assign takes the leader's word. A member that it leaves out gets an empty assignment.
func (g *group) assign(list []kmsg.SyncGroupRequestGroupAssignment) int16 {
	assignments, weight := map[string][]byte{}, g.weight
	for _, a := range list {
		assignments[a.MemberID] = a.MemberAssignment
	}
	for id, m := range g.members {
		if len(assignments[id]) > MaxMemberBytes {
			return kerr.MessageTooLarge.Code
		}
		weight += len(assignments[id]) - len(m.Assignment)
	}
	if weight > maxGroupBytes {
		return kerr.MessageTooLarge.Code
	}
	g.Phase = state.Settled
	for m := range g.inOrder() {
		if to := m.GroupMember; !bytes.Equal(to.Assignment, assignments[m.id]) {
			to.Assignment = bytes.Clone(assignments[m.id])
			g.set(m, to)
		}
		g.endSync(m, 0)
	}
	return 0
}

// endSync answers the member's SyncGroup, if one waits.
func (g *group) endSync(m *member, code int16) {
	if wait := m.syncing; wait != nil {
		wait.resp.ProtocolType, wait.resp.Protocol, wait.resp.MemberAssignment = new(g.ProtocolType), new(g.Protocol), m.Assignment
		m.syncing = nil
		g.keepAlive(m)
		g.answer(wait.done, code)
	}
}

// Heartbeat renews a classic member's session, and returns an error code.
func (c *Coordinator) Heartbeat(ctx context.Context, req *kmsg.HeartbeatRequest) int16 {
	return c.serve(ctx, req.Group, func(g *group, done reply) {
		m, code := g.current(req.MemberID, req.InstanceID, req.Generation)
		if code == 0 {
			if g.keepAlive(m); g.Incremental {
				g.downgradeIfDue()
			}
			if g.Phase == state.AwaitingJoins || g.Incremental && g.mustRejoin(m) {
				code = kerr.RebalanceInProgress.Code
			}
		}
		g.answer(done, code)
	})
}

// LeaveGroup removes members, from a group on either protocol: operators use it on static ones.
func (c *Coordinator) LeaveGroup(ctx context.Context, req *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	leavers := req.Members
	if req.Version < 3 {
		leavers = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	resp := req.ResponseKind().(*kmsg.LeaveGroupResponse)
	resp.ErrorCode = c.serve(ctx, req.Group, func(g *group, done reply) {
		before := len(g.members)
		for _, l := range leavers {
			resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: l.MemberID, InstanceID: l.InstanceID, ErrorCode: g.leave(l)})
		}
		if len(g.members) < before {
			g.membersLeft()
		}
		g.finishJoinIfAllIn()
		g.answer(done, 0)
	})
	if resp.ErrorCode != 0 {
		resp.Members = nil
	} else if req.Version < 3 {
		resp.ErrorCode = resp.Members[0].ErrorCode
	}
	return resp
}

func (g *group) leave(l kmsg.LeaveGroupRequestMember) int16 {
	if _, invited := g.invited[l.MemberID]; invited {
		delete(g.invited, l.MemberID)
		return 0
	}
	if m := g.instances[orEmpty(l.InstanceID)]; m != nil && l.MemberID == "" {
		l.MemberID = m.id
	}
	m, code := g.find(l.MemberID, l.InstanceID)
	if code == 0 {
		g.remove(m, "it asked to, or an operator did")
	}
	return code
}
