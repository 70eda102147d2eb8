package conformance

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestVersionsOfClassicGroupRequests(t *testing.T) {
	c := start(t)
	for _, key := range []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup} {
		c.eachVersion(key, func(c conn, _ int16) {
			group := c.newGroup()
			a, b := c.member(group, "a"), c.member(group, "b")
			first := a.join()
			equal(c, "generation, protocol and leader", []any{first.Generation, *first.Protocol, first.LeaderID}, []any{int32(1), "first", a.id})
			c.check("the member id begins with the client's", strings.HasPrefix(a.id, clientID+"-"))
			equal(c, "assignment", string(a.sync(a).MemberAssignment), a.id)
			c.expect("a heartbeat", c.heartbeat(a.claim), nil)

			b.beginJoin()
			a.learnsOfRebalance()
			c.expect("a sync meanwhile", a.sync().ErrorCode, kerr.RebalanceInProgress)
			old, metadata := a.claim, map[string]string{}
			for _, m := range a.join().Members {
				metadata[m.MemberID] = string(m.ProtocolMetadata)
			}
			equal(c, "what a follower learns of the others", b.endJoin().Members, nil)
			equal(c, "what the leader learns", metadata, map[string]string{a.id: "a", b.id: "b"})
			equal(c, "generations", []int32{a.generation, b.generation}, []int32{2, 2})

			waiting := b.syncRequest()
			b.send(waiting)
			left := a.sync(b)
			c.check("a member that was left out gets an empty assignment", left.ErrorCode == 0 && len(left.MemberAssignment) == 0)
			equal(c, "assignment", string(receive[*kmsg.SyncGroupResponse](b.conn, waiting).MemberAssignment), b.id)
			c.expect("a heartbeat of the old generation", c.heartbeat(old), kerr.IllegalGeneration)

			c.expect("leave", c.leave(a.claim), nil)
			c.expect("leave again", c.leave(a.claim), kerr.UnknownMemberID)
			c.expect("a heartbeat after leaving", c.heartbeat(a.claim), kerr.UnknownMemberID)
			b.learnsOfRebalance()
			equal(c, "the next leader", b.join().LeaderID, b.id)
		})
	}
}

func TestJoinGroupChecksItsInput(t *testing.T) {
	c := start(t)
	group := c.newGroup()
	form(c.member(group, "a"))
	for name, test := range map[string]struct {
		change func(*member)
		want   *kerr.Error
	}{
		"no group":          {func(m *member) { m.request.Group = "" }, kerr.InvalidGroupID},
		"a short session":   {func(m *member) { m.request.SessionTimeoutMillis = shortestSession - 1 }, kerr.InvalidSessionTimeout},
		"a long session":    {func(m *member) { m.request.SessionTimeoutMillis = 1_800_001 }, kerr.InvalidSessionTimeout},
		"another type":      {func(m *member) { m.request.ProtocolType = "connect" }, kerr.InconsistentGroupProtocol},
		"another protocol":  {func(m *member) { m.request.Protocols[0].Name = "second" }, kerr.InconsistentGroupProtocol},
		"no protocols":      {func(m *member) { m.request.Protocols = nil }, kerr.InconsistentGroupProtocol},
		"an unknown member": {func(m *member) { m.id = "nobody" }, kerr.UnknownMemberID},
		"an unknown group":  {func(m *member) { m.id, m.request.Group = "nobody", unique() }, kerr.UnknownMemberID},
	} {
		m := c.member(group, "b")
		test.change(m)
		c.expect(name, c.settled(func() int16 { return m.tryJoin().ErrorCode }), test.want)
	}
	equal(c, "state", c.describeGroup(group).State, "Stable")
}

func TestOnlyAChangeOrTheLeaderStartsARebalance(t *testing.T) {
	c := start(t)
	group := c.newGroup()
	a, b := c.member(group, "a"), c.member(group, "b")
	form(a, b)
	equal(c, "generation after a follower repeats its join", b.join().Generation, a.generation)
	c.expect("the leader's heartbeat", c.heartbeat(a.claim), nil)

	a.beginJoin()
	b.learnsOfRebalance()
	b.join()
	a.endJoin()
	a.sync(a, b)

	// This is how a cooperative member says that it has given partitions up.
	b.request.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "second"}, {Name: "first"}}
	b.beginJoin()
	a.learnsOfRebalance()
	equal(c, "the protocol that both support", a.join().Protocol, new("first"))
	equal(c, "generation", b.endJoin().Generation, 4)
}

func TestClassicMembersTimeOut(t *testing.T) {
	t.Parallel()
	for name, stall := range map[string]func(a, b *member){
		"silent past its session": func(a, b *member) {
			b.request.SessionTimeoutMillis = shortestSession
			form(a, b)
			a.learnsOfRebalance()
		},
		"not rejoining, as past max.poll.interval.ms": func(a, b *member) {
			a.request.RebalanceTimeoutMillis, b.request.RebalanceTimeoutMillis = shortestSession, shortestSession
			form(a, b)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t)
			group := c.newGroup()
			a, b := c.member(group, "a"), c.member(group, "b")
			stall(a, b)
			equal(c, "members of the next generation", len(a.join().Members), 1)
			c.expect("the late one's heartbeat", c.heartbeat(b.claim), kerr.UnknownMemberID)
		})
	}
}

func TestStaticMembers(t *testing.T) {
	c := start(t)
	group, p := c.newGroup(), c.topic(1)
	static := func(name string) *member {
		m := c.member(group, name)
		m.instance = &name
		return m
	}
	a, b := static("a"), static("b")
	form(a, b)

	b2 := static("b")
	equal(c, "generation after a restart", b2.join().Generation, a.generation)
	equal(c, "assignment after a restart", string(b2.sync().MemberAssignment), b.id)
	c.expect("the leader's heartbeat", c.heartbeat(a.claim), nil)
	c.expect("the old process's heartbeat", c.heartbeat(b.claim), kerr.FencedInstanceID)
	c.expect("its commit", c.commitOffset(b.claim, p, 1), kerr.FencedInstanceID)
	c.expect("its join", b.tryJoin().ErrorCode, kerr.FencedInstanceID)

	a2 := static("a")
	resp := a2.join()
	c.check("a restarted leader is told to skip the assignment", resp.LeaderID == a2.id && resp.SkipAssignment && len(resp.Members) == 2)
	a3 := static("a")
	a3.conn = a3.at(kmsg.JoinGroup, 8)
	resp = a3.join()
	c.check("before v9 it is not told that it leads", resp.LeaderID == a2.id && len(resp.Members) == 0 && resp.Generation == a.generation)

	c.expect("an operator removes an unknown instance", c.leave(claim{group: group, instance: new("z")}), kerr.UnknownMemberID)
	c.expect("an operator removes one", c.leave(claim{group: group, instance: a.instance}), nil)
	b2.learnsOfRebalance()
}

func TestVersionsOfDescribeGroups(t *testing.T) {
	start(t).eachVersion(kmsg.DescribeGroups, func(c conn, version int16) {
		group := c.newGroup()
		unknown := c.describeGroup(group)
		equal(c, "state of an unknown group", unknown.State, "Dead")
		c.expect("an unknown group", unknown.ErrorCode, map[bool]*kerr.Error{true: kerr.GroupIDNotFound}[version >= 6])

		m := c.member(group, "a")
		m.join()
		equal(c, "state", c.describeGroup(group).State, "CompletingRebalance")
		m.sync(m)
		got := c.describeGroup(group)
		equal(c, "group", []string{got.State, got.ProtocolType, got.Protocol}, []string{"Stable", "opaque", "first"})
		equal(c, "operations, which were not asked for", got.AuthorizedOperations, math.MinInt32)
		c.check("the host begins with a slash", strings.HasPrefix(got.Members[0].ClientHost, "/"))
		equal(c, "members", got.Members, []kmsg.DescribeGroupsResponseGroupMember{{MemberID: m.id, ClientID: clientID,
			ClientHost: got.Members[0].ClientHost, ProtocolMetadata: []byte("a"), MemberAssignment: []byte(m.id)}})
		c.leave(m.claim)
		becomes(c, "state", func() string { return c.describeGroup(group).State }, "Empty")
	})
}

// listed returns the group's entry in a list, if it has one.
func (c conn) listed(group string, req *kmsg.ListGroupsRequest) (groups []kmsg.ListGroupsResponseGroup) {
	c.Helper()
	c.expect("ListGroups", c.settled(func() int16 {
		resp := call[*kmsg.ListGroupsResponse](c, req)
		groups = slices.DeleteFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group != group })
		return resp.ErrorCode
	}), nil)
	return groups
}

func TestVersionsOfListGroups(t *testing.T) {
	c := start(t)
	group := c.newGroup()
	form(c.member(group, "a"))
	c.eachVersion(kmsg.ListGroups, func(c conn, version int16) {
		want := []kmsg.ListGroupsResponseGroup{{Group: group, ProtocolType: "opaque"}}
		if version >= 4 {
			want[0].GroupState = "Stable"
			equal(c, "in another state", c.listed(group, &kmsg.ListGroupsRequest{StatesFilter: []string{"Empty"}}), nil)
		}
		if version >= 5 {
			want[0].GroupType = "classic"
			equal(c, "of another type", c.listed(group, &kmsg.ListGroupsRequest{TypesFilter: []string{"consumer"}}), nil)
		}
		equal(c, "unfiltered", c.listed(group, &kmsg.ListGroupsRequest{}), want)
		equal(c, "filtered, in any case", c.listed(group, &kmsg.ListGroupsRequest{StatesFilter: []string{"stable"}, TypesFilter: []string{"Classic"}}), want)
	})
}

func TestVersionsOfDeleteGroups(t *testing.T) {
	c := start(t)
	p := c.topic(1)
	c.eachVersion(kmsg.DeleteGroups, func(c conn, _ int16) {
		m := c.member(c.newGroup(), "a")
		remove := func() int16 {
			return call[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{m.group}}).Groups[0].ErrorCode
		}
		c.expect("an unknown group", remove(), kerr.GroupIDNotFound)
		form(m)
		c.expect("commit", c.commitOffset(m.claim, p, 1), nil)
		c.expect("with a member", remove(), kerr.NonEmptyGroup)
		c.leave(m.claim)
		c.expect("empty", remove(), nil)
		equal(c, "its offset", c.committed(m.group, p), -1)
		equal(c, "its entry in the list", c.listed(m.group, &kmsg.ListGroupsRequest{}), nil)
	})
}
