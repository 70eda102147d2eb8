package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

// fetchSession is the client's side of one.
type fetchSession struct {
	conn
	id, epoch int32
}

func (c conn) openFetchSession(partitions ...partition) *fetchSession {
	c.Helper()
	req := fetchRequest(0, partitions...)
	req.SessionEpoch = 0
	resp := call[*kmsg.FetchResponse](c, req)
	c.check("a session is granted", resp.ErrorCode == 0 && resp.SessionID != 0)
	equal(c, "partitions in its first answer", len(resp.Topics[0].Partitions), len(partitions))
	return &fetchSession{conn: c, id: resp.SessionID}
}

// next is a request that moves these partitions, if any, to an offset.
func (s *fetchSession) next(offset int64, partitions ...partition) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	if len(partitions) > 0 {
		req = fetchRequest(offset, partitions...)
	}
	s.epoch++
	req.SessionID, req.SessionEpoch = s.id, s.epoch
	return req
}

func forgetting(req *kmsg.FetchRequest, p partition) *kmsg.FetchRequest {
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: p.topic, TopicID: p.id, Partitions: []int32{p.index}}}
	return req
}

func (s *fetchSession) news(resp *kmsg.FetchResponse) (news []string) {
	s.Helper()
	s.expect("an incremental fetch", resp.ErrorCode, nil)
	equal(s.conn, "session", resp.SessionID, s.id)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				news = append(news, fmt.Sprint(p.Partition, ": ", kerr.TypedErrorForCode(p.ErrorCode).Message))
			} else {
				news = append(news, fmt.Sprint(p.Partition, ": ", s.firstOffsets(p), " of ", p.LogStartOffset, "..", p.HighWatermark))
			}
		}
	}
	slices.Sort(news)
	return news
}

func (s *fetchSession) gives(what string, req *kmsg.FetchRequest, want ...string) {
	s.Helper()
	equal(s.conn, what, s.news(call[*kmsg.FetchResponse](s.conn, req)), want)
}

func TestAFetchSessionReportsOnlyNews(t *testing.T) {
	start(t).eachVersion(kmsg.Fetch, func(c conn, version int16) {
		if version < 7 {
			return
		}
		p := c.topic(4)
		s := c.openFetchSession(p, p.sibling(1), p.sibling(2))
		s.gives("nothing new", s.next(0))
		c.write(p.sibling(1), values("a", "b"))
		c.write(p.sibling(3), values("c"))
		s.gives("a write", s.next(0), "1: [0] of 0..2")
		s.gives("the same, until the client moves on", s.next(0), "1: [0] of 0..2")
		s.gives("it has", s.next(2, p.sibling(1)))
		s.gives("a partition that is added, even at its end", s.next(1, p.sibling(3)), "3: [] of 0..1")
		s.gives("a seek", s.next(0, p.sibling(3)), "3: [0] of 0..1")
		c.write(p, values("d"))
		s.gives("one is forgotten", forgetting(s.next(0), p.sibling(3)), "0: [0] of 0..1")
		c.write(p.sibling(3), values("e"))
		s.gives("an error", s.next(9, p), "0: OFFSET_OUT_OF_RANGE")
		s.gives("the error again", s.next(0), "0: OFFSET_OUT_OF_RANGE")
		s.gives("its end", s.next(1, p), "0: [] of 0..1")
		s.gives("an unknown partition", s.next(0, p.sibling(7)), "7: UNKNOWN_TOPIC_OR_PARTITION")
	})
}

func TestAFetchSessionWaitsForAllItsPartitions(t *testing.T) {
	c := start(t)
	p, writer := c.topic(3), dial(t)
	s := c.openFetchSession(p, p.sibling(1), p.sibling(2))
	s.gives("nothing new", s.next(0))

	req, began := s.next(0), time.Now()
	req.MinBytes, req.MaxWaitMillis = 1, 300
	s.gives("nothing after a wait", req)
	c.check("it waits its time", time.Since(began) >= 290*time.Millisecond)

	req, began = s.next(0), time.Now()
	req.MinBytes, req.MaxWaitMillis = int32(len(values("a").bytes()))+1, longWait
	c.send(req)
	writer.write(p.sibling(2), values("a"))
	writer.write(p, values("b"))
	equal(c, "two writes that meet the minimum", s.news(receive[*kmsg.FetchResponse](c, req)), []string{"0: [0] of 0..1", "2: [0] of 0..1"})
	c.check("they wake it", int32(time.Since(began).Milliseconds()) < longWait)
}

func TestAFetchSessionLeavesNoPartitionBehind(t *testing.T) {
	c := start(t)
	p := c.topic(3)
	all := []partition{p, p.sibling(1), p.sibling(2)}
	s := c.openFetchSession(all...)
	for _, each := range all {
		c.write(each, values("a"))
	}
	var served []partition
	for range all {
		req := s.next(1, served...)
		req.MaxBytes = 1
		for _, answer := range call[*kmsg.FetchResponse](c, req).Topics[0].Partitions {
			if len(answer.RecordBatches) > 0 {
				served = append(served, p.sibling(answer.Partition))
			}
		}
	}
	equal(c, "partitions served, one a fetch", len(served), len(all))
}

func TestAFetchSessionHearsOfQuietPartitions(t *testing.T) {
	c := start(t)
	p := c.topic(1)
	c.write(p, values("a", "b"))
	s := c.openFetchSession(p)
	s.gives("at the end", s.next(2, p))
	hears := func(want string) {
		rig.Eventually(t, want, func() error { return rig.Differs([]string{want}, s.news(call[*kmsg.FetchResponse](c, s.next(0)))) })
	}
	c.deleteRecords(p, 1)
	hears("0: [] of 1..2")
	c.deleteTopic(p.topic)
	hears(differs("0: UNKNOWN_TOPIC_OR_PARTITION", "0: UNKNOWN_TOPIC_ID")) // Kafka remembers its name
}

func TestFetchSessionIDsAndEpochs(t *testing.T) {
	c := start(t)
	p := c.topic(1)
	ask := func(id, epoch int32) *kmsg.FetchResponse {
		req := fetchRequest(0, p)
		req.SessionID, req.SessionEpoch = id, epoch
		return call[*kmsg.FetchResponse](c, req)
	}
	c.expect("an unknown session", ask(12345, 1).ErrorCode, kerr.FetchSessionIDNotFound)
	equal(c, "session of a fetch that asks for none", ask(12345, -1).SessionID, 0)

	s := c.openFetchSession(p)
	c.expect("a skipped epoch", ask(s.id, 2).ErrorCode, kerr.InvalidFetchSessionEpoch)
	c.expect("a fetch outside the session", ask(0, -1).ErrorCode, nil)
	c.expect("the next epoch", ask(s.id, 1).ErrorCode, nil)
	c.expect("a repeated one", ask(s.id, 1).ErrorCode, kerr.InvalidFetchSessionEpoch)
	successor := ask(s.id, 0).SessionID
	c.check("epoch 0 opens another", successor != 0 && successor != s.id)
	c.expect("and closes the one that it names", ask(s.id, 2).ErrorCode, kerr.FetchSessionIDNotFound)
	equal(c, "session after epoch -1", ask(successor, -1).SessionID, 0)
	c.expect("which closes too", ask(successor, 1).ErrorCode, kerr.FetchSessionIDNotFound)

	s = c.openFetchSession(p)
	equal(c, "session once its last partition is forgotten", call[*kmsg.FetchResponse](c, forgetting(s.next(0), p)).SessionID, 0)

	s = c.openFetchSession(p)
	c.expect("on another connection", call[*kmsg.FetchResponse](dial(t), s.next(0)).ErrorCode, differs(nil, kerr.FetchSessionIDNotFound))
}
