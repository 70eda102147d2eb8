package conformance

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func note(metadata string) func(*kmsg.OffsetCommitRequestTopicPartition) {
	return func(p *kmsg.OffsetCommitRequestTopicPartition) { p.Metadata, p.LeaderEpoch = &metadata, 3 }
}

func TestVersionsOfOffsetCommit(t *testing.T) {
	c := start(t)
	p := c.topic(1)
	c.eachVersion(kmsg.OffsetCommit, func(c conn, version int16) {
		if version == 0 && !onMillrace {
			c.Skip("Kafka kept these in ZooKeeper")
		}
		who := outsider(c.newGroup())
		c.expect("commit", c.commitOffset(who, p, 9), nil)
		c.expect("a lower one", c.commitOffset(who, p, 5, note("kept")), nil)
		c.expect("too much metadata", c.commitOffset(who, p, 1, note(strings.Repeat("x", 4097))), kerr.OffsetMetadataTooLarge)
		c.expect("an unknown partition", c.commitOffset(who, p.sibling(1), 1), kerr.UnknownTopicOrPartition)
		unknown := map[bool]*kerr.Error{false: kerr.UnknownTopicOrPartition, true: kerr.UnknownTopicID}[version >= 10]
		c.expect("an unknown topic", c.commitOffset(who, partition{topic: unique(), id: [16]byte{9}}, 1), unknown)
		offsets, _ := c.fetchOffsets(who, false)
		equal(c, "offsets", offsets, []fetchedOffset{{Offset: 5, Metadata: new("kept"), LeaderEpoch: map[bool]int32{false: -1, true: 3}[version >= 6]}})
		equal(c, "listed", c.listed(who.group, &kmsg.ListGroupsRequest{}), []kmsg.ListGroupsResponseGroup{{Group: who.group, GroupState: "Empty", GroupType: "classic"}})
		if version >= 1 {
			stray := claim{group: c.newGroup(), id: "nobody", generation: 1}
			toldWhy := version >= 9 && target != "kafka3" // whose coordinator predates that error
			c.expect("a member of no group", c.commitOffset(stray, p, 1), map[bool]*kerr.Error{false: kerr.IllegalGeneration, true: kerr.GroupIDNotFound}[toldWhy])
		}
	})
}

func TestCommitIsAnsweredInTheOrderAsked(t *testing.T) {
	c := start(t)
	p, order := c.topic(4), []int32{2, 0, 3, 1}
	req := &kmsg.OffsetCommitRequest{Group: c.newGroup(), Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: p.topic, TopicID: p.id,
		Partitions: each(order, func(index int32) kmsg.OffsetCommitRequestTopicPartition {
			return kmsg.OffsetCommitRequestTopicPartition{Partition: index}
		})}}}
	equal(c, "partitions", each(call[*kmsg.OffsetCommitResponse](c, req).Topics[0].Partitions, func(answer kmsg.OffsetCommitResponseTopicPartition) int32 {
		c.expect("commit", answer.ErrorCode, nil)
		return answer.Partition
	}), order)
}

func TestVersionsOfOffsetFetch(t *testing.T) {
	c := start(t)
	who, p := outsider(c.newGroup()), c.topic(3)
	c.expect("commit", c.commitOffset(who, p.sibling(1), 5, note("kept")), nil)
	c.eachVersion(kmsg.OffsetFetch, func(c conn, version int16) {
		if version == 0 && !onMillrace {
			c.Skip("Kafka kept these in ZooKeeper")
		}
		kept := fetchedOffset{Partition: 1, Offset: 5, Metadata: new("kept"), LeaderEpoch: map[bool]int32{false: -1, true: 3}[version >= 5]}
		none := func(index int32) fetchedOffset {
			return fetchedOffset{Partition: index, Offset: -1, Metadata: new(""), LeaderEpoch: -1}
		}
		offsets, code := c.fetchOffsets(who, false, p.sibling(2), p.sibling(1), p.sibling(7), p)
		c.expect("fetch", code, nil)
		equal(c, "each partition, in the order asked", offsets, []fetchedOffset{none(2), kept, none(7), none(0)})
		equal(c, "in an unknown group", c.committed(c.newGroup(), p), -1)
		if version >= 2 {
			offsets, _ = c.fetchOffsets(who, false)
			equal(c, "all", offsets, []fetchedOffset{kept})
		}
	})
}

func TestClassicGroupFencesCommits(t *testing.T) {
	c := start(t)
	group, p := c.newGroup(), c.topic(1)
	a, b := c.member(group, "a"), c.member(group, "b")
	form(a)
	c.expect("from outside, as MirrorMaker's", c.commitOffset(outsider(group), p, 9), kerr.UnknownMemberID)
	c.expect("from an unknown member", c.commitOffset(claim{group: group, id: "nobody", generation: 1}, p, 9), kerr.UnknownMemberID)
	b.beginJoin()
	a.learnsOfRebalance()
	old := a.claim
	c.expect("before rejoining", c.commitOffset(old, p, 1), nil)
	a.join()
	c.expect("from the generation before", c.commitOffset(old, p, 9), kerr.IllegalGeneration)
	c.expect("before the assignment", c.commitOffset(a.claim, p, 9), kerr.RebalanceInProgress)
	equal(c, "offset", c.committed(group, p), 1)

	b.endJoin()
	c.leave(a.claim)
	c.leave(b.claim)
	c.expect("from outside, once it is empty", c.commitOffset(outsider(group), p, 0), nil)
}

func TestConsumerGroupFencesCommits(t *testing.T) {
	c := start(t)
	group, p := c.newGroup(), c.topic(1)
	m := c.consumer(group)
	m.beat(subscribe(p.topic))
	m.gets(p, 1)
	old := m.claim
	c.expect("grow", c.grow(p.topic, 2, false), nil)
	c.led(p.topic, 2)
	m.gets(p, 2)
	c.expect("the current epoch", c.commitOffset(m.claim, p.sibling(1), 1), nil)
	c.expect("an older one, for a partition it had then", c.commitOffset(old, p, 1), nil)
	c.expect("an older one, for one it had not", c.commitOffset(old, p.sibling(1), 9), kerr.StaleMemberEpoch)
	c.expect("a version without epochs", c.at(kmsg.OffsetCommit, 8).commitOffset(m.claim, p, 9), kerr.UnsupportedVersion)
	c.expect("from outside", c.commitOffset(outsider(group), p, 9), kerr.UnknownMemberID)
	for who, want := range map[claim]*kerr.Error{m.claim: nil, outsider(group): nil, old: kerr.StaleMemberEpoch, {group: group, id: "nobody"}: kerr.UnknownMemberID} {
		_, code := c.fetchOffsets(who, false, p)
		c.expect("OffsetFetch", code, want)
	}
}

func TestOffsetDelete(t *testing.T) {
	c := start(t)
	group, read, idle := c.newGroup(), c.topic(1), c.topic(1)
	remove := func(group string, p partition) int16 {
		resp := call[*kmsg.OffsetDeleteResponse](c, &kmsg.OffsetDeleteRequest{Group: group,
			Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: p.topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: p.index}}}}})
		if resp.ErrorCode != 0 {
			return resp.ErrorCode
		}
		return resp.Topics[0].Partitions[0].ErrorCode
	}
	c.expect("an unknown group", remove(group, read), kerr.GroupIDNotFound)
	m := c.reader(group, read.topic)
	form(m)
	c.expect("commit", c.commitOffset(m.claim, read, 1), nil)
	c.expect("commit", c.commitOffset(m.claim, idle, 1), nil)
	c.expect("a topic that is read", remove(group, read), kerr.GroupSubscribedToTopic)
	c.expect("one that is not", remove(group, idle), nil)
	c.expect("an unknown partition", remove(group, idle.sibling(1)), kerr.UnknownTopicOrPartition)
	equal(c, "offsets", []int64{c.committed(group, read), c.committed(group, idle)}, []int64{1, -1})

	worker := c.member(c.newGroup(), "a")
	form(worker)
	c.expect("a group of others than consumers", remove(worker.group, idle), kerr.NonEmptyGroup)
}

func TestOffsetsGoWithTheirTopic(t *testing.T) {
	c := start(t)
	who, p := outsider(c.newGroup()), c.topic(1)
	c.expect("commit", c.commitOffset(who, p, 5), nil)
	c.expect("delete", c.deleteTopic(p.topic), nil)
	c.gone(p.topic)
	c.expect("create", c.create(createRequest(p.topic, 1)).ErrorCode, nil)
	p = c.led(p.topic, 1)
	becomes(c, "offset", func() int64 { return c.committed(who.group, p) }, -1)
}

func (x *transactor) addGroup(group string) int16 {
	x.Helper()
	req := &kmsg.AddOffsetsToTxnRequest{TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Group: group}
	return x.settled(func() int16 { return call[*kmsg.AddOffsetsToTxnResponse](x.conn, req).ErrorCode })
}

// tryCommit sends a TxnOffsetCommit without adding the group first.
func (x *transactor) tryCommit(who claim, p partition, offset int64) int16 {
	x.Helper()
	req := &kmsg.TxnOffsetCommitRequest{TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch,
		Group: who.group, Generation: who.generation, MemberID: who.id, InstanceID: who.instance,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: p.topic, TopicID: p.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: p.index, Offset: offset}}}}}
	return x.settled(func() int16 {
		return call[*kmsg.TxnOffsetCommitResponse](x.conn, req).Topics[0].Partitions[0].ErrorCode
	})
}

func (x *transactor) commitWithin(who claim, p partition, offset int64) int16 {
	x.Helper()
	if x.version == 1 {
		x.expect("AddOffsetsToTxn", x.addGroup(who.group), nil)
	}
	return x.tryCommit(who, p, offset)
}

func TestVersionsOfTransactionalCommits(t *testing.T) {
	c := start(t)
	p := c.topic(2)
	for _, key := range []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit} {
		c.eachVersion(key, func(c conn, version int16) {
			who, x := outsider(c.newGroup()), c.transactor(1+int(version/5), unique(), longWait)
			c.expect("commit", x.commitWithin(who, p, 5), nil)
			equal(c, "offset while pending", c.committed(who.group, p), -1)
			offsets, _ := c.fetchOffsets(who, true, p, p.sibling(1))
			c.expect("a stable fetch", offsets[0].ErrorCode, kerr.UnstableOffsetCommit)
			c.expect("a stable fetch of another partition", offsets[1].ErrorCode, nil)
			x.end(commit)
			equal(c, "offset after the commit", c.committed(who.group, p), 5)

			c.expect("commit", x.commitWithin(who, p, 9), nil)
			x.end(abort)
			offsets, _ = c.fetchOffsets(who, true, p)
			equal(c, "stable offset after the abort", offsets[0].Offset, 5)
		})
	}
}

func TestPendingOffsetDoesNotOverwriteALaterOne(t *testing.T) {
	bothVersions(t, func(x *transactor, p partition) {
		who := outsider(x.newGroup())
		x.expect("pending", x.commitWithin(who, p, 5), nil)
		x.expect("plain", x.commitOffset(who, p, 7), nil)
		x.end(commit)
		equal(x.conn, "offset", x.committed(who.group, p), 7)
	})
}

func TestTransactionalCommitsAreFenced(t *testing.T) {
	bothVersions(t, func(x *transactor, p partition) {
		m := x.member(x.newGroup(), "a")
		form(m)
		if x.version == 1 {
			x.expect("before the group is added", strayCode(x.tryCommit(m.claim, p, 9)), kerr.InvalidTxnState)
		}
		old := m.claim
		form(m)
		x.expect("an old generation", x.commitWithin(old, p, 9), kerr.IllegalGeneration)
		x.expect("an unknown member", x.commitWithin(claim{group: m.group, id: "nobody", generation: m.generation}, p, 9), kerr.UnknownMemberID)
		x.expect("no member, as before KIP-447", x.commitWithin(outsider(m.group), p, 9), nil)
		x.expect("the member", x.commitWithin(m.claim, p, 9), nil)

		x.initTransactions(x.name, longWait, -1, -1)
		x.expect("a fenced producer", x.tryCommit(m.claim, p, 9), kerr.InvalidProducerEpoch)
		offsets, _ := x.fetchOffsets(outsider(m.group), true, p)
		equal(x.conn, "what it left pending", []any{offsets[0].ErrorCode, offsets[0].Offset}, []any{int16(0), int64(-1)})
	})
}
