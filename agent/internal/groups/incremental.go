package groups

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// A member learns of a change only by a heartbeat, and those are cheap here, so they come sooner while
	// it waits for partitions that another has yet to give back.
	waitingHeartbeatMs = 250

	// The member epochs that are requests.
	joinEpoch        = 0
	leaveEpoch       = -1
	staticLeaveEpoch = -2
)

// incremental is what only a group on the protocol of KIP-848 uses.
type incremental struct {
	// owners holds who has each partition, until it has been given back.
	owners map[state.PartitionID]*member
	// topics is what TopicsHash and matches were last worked out from.
	topics state.TopicsVersion
	// matches holds the topics that each regex in use matches.
	matches map[string][]topicName
}

type (
	heartbeatRequest  = kmsg.ConsumerGroupHeartbeatRequest
	heartbeatResponse = kmsg.ConsumerGroupHeartbeatResponse
)

// ConsumerGroupHeartbeat is the one request of KIP-848: it joins, leaves, subscribes, and moves the member
// a step towards its target. A null field means "as before".
func (c *Coordinator) ConsumerGroupHeartbeat(ctx context.Context, from Client, req *heartbeatRequest) *heartbeatResponse {
	resp := req.ResponseKind().(*heartbeatResponse)
	code, problem := checkHeartbeat(req)
	if code == 0 {
		code = c.serve(ctx, req.Group, func(g *group, done reply) {
			var code int16
			code, problem = g.heartbeat(from, req, resp)
			g.answer(done, code)
		})
	}
	if code != 0 {
		return &heartbeatResponse{Version: req.Version, ErrorCode: code, ErrorMessage: OrNull(problem)}
	}
	return resp
}

func checkHeartbeat(req *heartbeatRequest) (code int16, problem string) {
	invalid, joins := kerr.InvalidRequest.Code, req.MemberEpoch == joinEpoch
	blank := func(s *string) bool { return s != nil && *s == "" }
	size := 0
	for _, name := range req.SubscribedTopicNames {
		size += len(name) + 1
	}
	switch {
	case req.Group == "" || blank(req.InstanceID) || blank(req.RackID):
		return invalid, "the group id, instance id and rack cannot be empty"
	case req.MemberID == "" && (req.Version > 0 || !joins):
		return invalid, "the member id cannot be empty"
	case max(len(req.MemberID), len(orEmpty(req.InstanceID)), len(orEmpty(req.RackID)), len(orEmpty(req.SubscribedTopicRegex))) > MaxNameBytes:
		return invalid, "an id, the rack or the regex is longer than 32,767 bytes"
	case size > MaxMemberBytes:
		return kerr.MessageTooLarge.Code, "the names of the subscribed topics exceed 1 MiB: subscribe by regex"
	case req.MemberEpoch < staticLeaveEpoch || req.MemberEpoch == staticLeaveEpoch && req.InstanceID == nil:
		return invalid, "a member epoch is -1 or more, or -2 with an instance id"
	case joins && (req.RebalanceTimeoutMillis < 0 || req.Topics == nil || len(req.Topics) > 0 || req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil):
		return invalid, "joining needs a rebalance time-out, a subscription and an empty list of partitions"
	case req.ServerAssignor != nil && assignors[*req.ServerAssignor] == nil:
		return kerr.UnsupportedAssignor.Code, "set group.remote.assignor to uniform or range"
	}
	if _, err := regexp.Compile(orEmpty(req.SubscribedTopicRegex)); err != nil {
		return kerr.InvalidRegularExpression.Code, "the subscription is not an RE2 regex: " + err.Error()
	}
	return 0, ""
}

func (g *group) heartbeat(from Client, req *heartbeatRequest, resp *heartbeatResponse) (code int16, problem string) {
	if g.Shares() {
		return kerr.GroupIDNotFound.Code, "the id belongs to a share group: choose another, or delete that one"
	}
	if !g.Incremental && len(g.members) > 0 {
		if req.MemberEpoch != joinEpoch {
			return kerr.UnknownMemberID.Code, ""
		}
		if problem := g.upgrade(); problem != "" {
			return kerr.GroupIDNotFound.Code, problem
		}
	}
	owned := g.ownedBy(req)
	var m *member
	if req.MemberEpoch == joinEpoch {
		if m = g.members[req.MemberID]; req.InstanceID != nil && g.instances[*req.InstanceID] != nil {
			m = g.instances[*req.InstanceID]
			if m.id != req.MemberID && m.Epoch != staticLeaveEpoch && !m.Classic() { // a classic one stops without a word
				return kerr.UnreleasedInstanceID.Code, "another member has this group.instance.id, and has not left or timed out"
			}
		}
		if other := g.members[req.MemberID]; other != nil && (other != m || other.InstanceID != orEmpty(req.InstanceID)) {
			return kerr.FencedInstanceID.Code, "this member id belongs to another instance"
		}
	} else if m, code = g.find(req.MemberID, req.InstanceID); code != 0 {
		return code, ""
	} else if req.MemberEpoch < 0 {
		g.depart(m, req.MemberEpoch)
		resp.MemberID, resp.MemberEpoch = &req.MemberID, req.MemberEpoch
		return 0, ""
	} else if !m.mayClaim(req.MemberEpoch, owned) {
		return kerr.FencedMemberEpoch.Code, "the member must give up its partitions and join again"
	}

	g.followTopics()
	firstToMatch := m != nil && m.Regex != "" && !g.hasMatched(m.Regex)
	to, settings := g.asRequested(m, from, req), g.settings()
	to.SessionTimeoutMs = settings.Number(topicconfig.ConsumerSession)
	if code := g.admits(m, &to); code != 0 {
		return code, "the group has as many members or subscriptions as it may: use several groups"
	}
	if firstToMatch && to.Regex == m.Regex {
		g.shareMatches(m, to.Matched)
	}
	m = g.enrol(m, to, req)
	g.retarget()
	moved := g.reconcile(m, owned)
	g.keepAlive(m)

	resp.MemberID, resp.MemberEpoch, resp.HeartbeatIntervalMillis = &m.id, m.Epoch, settings.Number(topicconfig.ConsumerHeartbeat)
	if !m.Reconciled(g.TargetEpoch) {
		resp.HeartbeatIntervalMillis = waitingHeartbeatMs
	}
	// After an error a client sends every field, as it may have missed an answer.
	if moved || req.RebalanceTimeoutMillis >= 0 && owned != nil && (req.SubscribedTopicNames != nil || req.SubscribedTopicRegex != nil) {
		resp.Assignment = g.assignmentOf(m)
	}
	return 0, ""
}

// mayClaim allows the epoch before the current one, whose answer may have been lost, unless the member
// still uses partitions that are no longer its own.
func (m *member) mayClaim(epoch int32, owned partitionSet) bool {
	if epoch == m.Epoch {
		return true
	}
	for id := range owned {
		if _, assigned := m.Assigned[id]; !assigned {
			return false
		}
	}
	return epoch < m.Epoch && epoch == m.PreviousEpoch && owned != nil
}

func (g *group) depart(m *member, epoch int32) {
	if epoch == leaveEpoch {
		g.remove(m, "it asked to")
		g.membersLeft()
		return
	}
	// A static member keeps its partitions, for its next process, until its session ends.
	to := m.GroupMember
	to.Epoch, to.Revoking, m.owes = staticLeaveEpoch, nil, time.Time{}
	g.set(m, to)
}

// asRequested returns what m, which may be nil, becomes by the fields that a request has.
func (g *group) asRequested(m *member, from Client, req *heartbeatRequest) (to state.GroupMember) {
	if m != nil {
		to = m.GroupMember
	}
	if req.MemberEpoch == joinEpoch {
		to = state.GroupMember{InstanceID: orEmpty(req.InstanceID), ClientID: from.ID, ClientHost: from.Host,
			Target: to.Target, Assigned: to.Assigned}
	}
	if req.RebalanceTimeoutMillis >= 0 {
		to.RebalanceTimeoutMs = req.RebalanceTimeoutMillis
	}
	if req.SubscribedTopicNames != nil {
		to.Topics = sortedSet(req.SubscribedTopicNames)
	}
	to.Rack = *cmp.Or(req.RackID, &to.Rack)
	to.Assignor = *cmp.Or(req.ServerAssignor, &to.Assignor)
	to.Regex = *cmp.Or(req.SubscribedTopicRegex, &to.Regex)
	to.Matched = g.matched(to.Regex, from.MayDescribe)
	return to
}

// enrol makes m, which may be nil, into to, and starts a new group epoch if that bears on the assignment.
func (g *group) enrol(m *member, to state.GroupMember, req *heartbeatRequest) *member {
	if !g.Incremental {
		g.GroupHeader = state.GroupHeader{Incremental: true, Generation: g.Generation, ProtocolType: state.ConsumerProtocolType}
		clear(g.invited)
	}
	differs := m == nil || !slices.Equal(m.Topics, to.Topics) || !slices.Equal(m.Matched, to.Matched) || m.Assignor != to.Assignor
	if req.MemberEpoch == joinEpoch {
		if m != nil {
			g.remove(m, "it has joined again")
		}
		m = &member{id: cmp.Or(req.MemberID, rand.Text())}
		g.set(m, to)
	} else if differs || m.Regex != to.Regex || m.Rack != to.Rack || m.RebalanceTimeoutMs != to.RebalanceTimeoutMs || m.SessionTimeoutMs != to.SessionTimeoutMs {
		g.set(m, to)
	}
	if differs {
		g.Generation++
	}
	return m
}

// reconcile moves a member towards its target, and reports whether what it is assigned has changed. It
// first gives back what it is to lose, in its old epoch; then it gains what others have given back.
func (g *group) reconcile(m *member, owned partitionSet) bool {
	if m.Reconciled(g.TargetEpoch) || g.stillUses(m.Revoking, owned) {
		return false
	}
	to := m.GroupMember
	to.Assigned, to.Revoking, m.owes = map[state.PartitionID]int32{}, maps.Clone(m.Assigned), time.Time{}
	for _, id := range m.Target {
		if since, kept := m.Assigned[id]; kept {
			to.Assigned[id] = since
			delete(to.Revoking, id)
		}
	}
	if g.stillUses(to.Revoking, owned) {
		m.owes = g.after(millis(m.RebalanceTimeoutMs))
	} else {
		if to.Revoking = nil; m.Epoch != g.TargetEpoch {
			to.PreviousEpoch, to.Epoch = m.Epoch, g.TargetEpoch
		}
		for _, id := range m.Target {
			if _, kept := to.Assigned[id]; !kept && (g.owners[id] == nil || g.owners[id] == m) {
				to.Assigned[id] = to.Epoch
			}
		}
	}
	moved := !maps.Equal(m.Assigned, to.Assigned)
	if moved || m.Epoch != to.Epoch || len(m.Revoking) > 0 {
		g.set(m, to)
	}
	return moved
}

// partitionSet is what a member says it uses. Nil means that it did not say.
type partitionSet map[state.PartitionID]bool

// stillUses reports whether a member may be using any of these partitions. Nobody waits for one that has
// been deleted.
func (g *group) stillUses(partitions map[state.PartitionID]int32, owned partitionSet) (uses bool) {
	g.c.journal.View(func(s *state.State) {
		for id := range partitions {
			uses = uses || owned[id] || owned == nil && s.Partition(id) != nil
		}
	})
	return uses
}

func (g *group) ownedBy(req *heartbeatRequest) partitionSet {
	if req.Topics == nil {
		return nil
	}
	owned := partitionSet{}
	g.c.journal.View(func(s *state.State) {
		for _, topic := range req.Topics {
			t := s.TopicWithID(topic.TopicID)
			for _, index := range topic.Partitions {
				if t.Partition(index) != nil {
					owned[state.PartitionID{Topic: t.Number, Index: index}] = true
				}
			}
		}
	})
	return owned
}

func (g *group) assignmentOf(m *member) *kmsg.ConsumerGroupHeartbeatResponseAssignment {
	assignment, assigned := &kmsg.ConsumerGroupHeartbeatResponseAssignment{}, state.SortedPartitions(m.Assigned)
	g.c.journal.View(func(s *state.State) {
		for t, indexes := range ByTopic(s, assigned) {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.ID, Partitions: indexes})
		}
	})
	return assignment
}
