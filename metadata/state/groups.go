package state

import (
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/format"
)

const (
	// MaxGroups caps the cluster's groups. Past it a new one is refused with OverCap until others expire.
	MaxGroups = 100_000
	// MaxGroupBytes caps the weight of all groups, members and offsets together, which is roughly
	// their memory in each agent. Past it, what would add weight is refused with OverCap.
	MaxGroupBytes = 256 << 20

	// The weights of things, before the bytes of their texts and lists.
	groupWeight  = 256
	memberWeight = 256
	itemWeight   = 16
	offsetWeight = 64

	// ConsumerProtocolType is the protocol type of consumers, as opposed to Connect's workers and the like.
	ConsumerProtocolType = "consumer"
)

// The refusals of groups.
const (
	IllegalGeneration   Refusal = "the generation is not the group's"
	UnknownMember       Refusal = "the group has no such member"
	RebalanceInProgress Refusal = "the group is rebalancing"
	RequestTooOld       Refusal = "the request is too old for the group's protocol"
	GroupNotEmpty       Refusal = "the group has members"
	UnknownGroup        Refusal = "there is no such group"
	InstanceFenced      Refusal = "another member has the instance id"
	TopicSubscribed     Refusal = "the group subscribes to the topic"
	StaleMemberEpoch    Refusal = "the member's epoch is stale"
)

const (
	kindUpdateGroup commandKind = 30 + iota
	kindGroupUpdatePiece
	kindDeleteGroup
	kindCommitOffsets
	kindDeleteOffsets
	kindExpireOffsets
)

func groupCommands() commandTable {
	return commandTable{
		kindUpdateGroup:      since[UpdateGroup](format.V1),
		kindGroupUpdatePiece: since[GroupUpdatePiece](format.V1),
		kindDeleteGroup:      since[DeleteGroup](format.V1),
		kindCommitOffsets:    since[CommitOffsets](format.V1),
		kindDeleteOffsets:    since[DeleteOffsets](format.V1),
		kindExpireOffsets:    since[ExpireOffsets](format.V1),
		kindStampGroup:       since[StampGroup](format.V2),
		kindForgetOffsets:    since[ForgetOffsets](format.V2),
	}
}

// groupState holds consumer groups and their offsets.
type groupState struct {
	// Groups holds every group by its id.
	Groups map[string]*Group

	// lastGroupChange numbers updates and commits, more finely than places do.
	lastGroupChange uint64
	groupBytes      int
	// groupPieces holds the unfinished update of each session, by its number.
	groupPieces map[uint64][]byte
	keptGroups  keeper[string]
}

func newGroupState() groupState {
	return groupState{Groups: map[string]*Group{}, groupPieces: map[uint64][]byte{}}
}

// codeGroups is the groups' part of a checkpoint.
func (s *State) codeGroups(c *codec) {
	num(c, &s.lastGroupChange)
	num(c, &s.groupBytes)
	table(c, &s.groupPieces, num, blob)
	largeTable(c, &s.Groups, &s.keptGroups, strings.Compare, text, pointed(codeGroup))
}

// GroupPhase is where a classic group stands in a rebalance.
type GroupPhase uint8

// The phases. A group with no members, or on the consumer protocol, is Settled.
const (
	Settled GroupPhase = iota
	AwaitingJoins
	AwaitingAssignment
)

// GroupHeader is what a group's coordinator keeps besides the members.
type GroupHeader struct {
	// Incremental is set for the consumer protocol of KIP-848, and unset for the classic one.
	Incremental bool
	// Generation is the group epoch of an incremental group.
	Generation int32
	// ProtocolType is empty if the group has only ever had offsets.
	ProtocolType string
	// Protocol is the one that the members chose, or the assignor of an incremental group.
	Protocol string

	// Of a classic group.
	Phase  GroupPhase
	Leader string

	// Of an incremental group: the generation that its members' targets are for, and a hash of the
	// subscribed topics and their sizes.
	TargetEpoch int32
	TopicsHash  uint64
}

func codeGroupHeader(c *codec, h *GroupHeader) {
	flag(c, &h.Incremental)
	num(c, &h.Generation)
	text(c, &h.ProtocolType)
	text(c, &h.Protocol)
	num(c, &h.Phase)
	text(c, &h.Leader)
	num(c, &h.TargetEpoch)
	num(c, &h.TopicsHash)
}

// Group is a consumer group.
type Group struct {
	GroupHeader
	// Version names the last update, and is never reused. It is zero if there has been none.
	Version uint64
	// Updated is the place of that update, or of the commit that made the group.
	Updated uint64
	// Members holds them by member id. A member is replaced, never changed.
	Members map[string]*GroupMember
	Offsets map[PartitionID]GroupOffset
	// pending holds the offsets of open transactions, by producer id.
	pending map[int64]map[PartitionID]GroupOffset

	id    string
	stamp Stamp
}

func newGroup() *Group {
	return &Group{Members: map[string]*GroupMember{}, Offsets: map[PartitionID]GroupOffset{}, pending: map[int64]map[PartitionID]GroupOffset{}}
}

func codeGroup(c *codec, g *Group) {
	if c.reading {
		*g = *newGroup()
	}
	codeGroupHeader(c, &g.GroupHeader)
	num(c, &g.Version)
	num(c, &g.Updated)
	codeStamp(c, &g.stamp)
	table(c, &g.Members, text, pointed(codeGroupMember))
	codeOffsets(c, &g.Offsets)
	table(c, &g.pending, num, codeOffsets)
}

// StateName is what Kafka calls the group's state.
func (g *Group) StateName() string {
	switch {
	case len(g.Members) == 0:
		return "Empty"
	case g.Phase == AwaitingJoins:
		return "PreparingRebalance"
	case g.Phase == AwaitingAssignment:
		return "CompletingRebalance"
	case !g.Incremental || g.Shares():
		return "Stable"
	case g.TargetEpoch != g.Generation:
		return "Assigning"
	}
	for _, m := range g.Members {
		if !m.Reconciled(g.TargetEpoch) {
			return "Reconciling"
		}
	}
	return "Stable"
}

// Type is what Kafka calls the group's kind.
func (g *Group) Type() string {
	switch {
	case g.Shares():
		return "share"
	case g.Incremental:
		return "consumer"
	}
	return "classic"
}

// subscriptions returns a test of whether any member may be reading a topic.
func (g *Group) subscriptions(s *State) func(topic uint32) bool {
	read := map[uint32]bool{}
	for _, m := range g.Members {
		if !g.Incremental && len(m.Topics) == 0 { // its metadata is not a consumer's
			return func(uint32) bool { return true }
		}
		for _, t := range m.Subscribed(s) {
			read[t.Number] = true
		}
	}
	return func(topic uint32) bool { return read[topic] }
}

// admitGroup returns the group, made if need be, and counts the weight that the caller is about to add.
// It returns nil, and changes nothing, if either would pass a cap.
func (s *State) admitGroup(id string, weight int) *Group {
	g := s.Groups[id]
	if g == nil {
		weight += groupWeight + len(id)
	}
	if g == nil && len(s.Groups) >= MaxGroups || weight > 0 && s.groupBytes+weight > MaxGroupBytes {
		return nil
	}
	s.keptGroups.willChange(id)
	s.groupBytes += weight
	if g == nil {
		g = newGroup()
		g.id, g.Updated, s.Groups[id] = id, s.Count, g
	}
	return g
}

// removeGroup forgets a group that has no members.
func (s *State) removeGroup(id string) {
	s.keptGroups.willChange(id)
	s.dropOffsets(id, func(PartitionID, GroupOffset) bool { return true })
	s.groupBytes -= groupWeight + len(id)
	s.removeHeader(s.Groups[id])
	delete(s.Groups, id)
}

// DeleteGroup removes a group that has no members, with its offsets.
type DeleteGroup struct {
	Group string
}

func (*DeleteGroup) kind() commandKind { return kindDeleteGroup }

func (d *DeleteGroup) code(c *codec) { text(c, &d.Group) }

func (d *DeleteGroup) apply(s *State) Result {
	switch g := s.Groups[d.Group]; {
	case g == nil:
		return refuse(UnknownGroup)
	case len(g.Members) > 0:
		return refuse(GroupNotEmpty)
	}
	s.dropQueues(s.queuesByGroup[d.Group])
	s.removeGroup(d.Group)
	return Result{}
}

// TopicsVersion is a value that changes whenever a topic is created, grown or deleted.
type TopicsVersion struct {
	last               uint32
	topics, partitions int
}

// TopicsVersion returns the current one.
func (s *State) TopicsVersion() TopicsVersion {
	return TopicsVersion{s.lastTopic, len(s.Topics), s.partitionCount}
}

// SortedPartitions returns a map's keys in order.
func SortedPartitions[V any](m map[PartitionID]V) []PartitionID {
	return slices.SortedFunc(maps.Keys(m), PartitionID.Compare)
}
