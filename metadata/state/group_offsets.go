package state

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

// GroupOffset is a group's position in one partition.
type GroupOffset struct {
	Offset      int64
	LeaderEpoch int32
	// copied is set if it was committed on the source of a copy.
	copied   bool
	Metadata string
	// RetentionMs, unless zero, is how long after its commit it may expire, whatever the cluster's retention.
	RetentionMs int64
	// place is where it was committed. order tells which of two commits came later.
	place, order uint64
	stamp        Stamp
}

func (o GroupOffset) weight() int { return offsetWeight + len(o.Metadata) }

func codeGroupOffset(c *codec, o *GroupOffset) {
	num(c, &o.Offset)
	num(c, &o.LeaderEpoch)
	text(c, &o.Metadata)
	num(c, &o.RetentionMs)
}

func codeOffsets(c *codec, offsets *map[PartitionID]GroupOffset) {
	tableBy(c, offsets, PartitionID.Compare, codePartitionID, codeStoredOffset)
}

func codeStoredOffset(c *codec, o *GroupOffset) {
	codeGroupOffset(c, o)
	num(c, &o.place)
	num(c, &o.order)
	if codeStamp(c, &o.stamp); !c.first {
		flag(c, &o.copied)
	}
}

// CommittedMs is when it was committed, or zero in format 1.
func (o GroupOffset) CommittedMs() int64 { return o.stamp.TimeMs }

// Unstable reports whether an open transaction holds an offset for the partition.
func (g *Group) Unstable(id PartitionID) bool {
	for _, offsets := range g.pending {
		if _, held := offsets[id]; held {
			return true
		}
	}
	return false
}

// Claim is who a request says it is from. A client outside the group has generation -1 and no ids.
type Claim struct {
	MemberID, InstanceID string
	// Generation is the member epoch in an incremental group.
	Generation int32
}

// CommitOffsets stores a group's offsets, if the claim is good, and makes the group if need be.
// Offsets of topics that have been deleted meanwhile are passed over.
type CommitOffsets struct {
	Group string
	Claim
	// KnowsEpochs is set if the request's version can carry a member epoch, and its errors.
	KnowsEpochs bool
	Offsets     map[PartitionID]GroupOffset
	// In is set if the offsets are to be pending until a transaction ends.
	In *CommitTransaction
}

// CommitTransaction names the transaction of a CommitOffsets.
type CommitTransaction struct {
	ID       string
	Producer Producer
	// AddsGroup is set under transaction version 2. Under version 1 the group must have been added to
	// a transaction that began by the place Seen, so that a delayed commit stays out of the next one.
	AddsGroup bool
	Seen      uint64
}

func (*CommitOffsets) kind() commandKind { return kindCommitOffsets }

func (o *CommitOffsets) code(c *codec) {
	text(c, &o.Group)
	text(c, &o.MemberID)
	text(c, &o.InstanceID)
	num(c, &o.Generation)
	flag(c, &o.KnowsEpochs)
	tableBy(c, &o.Offsets, PartitionID.Compare, codePartitionID, codeGroupOffset)
	optional(c, &o.In, func(c *codec, t *CommitTransaction) {
		text(c, &t.ID)
		codeProducer(c, &t.Producer)
		flag(c, &t.AddsGroup)
		num(c, &t.Seen)
	})
}

func (t *CommitTransaction) check(s *State, group string) Refusal {
	if r := s.checkOwner(t.ID, t.Producer); r == ProducerFenced {
		return StaleProducerEpoch // as for Produce
	} else if r != "" {
		return r
	}
	open := s.Transactions[t.ID].Open
	var added bool
	if open != nil {
		_, added = open.Groups[group]
	}
	switch {
	case !t.AddsGroup && (!added || open.Place > t.Seen):
		return InvalidTransactionState
	case !added && open != nil && len(open.Groups) >= MaxTransactionGroups:
		return OverCap
	}
	return ""
}

func (o *CommitOffsets) checkClaim(g *Group) Refusal {
	anonymous := o.Generation < 0 && o.MemberID == "" && o.InstanceID == ""
	switch {
	case g != nil && g.Shares():
		return UnknownGroup
	case o.Generation < 0 && (g == nil || len(g.Members) == 0):
		return ""
	case anonymous && o.In != nil: // from before KIP-447, when the producer's epoch was all the fencing
		return ""
	case g == nil && o.KnowsEpochs && o.In == nil:
		return UnknownGroup
	case g == nil:
		return IllegalGeneration
	case g.Incremental:
		return o.checkEpoch(g.Members[o.MemberID])
	}
	if m := g.Members[o.MemberID]; m == nil || o.InstanceID != "" && o.InstanceID != m.InstanceID {
		for _, other := range g.Members {
			if o.InstanceID != "" && other.InstanceID == o.InstanceID {
				return InstanceFenced
			}
		}
		return UnknownMember
	}
	switch {
	case o.Generation != g.Generation:
		return IllegalGeneration
	case g.Phase == AwaitingAssignment && o.In == nil:
		return RebalanceInProgress
	}
	return ""
}

// checkEpoch lets an older epoch commit for partitions that the member has had ever since (KIP-1251):
// its epoch may rise while a commit is on its way.
func (o *CommitOffsets) checkEpoch(m *GroupMember) Refusal {
	stale := StaleMemberEpoch
	if o.In != nil || m != nil && m.Classic() {
		stale = IllegalGeneration
	}
	switch {
	case m == nil:
		return UnknownMember
	case !o.KnowsEpochs && o.In == nil && !m.Classic():
		return RequestTooOld
	case o.Generation == m.Epoch:
		return ""
	case o.Generation > m.Epoch:
		return stale
	}
	for id := range o.Offsets {
		since, has := m.Assigned[id]
		if !has {
			since, has = m.Revoking[id]
		}
		if !has || o.Generation < since {
			return stale
		}
	}
	return ""
}

func (o *CommitOffsets) apply(s *State) Result {
	if o.In != nil {
		if r := o.In.check(s, o.Group); r != "" {
			return refuse(r)
		}
	}
	if r := o.checkClaim(s.Groups[o.Group]); r != "" {
		return refuse(r)
	}
	return o.store(s)
}

func (o *CommitOffsets) store(s *State) Result {
	g := s.Groups[o.Group]
	maps.DeleteFunc(o.Offsets, func(id PartitionID, _ GroupOffset) bool { return s.Partition(id) == nil })
	if len(o.Offsets) == 0 {
		return Result{}
	}
	weight, replaced := 0, o.destination(g)
	for id, offset := range o.Offsets {
		weight += offset.weight()
		if old, ok := replaced[id]; ok {
			weight -= old.weight()
		}
	}
	if g = s.admitGroup(o.Group, weight); g == nil {
		return refuse(OverCap)
	}
	if o.In != nil {
		s.openTransaction(o.In.ID).Groups[o.Group] = struct{}{}
		if g.pending[o.In.Producer.ID] == nil {
			g.pending[o.In.Producer.ID] = map[PartitionID]GroupOffset{}
		}
	}
	s.lastGroupChange++
	for _, id := range SortedPartitions(o.Offsets) {
		offset := o.Offsets[id]
		if offset.place, offset.order = s.Count, s.lastGroupChange; o.In == nil {
			s.putOffset(g, id, offset)
		} else {
			o.destination(g)[id] = offset
		}
	}
	return Result{}
}

func (o *CommitOffsets) destination(g *Group) map[PartitionID]GroupOffset {
	switch {
	case g == nil:
		return nil
	case o.In != nil:
		return g.pending[o.In.Producer.ID]
	}
	return g.Offsets
}

// endPendingOffsets publishes or drops the offsets that a producer's transaction holds in a group.
// The group may not exist.
func (s *State) endPendingOffsets(group string, producerID int64, commit bool) {
	g := s.Groups[group]
	if g == nil {
		return
	}
	s.keptGroups.willChange(group)
	for _, id := range SortedPartitions(g.pending[producerID]) {
		offset := g.pending[producerID][id]
		current, exists := g.Offsets[id]
		if commit {
			s.saveOffset(group, id, offset)
		}
		if !commit || current.order > offset.order || s.Partition(id) == nil {
			s.groupBytes -= offset.weight()
			continue
		}
		if exists {
			s.groupBytes -= current.weight()
		}
		s.putOffset(g, id, offset)
	}
	delete(g.pending, producerID)
}

// dropOffsets forgets the offsets of a group that drop picks, pending ones too.
func (s *State) dropOffsets(group string, drop func(PartitionID, GroupOffset) bool) {
	g := s.Groups[group]
	s.dropCommitted(g, drop)
	for producerID, offsets := range g.pending {
		if s.dropFrom(g, offsets, drop, func(id PartitionID) { delete(offsets, id) }); len(offsets) == 0 {
			delete(g.pending, producerID)
		}
	}
}

func (s *State) dropCommitted(g *Group, drop func(PartitionID, GroupOffset) bool) {
	s.dropFrom(g, g.Offsets, drop, func(id PartitionID) { s.removeOffset(g, id) })
}

func (s *State) dropFrom(g *Group, offsets map[PartitionID]GroupOffset, drop func(PartitionID, GroupOffset) bool, remove func(PartitionID)) {
	var dropped []PartitionID
	for id, offset := range offsets {
		if drop(id, offset) {
			dropped = append(dropped, id)
		}
	}
	// Whether a deleted topic's offset gets a tombstone depends on whether its heir's is still there.
	slices.SortFunc(dropped, PartitionID.Compare)
	for _, id := range dropped {
		s.keptGroups.willChange(g.id)
		s.groupBytes -= offsets[id].weight()
		remove(id)
	}
}

// dropTopicOffsets forgets every group's offsets in a deleted topic, unless that would take long. Pending ones stay if the
// topic is held, since their transactions may still commit.
func (s *State) dropTopicOffsets(topic uint32) {
	if s.groupBytes > searchedGroupBytes && s.Format >= format.V2 {
		return
	}
	inTopic := func(id PartitionID, _ GroupOffset) bool { return id.Topic == topic }
	for group, g := range s.Groups {
		if s.Deleted[topic] != nil {
			s.dropCommitted(g, inTopic)
		} else {
			s.dropOffsets(group, inTopic)
		}
	}
}

// DeleteOffsets removes a group's offsets, except in topics that its members subscribe to.
// It answers for each partition.
type DeleteOffsets struct {
	answers[[]Refusal]
	Group      string
	Partitions []PartitionID
}

func (*DeleteOffsets) kind() commandKind { return kindDeleteOffsets }

func (d *DeleteOffsets) code(c *codec) {
	text(c, &d.Group)
	list(c, &d.Partitions, codePartitionID)
}

func (d *DeleteOffsets) apply(s *State) Result {
	g := s.Groups[d.Group]
	switch {
	case g == nil || g.Shares():
		return refuse(UnknownGroup)
	case len(g.Members) > 0 && g.ProtocolType != ConsumerProtocolType:
		return refuse(GroupNotEmpty)
	}
	subscribed, doomed, parts := g.subscriptions(s), map[PartitionID]bool{}, make([]Refusal, len(d.Partitions))
	for i, id := range d.Partitions {
		if doomed[id] = !subscribed(id.Topic); !doomed[id] {
			parts[i] = TopicSubscribed
		}
	}
	s.dropOffsets(d.Group, func(id PartitionID, _ GroupOffset) bool { return doomed[id] })
	return d.answer(parts)
}

// ExpireOffsets forgets the offsets that nobody has needed since the place Through: those committed by
// then, in a group that has been empty since then or whose members do not subscribe to the topic.
// One with a retention of its own is timed by the ticks instead.
// It also forgets groups that have neither members nor offsets, and no update after BareThrough.
type ExpireOffsets struct {
	Through, BareThrough uint64
}

func (*ExpireOffsets) kind() commandKind { return kindExpireOffsets }

func (e *ExpireOffsets) code(c *codec) {
	num(c, &e.Through)
	num(c, &e.BareThrough)
}

func (e *ExpireOffsets) expired(s *State, g *Group) func(PartitionID, GroupOffset) bool {
	var subscribed func(uint32) bool
	return func(id PartitionID, offset GroupOffset) bool {
		if s.Partition(id) == nil {
			return true
		}
		old := offset.place <= e.Through && (len(g.Members) > 0 || g.Updated <= e.Through)
		if offset.RetentionMs != 0 {
			old = s.ElapsedSince(offset.place) >= offset.RetentionMs
		}
		if !old || g.Unstable(id) {
			return false
		}
		if subscribed == nil {
			subscribed = g.subscriptions(s)
		}
		return !subscribed(id.Topic)
	}
}

func (e *ExpireOffsets) bare(g *Group) bool {
	return len(g.Members)+len(g.Offsets)+len(g.pending) == 0 && g.Updated <= e.BareThrough && !g.Shares()
}

// Commands implements Sweep.
func (e *ExpireOffsets) Commands(s *State, pause func()) (commands []Command) {
	for group, g := range s.Groups {
		var due []PartitionID
		if e.bare(g) {
			commands = append(commands, &ForgetOffsets{*e, group, nil})
		}
		expired := e.expired(s, g)
		for id, offset := range g.Offsets {
			if expired(id, offset) {
				due = append(due, id)
			}
			pause()
		}
		for some := range slices.Chunk(due, forgottenAtOnce) {
			commands = append(commands, &ForgetOffsets{*e, group, some})
		}
		pause()
	}
	return sweepIn(s, e, commands)
}

func (e *ExpireOffsets) apply(s *State) Result {
	s.dropAbandonedPieces()
	for id, g := range s.Groups {
		if s.dropOffsets(id, e.expired(s, g)); e.bare(g) {
			s.removeGroup(id)
		}
	}
	return Result{}
}

// ForgetOffsets is ExpireOffsets for one group, and for those of its offsets that it names.
type ForgetOffsets struct {
	ExpireOffsets
	Group      string
	Partitions []PartitionID
}

func (*ForgetOffsets) kind() commandKind { return kindForgetOffsets }

func (f *ForgetOffsets) code(c *codec) {
	f.ExpireOffsets.code(c)
	text(c, &f.Group)
	list(c, &f.Partitions, codePartitionID)
}

func (f *ForgetOffsets) apply(s *State) Result {
	g := s.Groups[f.Group]
	if g == nil {
		return Result{}
	}
	s.keptGroups.willChange(f.Group)
	expired := f.expired(s, g)
	for _, id := range f.Partitions {
		if offset, held := g.Offsets[id]; held && expired(id, offset) {
			s.groupBytes -= offset.weight()
			s.removeOffset(g, id)
		}
	}
	if f.bare(g) {
		s.removeGroup(f.Group)
	}
	return Result{}
}
