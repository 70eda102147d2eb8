package state

import (
	"maps"
	"slices"
)

// GroupProtocol is one way in which a classic member can take part, such as an assignor with its
// subscription. Metadata is opaque.
type GroupProtocol struct {
	Name     string
	Metadata []byte
}

// GroupMember is all that a new coordinator needs to carry on with a member.
type GroupMember struct {
	// InstanceID is empty unless the member is static.
	InstanceID, ClientID, ClientHost     string
	SessionTimeoutMs, RebalanceTimeoutMs int32
	// Topics are those it subscribes to by name, sorted.
	Topics []string
	// Epoch is the member epoch in an incremental group. In a classic one it is the generation that
	// was current when the member first asked to join.
	Epoch int32

	// In a classic group.
	Protocols  []GroupProtocol
	Assignment []byte

	// In an incremental group.
	PreviousEpoch         int32
	Rack, Assignor, Regex string
	// Matched holds the numbers of the topics that Regex matches and the member may see, sorted.
	Matched []uint32
	// Target is what the member is to end up with, sorted. Assigned is what it has been given, and
	// Revoking what it has yet to give back, each with the epoch since which it has had it.
	Target             []PartitionID
	Assigned, Revoking map[PartitionID]int32
}

func codeGroupMember(c *codec, m *GroupMember) {
	text(c, &m.InstanceID)
	text(c, &m.ClientID)
	text(c, &m.ClientHost)
	num(c, &m.SessionTimeoutMs)
	num(c, &m.RebalanceTimeoutMs)
	list(c, &m.Topics, text)
	num(c, &m.Epoch)
	list(c, &m.Protocols, func(c *codec, p *GroupProtocol) {
		text(c, &p.Name)
		blob(c, &p.Metadata)
	})
	blob(c, &m.Assignment)
	num(c, &m.PreviousEpoch)
	text(c, &m.Rack)
	text(c, &m.Assignor)
	text(c, &m.Regex)
	list(c, &m.Matched, num)
	list(c, &m.Target, codePartitionID)
	tableBy(c, &m.Assigned, PartitionID.Compare, codePartitionID, num)
	tableBy(c, &m.Revoking, PartitionID.Compare, codePartitionID, num)
}

// Weight is what the member counts towards MaxGroupBytes. A nil member has none.
func (m *GroupMember) Weight(id string) int {
	if m == nil {
		return 0
	}
	weight := memberWeight + len(id) + len(m.InstanceID) + len(m.ClientID) + len(m.ClientHost) + len(m.Assignment) + len(m.Rack) + len(m.Regex)
	for _, p := range m.Protocols {
		weight += itemWeight + len(p.Name) + len(p.Metadata)
	}
	for _, name := range m.Topics {
		weight += itemWeight + len(name)
	}
	return weight + itemWeight*(len(m.Matched)+len(m.Target)+len(m.Assigned)+len(m.Revoking))
}

// Classic reports whether it speaks the classic protocol. From format 2 such a member may be in an incremental group.
func (m *GroupMember) Classic() bool { return len(m.Protocols) > 0 }

// Metadata returns what a classic member sent for a protocol, and whether it supports that one.
func (m *GroupMember) Metadata(protocol string) ([]byte, bool) {
	for _, p := range m.Protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}

// Subscribed returns the topics that exist and that the member subscribes to, by name or by regex.
func (m *GroupMember) Subscribed(s *State) (topics []*Topic) {
	for _, name := range m.Topics {
		if t := s.TopicNamed(name); t != nil {
			topics = append(topics, t)
		}
	}
	for _, number := range m.Matched {
		if t := s.Topic(number); t != nil {
			if _, named := slices.BinarySearch(m.Topics, t.Name); !named {
				topics = append(topics, t)
			}
		}
	}
	return topics
}

// Reconciled reports whether a member of an incremental group has reached its target.
func (m *GroupMember) Reconciled(targetEpoch int32) bool {
	return m.Epoch == targetEpoch && len(m.Revoking) == 0 && len(m.Assigned) == len(m.Target)
}

// UpdateGroup stores what a coordinator has decided, and makes the group if need be. It is refused as
// Outdated unless it follows the group's last update, so of two agents that both take themselves for
// the coordinator only one is heard. It answers with the group's new version.
type UpdateGroup struct {
	answers[uint64]
	Group   string
	Follows uint64
	Header  GroupHeader
	// Members holds those that are new or changed, and nil for those that have gone.
	Members map[string]*GroupMember
}

func (*UpdateGroup) kind() commandKind { return kindUpdateGroup }

func (u *UpdateGroup) code(c *codec) {
	text(c, &u.Group)
	num(c, &u.Follows)
	codeGroupHeader(c, &u.Header)
	table(c, &u.Members, text, func(c *codec, m **GroupMember) { optional(c, m, codeGroupMember) })
}

func (u *UpdateGroup) apply(s *State) Result {
	var before Group
	if g := s.Groups[u.Group]; g != nil {
		before = *g
	}
	if before.Version != u.Follows {
		return refuse(Outdated)
	}
	weight := 0
	for id, m := range u.Members {
		weight += m.Weight(id) - before.Members[id].Weight(id)
	}
	g := s.admitGroup(u.Group, weight)
	if g == nil {
		return refuse(OverCap)
	}
	for id, m := range u.Members {
		if g.Members[id] = m; m == nil {
			delete(g.Members, id)
		}
	}
	s.lastGroupChange++
	s.putHeader(g, u.Header)
	g.Version, g.Updated = s.lastGroupChange, s.Count
	return u.answer(g.Version)
}

// Split returns the update as commands that each carry at most size bytes of it. They must follow
// each other among their writer's commands. The last one's result is the update's.
func (u *UpdateGroup) Split(size int) (pieces []Command) {
	var c codec
	u.code(&c)
	if len(c.buf) <= size {
		return []Command{u}
	}
	for at := 0; at < len(c.buf); at += size {
		end := min(at+size, len(c.buf))
		pieces = append(pieces, &GroupUpdatePiece{At: at, Bytes: c.buf[at:end], Last: end == len(c.buf)})
	}
	return pieces
}

// GroupUpdatePiece is part of an UpdateGroup too large for one entry. The update takes effect whole,
// with its last piece, or never.
type GroupUpdatePiece struct {
	At    int
	Bytes []byte
	Last  bool
}

func (*GroupUpdatePiece) kind() commandKind { return kindGroupUpdatePiece }

func (p *GroupUpdatePiece) code(c *codec) {
	num(c, &p.At)
	blob(c, &p.Bytes)
	flag(c, &p.Last)
}

func (p *GroupUpdatePiece) apply(s *State) Result {
	var sofar []byte
	if p.At != 0 {
		sofar = s.groupPieces[s.writer.Number]
	}
	if len(sofar) != p.At {
		return refuse(Outdated)
	}
	s.dropAbandonedPieces()
	sofar = append(sofar, p.Bytes...)
	if !p.Last {
		s.groupPieces[s.writer.Number] = sofar
		return Result{}
	}
	delete(s.groupPieces, s.writer.Number)
	var u UpdateGroup
	c := &codec{buf: sofar, reading: true}
	if u.code(c); c.damaged || len(c.buf) > 0 {
		return refuse(InvalidRequest)
	}
	return u.apply(s)
}

// dropAbandonedPieces forgets what sessions left unfinished when they ended.
func (s *State) dropAbandonedPieces() {
	live := map[uint64]bool{}
	for _, session := range s.Sessions {
		live[session.Number] = true
	}
	maps.DeleteFunc(s.groupPieces, func(number uint64, _ []byte) bool { return !live[number] })
}
