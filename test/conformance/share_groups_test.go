package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

func TestShareMembersAllGetPartitions(t *testing.T) {
	c := start(t)
	group, p := c.groupWith("share.heartbeat.interval.ms=700"), c.topic(2)
	a := c.worker(group, p)
	becomes(c, "partitions of a lone member", func() int { a.beat(); return a.assigned }, 2)
	equal(c, "heartbeat interval", a.beat().HeartbeatIntervalMillis, 700)
	c.check("an assignment is not repeated", a.beat().Assignment == nil)
	others := []*worker{c.worker(group, p), c.worker(group, p), c.worker(group, p)}
	for _, w := range append(others, a) {
		becomes(c, "one partition each", func() int { w.beat(); return w.assigned }, 1)
	}
	describe := func(id string) kmsg.ShareGroupDescribeResponseGroup {
		return call[*kmsg.ShareGroupDescribeResponse](c, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{id}}).Groups[0]
	}
	described := describe(group)
	equal(c, "the group", fmt.Sprint(described.GroupState, len(described.Members), described.Assignor), "Stable4simple")
	equal(c, "a member's topic", described.Members[0].Assignment.TopicPartitions[0].Topic, p.topic)
	equal(c, "listed", c.listed(group, &kmsg.ListGroupsRequest{TypesFilter: []string{"share"}}),
		[]kmsg.ListGroupsResponseGroup{{Group: group, ProtocolType: "share", GroupState: "Stable", GroupType: "share"}})
	c.expect("an unknown group", describe(c.newGroup()).ErrorCode, kerr.GroupIDNotFound)

	a.epoch += 5
	c.expect("an epoch to come", a.beat().ErrorCode, kerr.FencedMemberEpoch)
	a.leave()
	a.epoch = 1
	c.expect("a member that has left", a.beat().ErrorCode, kerr.UnknownMemberID)
	for _, w := range others {
		w.leave()
	}
	equal(c, "the state", describe(group).GroupState, "Empty")
}

func TestAnIDIsForOneKindOfGroup(t *testing.T) {
	c := start(t)
	p, share, classic := c.topic(1), c.newGroup(), c.newGroup()
	c.worker(share, p).leave()
	c.expect("commit", c.commitOffset(outsider(classic), p, 0), nil)
	c.expect("a share member in a classic group", c.stranger(classic, p).beat().ErrorCode, kerr.GroupIDNotFound)
	c.expect("a consumer in a share group", c.consumer(share).tryBeat(subscribe(p.topic)), kerr.GroupIDNotFound)
	c.expect("a classic member", c.member(share, "a").tryJoin().ErrorCode, kerr.InconsistentGroupProtocol)
	c.expect("a commit", c.commitOffset(outsider(share), p, 0), kerr.GroupIDNotFound)
	c.expect("describing it as consumers", c.describeConsumers(share).ErrorCode, kerr.GroupIDNotFound)
}

func TestShareRecordsAreAcceptedReleasedAndRejected(t *testing.T) {
	start(t).eachVersion(kmsg.ShareFetch, func(c conn, version int16) {
		c = c.at(kmsg.ShareAcknowledge, version)
		group, p := c.newGroup(), c.topic(1)
		c.write(p, values("before"))
		a, b := c.worker(group, p), c.worker(group, p)
		c.write(p, numbered(4))
		a.gets("1-4#1", 100)
		b.getsNothing()
		c.expect("another's records", b.tryAck(verdict(1, 1, accept)), kerr.InvalidRecordState)
		a.ack(verdict(2, 4, accept, release, reject))
		a.lags(2)
		c.expect("a second verdict, which undoes the rest", a.tryAck(verdict(1, 2, accept)), kerr.InvalidRecordState)
		b.gets("3-3#2", 100)

		c.write(p, numbered(1))
		req := a.fetchRequest(100, verdict(1, 1, accept))
		req.MaxWaitMillis = longWait
		resp := call[*kmsg.ShareFetchResponse](a.conn, req)
		c.expect("acknowledging with a fetch", resp.Topics[0].Partitions[0].AcknowledgeErrorCode, nil)
		equal(c, "acquired", acquiredIn(resp), "5-5#1")
		equal(c, "batches", len(c.batches(resp.Topics[0].Partitions[0].Records)), 1)
		equal(c, "lock time", resp.AcquisitionLockTimeoutMillis, 30_000)
		a.ack(verdict(1, 1, accept)) // it lies before the window
		for name, bad := range map[string][]verdicts{
			"backwards": {verdict(5, 4, accept)}, "overlapping": {verdict(3, 5, accept), verdict(4, 5, accept)},
			"too few types": {verdict(3, 5, accept, accept)}, "unknown type": {verdict(5, 5, 9)}, "past the window": {verdict(5, 9, accept)},
		} {
			c.expect(name, a.tryAck(bad...), kerr.InvalidRequest)
		}
		c.expect("never delivered", a.tryAck(verdict(8, 9, accept)), kerr.InvalidRequest)
	})
}

func TestShareAcquireModesAndTheWindow(t *testing.T) {
	c := start(t)
	p := c.topic(1)
	w := c.worker(c.groupWith("share.partition.max.record.locks=100"), p)
	for range 12 {
		c.write(p, numbered(10))
	}
	w.gets("0-19#1", 15)
	w.gets("20-24#1", 5, exactly)
	w.gets("25-29#1", 5, exactly)
	w.gets("30-99#1", 500)
	w.getsNothing()
	w.ack(verdict(10, 99, accept))
	w.getsNothing() // the window is counted from its first record
	w.ack(verdict(0, 9, accept))
	w.gets("100-119#1", 500)
}

func TestShareLocksRunOutUnlessRenewed(t *testing.T) {
	c := start(t)
	group, p := c.groupWith("share.record.lock.duration.ms=3000", "share.delivery.count.limit=2"), c.topic(1)
	a, b := c.worker(group, p), c.worker(group, p)
	c.write(p, numbered(2))
	began, got := time.Now(), ""
	a.gets("0-1#1", 10)
	for got == "" {
		a.ack(verdict(0, 0, renew))
		got = b.take(10)
	}
	equal(c, "what was not renewed", got, "1-1#2")
	c.check("the lock lasted", time.Since(began) >= 3*time.Second)
	c.expect("a late verdict", a.tryAck(verdict(1, 1, accept)), kerr.InvalidRecordState)
	a.ack(verdict(0, 0, accept))
	a.lags(0) // when the second and last delivery runs out too
	a.getsNothing()
}

func TestShareDeliveriesAreLimited(t *testing.T) {
	c := start(t)
	p := c.topic(1)
	w := c.worker(c.groupWith("share.delivery.count.limit=3", "share.renew.acknowledge.enable=false"), p)
	c.write(p, numbered(2))
	w.gets("0-1#1", 10)
	c.expect("renewing where that is off", w.tryAck(verdict(0, 0, renew)), kerr.InvalidRecordState)
	w.ack(verdict(0, 0, accept), verdict(1, 1, release))
	for delivery := 2; delivery <= 3; delivery++ {
		w.gets(fmt.Sprint("1-1#", delivery), 10)
		w.ack(verdict(1, 1, release))
	}
	w.getsNothing()
	w.lags(0)
}

func TestShareSessions(t *testing.T) {
	c := start(t)
	group, p := c.newGroup(), c.topic(1)
	a, b := c.worker(group, p), c.worker(group, p)
	fetch := func(w *worker, epoch int32, acks ...verdicts) int16 {
		req := w.fetchRequest(1, acks...)
		req.ShareSessionEpoch, w.session = epoch, w.session-1
		return call[*kmsg.ShareFetchResponse](w.conn, req).ErrorCode
	}
	outsider := c.stranger(group, p)
	c.expect("no session", fetch(outsider, 1), kerr.ShareSessionNotFound)
	c.expect("closing none", fetch(outsider, -1), kerr.ShareSessionNotFound)
	c.expect("opening with a verdict", fetch(outsider, 0, verdict(0, 0, accept)), kerr.InvalidRequest)
	c.expect("opening without a fetch", call[*kmsg.ShareAcknowledgeResponse](c, outsider.acknowledgeRequest()).ErrorCode, kerr.InvalidShareSessionEpoch)
	c.expect("a wrong epoch", fetch(a, a.session+5), kerr.InvalidShareSessionEpoch)

	c.write(p, numbered(2))
	equal(c, "a forgotten partition", a.take(10, func(req *kmsg.ShareFetchRequest) {
		req.Topics, req.ForgottenTopicsData = nil, []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: p.id, Partitions: []int32{0}}}
	}), "")
	a.gets("0-1#1", 10)
	a.session = -1
	a.ack(verdict(0, 0, accept))
	b.gets("1-1#2", 10, func(req *kmsg.ShareFetchRequest) { req.Topics = nil })
	a.getsNothing()
	rig.Must(c, b.wire.Close())
	a.gets("1-1#3", 10)
}

func TestAShareFetchIsWokenByARelease(t *testing.T) {
	if !onMillrace {
		t.Skip("Kafka lets a fetch that is waiting at the end sit its time out")
	}
	c := start(t)
	group, p := c.newGroup(), c.topic(1)
	a, b := c.worker(group, p), c.worker(group, p)
	c.write(p, numbered(1))
	a.gets("0-0#1", 10)
	req := b.fetchRequest(10)
	req.MaxWaitMillis = 20_000 // less than the lock
	b.send(req)
	a.ack(verdict(0, 0, release))
	equal(c, "acquired", acquiredIn(receive[*kmsg.ShareFetchResponse](b.conn, req)), "0-0#2")
}

func TestAShareFetchDoesNotWaitForItsOwnAcknowledgements(t *testing.T) {
	if !onMillrace {
		t.Skip("Kafka lets it sit its time out")
	}
	c := start(t)
	p := c.topic(1)
	w := c.worker(c.groupWith("share.partition.max.record.locks=100"), p)
	c.write(p, numbered(100))
	c.write(p, numbered(1))
	w.gets("0-99#1", 100)
	// Had it waited, its locks would have run out, and it would get the records again.
	equal(c, "acquired", w.take(100, func(req *kmsg.ShareFetchRequest) { req.MaxWaitMillis = 60_000 }), "")
}

func TestAShareGroupStartsWhereItIsTold(t *testing.T) {
	c := start(t)
	p := c.topic(1)
	c.write(p, keyed(-7200, "a=old"))
	c.write(p, keyed(0, "a=new"))
	for reset, want := range map[string]string{"earliest": "0-1#1", "by_duration:PT1H": "1-1#1", "by_duration:P1DT2.5S": "0-1#1"} {
		c.stranger(c.groupWith("share.auto.offset.reset="+reset), p).join().gets(want, 10)
	}
	w, got := c.stranger(c.newGroup(), p).join(), ""
	becomes(c, "records", func() bool { c.write(p, numbered(1)); got = w.take(10); return got != "" }, true)
	c.check("by default it starts at the end", !strings.HasPrefix(got, "0-") && !strings.HasPrefix(got, "1-"))
}

// drains has a real client accept all that a group is given, and checks that it is these values and no more.
func (c conn) drains(group string, p partition, want ...string) {
	c.Helper()
	client, ctx := c.client(kgo.ShareGroup(group), kgo.ConsumeTopics(p.topic), kgo.FetchMaxWait(100*time.Millisecond))
	got := each(c.poll(ctx, client, len(want)), func(r *kgo.Record) string { r.Ack(kgo.AckAccept); return string(r.Value) })
	equal(c, "values", got, want)
	rig.Must(c, client.FlushAcks(ctx))
	becomes(c, "the lag", func() int64 { return c.place(group, p).Lag }, 0)
}

func TestShareGroupsPassOverMarkersAndGaps(t *testing.T) {
	c := start(t)
	c.run("transactions", func(c conn) {
		p, x := c.topic(1), c.transactor(2, unique(), longWait)
		for i, commit := range []bool{true, false, true} {
			x.put(p, fmt.Sprint(i))
			x.end(commit)
		}
		x.reaches("CompleteCommit")
		c.write(p, values("last"))
		c.drains(c.groupWith(fromEarliest), p, "0", "1", "2", "last")
		c.drains(c.groupWith(fromEarliest, "share.isolation.level=read_committed"), p, "0", "2", "last")
		w := c.worker(c.groupWith("share.isolation.level=read_committed"), p)
		x.put(p, "open")
		w.getsNothing()
	})
	c.run("compaction", func(c conn) {
		p := c.topic(1, compactSoon...)
		c.write(p, keyed(0, slices.Concat([]string{"a=1"}, slices.Repeat([]string{"b=1"}, 3000), []string{"c=1"})...))
		c.write(p, keyed(1, "b=2"))
		c.write(p, keyed(2, "end=."))
		c.compactsTo(p, readUncommitted, "0:a=1", "3001:c=1", "3002:b=2", "3003:end=.")
		c.drains(c.groupWith(fromEarliest), p, "1", "1", "2", ".")
	})
	c.run("retention", func(c conn) {
		p := c.topic(1)
		w := c.worker(c.newGroup(), p)
		c.write(p, numbered(3))
		w.gets("0-2#1", 3)
		w.ack(verdict(0, 2, release))
		c.write(p, numbered(3000))
		c.write(p, numbered(2))
		c.expect("delete records", c.deleteRecords(p, 3003).ErrorCode, nil)
		w.gets("3003-3004#1", 10)
	})
}

func TestShareOffsetsAreAlteredAndDeletedOnlyWithoutMembers(t *testing.T) {
	c := start(t)
	group, p := c.newGroup(), c.topic(1)
	remove := func(group string) *kmsg.DeleteShareGroupOffsetsResponse {
		return call[*kmsg.DeleteShareGroupOffsetsResponse](c, &kmsg.DeleteShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: p.topic}}})
	}
	deleteGroup := func() int16 {
		return call[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{group}}).Groups[0].ErrorCode
	}
	w := c.worker(group, p)
	c.write(p, numbered(5))
	w.gets("0-4#1", 10)
	w.ack(verdict(0, 4, accept))
	c.expect("alter", c.moveTo(group, p, 2).ErrorCode, kerr.NonEmptyGroup)
	c.expect("delete", remove(group).ErrorCode, kerr.NonEmptyGroup)
	c.expect("delete the group", deleteGroup(), kerr.NonEmptyGroup)
	w.leave()

	c.expect("an unknown partition", c.moveTo(group, p.sibling(1), 2).Topics[0].Partitions[0].ErrorCode, kerr.UnknownTopicOrPartition)
	c.expect("alter", c.moveTo(group, p, 2).ErrorCode, nil)
	w = c.worker(group, p)
	equal(c, "the place", c.place(group, p).StartOffset, 2)
	if onMillrace { // Kafka 4.3.1 hands out nothing here for a while
		w.gets("2-4#1", 10)
	}
	w.leave()
	c.expect("delete", remove(group).Topics[0].ErrorCode, nil)
	equal(c, "the place", c.place(group, p).StartOffset, -1)
	c.expect("delete again", remove(group).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	c.expect("alter", c.moveTo(group, p, 1).ErrorCode, nil)
	c.expect("delete the group", deleteGroup(), nil)
	equal(c, "the place", c.place(group, p).StartOffset, -1)
	c.expect("an unknown group", remove(group).ErrorCode, kerr.GroupIDNotFound)
}

func TestGroupSettings(t *testing.T) {
	c := start(t)
	group := c.groupWith("consumer.heartbeat.interval.ms=900", "consumer.session.timeout.ms=50000")
	req := &kmsg.ConsumerGroupHeartbeatRequest{Group: group, MemberID: unique(), RebalanceTimeoutMillis: longWait,
		SubscribedTopicNames: []string{unique()}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{}}
	equal(c, "heartbeat interval", call[*kmsg.ConsumerGroupHeartbeatResponse](c, req).HeartbeatIntervalMillis, 900)
	c.configIs(groupResource(group), "share.delivery.count.limit", "5 DEFAULT_CONFIG")
	for _, bad := range []string{"nonsense=1", "share.auto.offset.reset=none", "share.auto.offset.reset=by_duration:6h", "share.auto.offset.reset=by_duration:PT",
		"share.delivery.count.limit=1", "share.isolation.level=some", "share.record.lock.duration.ms=5", "consumer.heartbeat.interval.ms=60000"} {
		c.expect(bad, c.alter(groupResource(group), false, "SET "+bad).ErrorCode, kerr.InvalidConfig)
	}
	c.expect("no name", c.alter(groupResource(""), false, "SET "+fromEarliest).ErrorCode, kerr.InvalidRequest)

	list := func(kinds ...int8) *kmsg.ListConfigResourcesResponse {
		return call[*kmsg.ListConfigResourcesResponse](c, &kmsg.ListConfigResourcesRequest{ResourceTypes: kinds})
	}
	lists := func(name string, kinds ...int8) bool {
		return slices.ContainsFunc(list(kinds...).ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool { return r.Name == name })
	}
	topic := c.topic(1).topic
	equal(c, "listed", []bool{lists(group), lists(topic), lists(group, 32), lists(topic, 32), lists(fmt.Sprint(c.node().NodeID), 4)}, []bool{true, true, true, false, true})
	c.expect("an unknown type", list(99).ErrorCode, kerr.UnsupportedVersion)
}
