package conformance

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Helpers for share groups.

const (
	accept, release, reject, renew = 1, 2, 3, 4

	fromEarliest = "share.auto.offset.reset=earliest"
)

func groupResource(name string) resource { return resource{kmsg.ConfigResourceTypeGroupConfig, name} }

// groupWith names a new group with these settings, each as "name=value".
func (c conn) groupWith(settings ...string) string {
	c.Helper()
	group := c.newGroup()
	for _, setting := range settings {
		c.expect(setting, c.alter(groupResource(group), false, "SET "+setting).ErrorCode, nil)
		name, value, _ := strings.Cut(setting, "=")
		c.configIs(groupResource(group), name, value+" "+kmsg.ConfigSourceGroupConfig.String())
	}
	return group
}

// worker is a member of a share group with one partition, and a connection of its own.
type worker struct {
	conn
	group, id      string
	p              partition
	epoch, session int32
	assigned       int
}

func (c conn) stranger(group string, p partition) *worker {
	return &worker{conn: c.redial(), group: group, id: base64.RawURLEncoding.EncodeToString([]byte(rand.Text()[:16])), p: p}
}

// worker joins a group. If that is new, it starts at the partition's end.
func (c conn) worker(group string, p partition) *worker {
	c.Helper()
	if c.place(group, p).StartOffset < 0 {
		c.expect("alter offsets", c.moveTo(group, p, c.offset(p, latest)).ErrorCode, nil)
	}
	w := c.stranger(group, p).join()
	w.take(0) // opens its session
	return w
}

func (w *worker) join() *worker {
	w.Helper()
	becomes(w.conn, "an assignment", func() bool { w.expect("heartbeat", w.beat().ErrorCode, nil); return w.assigned > 0 }, true)
	return w
}

func (c conn) moveTo(group string, p partition, offset int64) *kmsg.AlterShareGroupOffsetsResponse {
	return call[*kmsg.AlterShareGroupOffsetsResponse](c, &kmsg.AlterShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
		Topic: p.topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{Partition: p.index, StartOffset: offset}}}}})
}

func (w *worker) beat() (resp *kmsg.ShareGroupHeartbeatResponse) {
	w.Helper()
	req := &kmsg.ShareGroupHeartbeatRequest{GroupID: w.group, MemberID: w.id, MemberEpoch: w.epoch}
	if w.epoch == 0 {
		req.SubscribedTopicNames = []string{w.p.topic}
	}
	if w.settled(func() int16 { resp = call[*kmsg.ShareGroupHeartbeatResponse](w.conn, req); return resp.ErrorCode }) == 0 {
		w.epoch = resp.MemberEpoch
	}
	if resp.Assignment != nil {
		w.assigned = 0
		for _, t := range resp.Assignment.TopicPartitions {
			w.assigned += len(t.Partitions)
		}
	}
	return resp
}

func (w *worker) leave() {
	w.Helper()
	w.epoch, w.session = -1, -1
	w.expect("close", call[*kmsg.ShareAcknowledgeResponse](w.conn, w.acknowledgeRequest()).ErrorCode, nil)
	w.expect("leave", w.beat().ErrorCode, nil)
}

type verdicts = kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch

func verdict(first, last int64, types ...int8) verdicts {
	return verdicts{FirstOffset: first, LastOffset: last, AcknowledgeTypes: types}
}

func (w *worker) fetchRequest(records int32, acks ...verdicts) *kmsg.ShareFetchRequest {
	w.session++
	return &kmsg.ShareFetchRequest{GroupID: &w.group, MemberID: &w.id, ShareSessionEpoch: w.session - 1,
		MaxWaitMillis: 100, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: records, BatchSize: 10_000,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: w.p.id, Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: w.p.index, AcknowledgementBatches: acks}}}}}
}

func exactly(req *kmsg.ShareFetchRequest) { req.ShareAcquireMode = 1 }

// acquiredIn writes each offset with its delivery count, as "first-last#count", and joins what is alike.
func acquiredIn(resp *kmsg.ShareFetchResponse) string {
	var runs []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord
	for _, t := range resp.Topics {
		for _, a := range t.Partitions[0].AcquiredRecords {
			if n := len(runs); n > 0 && runs[n-1].LastOffset+1 == a.FirstOffset && runs[n-1].DeliveryCount == a.DeliveryCount {
				runs[n-1].LastOffset = a.LastOffset
			} else {
				runs = append(runs, a)
			}
		}
	}
	return strings.Join(each(runs, func(a kmsg.ShareFetchResponseTopicPartitionAcquiredRecord) string {
		return fmt.Sprintf("%d-%d#%d", a.FirstOffset, a.LastOffset, a.DeliveryCount)
	}), " ")
}

func (w *worker) take(records int32, changes ...func(*kmsg.ShareFetchRequest)) string {
	w.Helper()
	resp := call[*kmsg.ShareFetchResponse](w.conn, with(w.fetchRequest(records), changes))
	w.expect("share fetch", resp.ErrorCode, nil)
	return acquiredIn(resp)
}

// gets checks the first fetch that is given anything.
func (w *worker) gets(want string, records int32, changes ...func(*kmsg.ShareFetchRequest)) {
	w.Helper()
	var got string
	becomes(w.conn, "records", func() bool { got = w.take(records, changes...); return got != "" }, true)
	equal(w.conn, "acquired records", got, want)
}

func (w *worker) getsNothing() {
	w.Helper()
	equal(w.conn, "acquired records", w.take(100), "")
}

func (w *worker) acknowledgeRequest(acks ...verdicts) *kmsg.ShareAcknowledgeRequest {
	w.session++
	req := &kmsg.ShareAcknowledgeRequest{GroupID: &w.group, MemberID: &w.id, ShareSessionEpoch: w.session - 1}
	if len(acks) > 0 {
		req.IsRenewAck = acks[0].AcknowledgeTypes[0] == renew
		req.Topics = []kmsg.ShareAcknowledgeRequestTopic{{TopicID: w.p.id, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{Partition: w.p.index,
			AcknowledgementBatches: each(acks, func(v verdicts) kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch {
				return kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch(v)
			})}}}}
	}
	return req
}

func (w *worker) tryAck(acks ...verdicts) int16 {
	w.Helper()
	resp := call[*kmsg.ShareAcknowledgeResponse](w.conn, w.acknowledgeRequest(acks...))
	w.expect("share acknowledge", resp.ErrorCode, nil)
	return resp.Topics[0].Partitions[0].ErrorCode
}

func (w *worker) ack(acks ...verdicts) {
	w.Helper()
	w.expect("acknowledge", w.tryAck(acks...), nil)
}

func (c conn) place(group string, p partition) kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition {
	c.Helper()
	req := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group,
		Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: p.topic, Partitions: []int32{p.index}}}}}}
	var answer kmsg.DescribeShareGroupOffsetsResponseGroup
	c.expect("describe offsets", c.settled(func() int16 {
		answer = call[*kmsg.DescribeShareGroupOffsetsResponse](c, req).Groups[0]
		return answer.ErrorCode
	}), nil)
	return answer.Topics[0].Partitions[0]
}

func (w *worker) lags(want int64) {
	w.Helper()
	becomes(w.conn, "the lag", func() int64 { return w.place(w.group, w.p).Lag }, want)
}

func numbered(count int) batch { return values(strings.Split(strings.Repeat("x", count), "")...) }
