package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

const offsetsTopic = "__consumer_offsets"

// watchGroup reads the offsets topic from its start. Each call of the result gives what a group's keys have come to.
func (c conn) watchGroup(group string) func() map[string]string {
	client, ctx := c.client(kgo.ConsumeTopics(offsetsTopic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(time.Duration(longWait)*time.Millisecond))
	known := map[string]string{}
	return func() map[string]string {
		rig.Must(c, ctx.Err())
		for r := range client.PollRecords(nil, 0).RecordsAll() { //nolint:staticcheck // nil asks for only what has come
			var key kmsg.OffsetCommitKey
			var groupKey kmsg.GroupMetadataKey
			if groupKey.ReadFrom(r.Key) != nil || groupKey.Group != group || groupKey.Version > 2 {
				continue
			}
			name, text := "group", "deleted"
			if groupKey.Version < 2 {
				rig.Must(c, key.ReadFrom(r.Key))
				name = fmt.Sprint(key.Topic, "/", key.Partition)
			}
			var commit kmsg.OffsetCommitValue
			var members kmsg.GroupMetadataValue
			switch {
			case r.Value == nil:
			case name == "group":
				rig.Must(c, members.ReadFrom(r.Value))
				text = fmt.Sprint(members.ProtocolType, each(members.Members, func(m kmsg.GroupMetadataValueMember) string { return m.ClientID + " " + string(m.Assignment) }))
			default:
				rig.Must(c, commit.ReadFrom(r.Value))
				c.check("the commit has its time", commit.CommitTimestamp >= now && commit.CommitTimestamp <= time.Now().UnixMilli()+1000)
				text = fmt.Sprint(commit.Offset, commit.Metadata)
			}
			known[name] = text
		}
		return known
	}
}

func TestTheOffsetsTopicShowsThePresentAndFollowsIt(t *testing.T) {
	c := start(t)
	group, p, doomed := c.newGroup(), c.topic(2), c.topic(1)
	m := c.member(group, "a")
	form(m)
	for offset := range int64(3) {
		c.expect("commit", c.commitOffset(m.claim, p, offset, note(" note")), nil)
	}
	c.expect("commit", c.commitOffset(m.claim, doomed, 1), nil)
	seen := c.watchGroup(group)
	want := map[string]string{"group": "opaque[" + clientID + " " + m.id + "]", p.topic + "/0": "2 note", doomed.topic + "/0": "1"}
	becomes(c, "the present", seen, want)

	x := c.transactor(2, unique(), longWait)
	c.expect("commit", x.commitWithin(m.claim, p.sibling(1), 7), nil)
	x.end(true)
	c.expect("delete", c.deleteTopic(doomed.topic), nil)
	c.leave(m.claim)
	want["group"], want[p.topic+"/1"], want[doomed.topic+"/0"] = "opaque[]", "7", "deleted"
	becomes(c, "what follows", seen, want)

	c.expect("delete", call[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{group}}).Groups[0].ErrorCode, nil)
	for key := range want {
		want[key] = "deleted"
	}
	becomes(c, "tombstones", seen, want)
}

func TestTheOffsetsTopicIsInternal(t *testing.T) {
	c := start(t)
	group := c.newGroup()
	all := call[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{}).Topics
	i := slices.IndexFunc(all, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == offsetsTopic })
	c.check("it is listed as internal", i >= 0 && all[i].IsInternal)
	p := partition{topic: offsetsTopic, id: all[i].TopicID}
	c.configIs(p.resource(), "cleanup.policy", "compact DYNAMIC_TOPIC_CONFIG")
	c.expect("produce", c.produce(p, keyed(0, "a=1").bytes()).ErrorCode, kerr.InvalidTopicException)
	c.expect("a commit on it", c.commitOffset(outsider(group), p, 1), nil)
	equal(c, "the commit", c.committed(group, p), 1)
	if !onMillrace { // Kafka would do these
		return
	}
	c.expect("delete records", c.deleteRecords(p, 1).ErrorCode, kerr.InvalidTopicException)
	c.expect("delete", c.deleteTopic(offsetsTopic), kerr.InvalidTopicException)
	c.expect("grow", c.grow(offsetsTopic, 9, false), kerr.InvalidTopicException)
	c.expect("alter", c.alter(p.resource(), false, "SET retention.ms=1").ErrorCode, kerr.InvalidTopicException)
	c.check("it can be searched by time", c.offset(p, now) > 0 && c.offset(p, maxTimestamp) >= c.offset(p, now) && c.offset(p, now+3_600_000) == -1)
}
