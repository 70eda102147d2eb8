package kafka

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// fetchSessionMemory bounds an agent's sessions, at about 200,000 partitions. Past it, clients send full fetches.
	fetchSessionMemory = 56 << 20
	// sessionEntryBytes is what a topic or a partition costs in a session, in its watch, and while it is waited for.
	sessionEntryBytes = 288
)

// fetchSession is what a connection's consumer reads, and what it was last told (KIP-227). It ends with the connection.
type fetchSession struct {
	id, nextEpoch int32
	byID          bool
	topics        map[topicRef]*sessionTopic
	watched       map[state.PartitionID]*sessionPartition
	watch         *metadata.Watch
	// active holds the partitions that may have something to report. A fetch looks at no others.
	active []*sessionPartition

	// reviewed is when all were last made active, and rules the ACLs then.
	reviewed time.Time
	rules    *auth.Rules
	// bytes is its part of allBytes.
	bytes    int64
	allBytes *atomic.Int64
}

type sessionTopic struct {
	topicRef
	partitions map[int32]*sessionPartition
}

type sessionPartition struct {
	topic                        *sessionTopic
	index, leaderEpoch, maxBytes int32
	offset                       int64
	// id is zero unless it is watched. It is checked if the client may read it here, as far as is known.
	id              state.PartitionID
	active, checked bool
	told            bounds
}

// bounds are a partition's offsets in an answer.
type bounds struct{ start, stable, end int64 }

var untold = bounds{-1, -1, -1}

func (b *Broker) newFetchSession(req *kmsg.FetchRequest) *fetchSession {
	return &fetchSession{
		id: 1 + rand.Int32N(math.MaxInt32), nextEpoch: 1, byID: req.Version >= 13, watch: b.Journal.NewWatch(), allBytes: &b.fetchSessionBytes,
		topics: map[topicRef]*sessionTopic{}, watched: map[state.PartitionID]*sessionPartition{},
	}
}

func (c *Client) closeFetchSession() {
	if s := c.fetchSession; s != nil {
		s.watch.Remove(slices.Collect(maps.Keys(s.watched))...)
		s.charge(-s.bytes)
		c.fetchSession = nil
	}
}

func (s *fetchSession) charge(bytes int64) (fits bool) {
	s.bytes += bytes
	return s.allBytes.Add(bytes) <= fetchSessionMemory
}

// update takes over what a request adds, changes and forgets. It reports false if there is no room for that.
func (s *fetchSession) update(req *kmsg.FetchRequest) bool {
	for _, asked := range req.Topics {
		ref := topicRef{asked.Topic, asked.TopicID, s.byID}
		t := s.topics[ref]
		if t == nil && len(asked.Partitions) > 0 {
			t = &sessionTopic{ref, map[int32]*sessionPartition{}}
			s.topics[ref] = t
			s.charge(2*sessionEntryBytes + int64(len(ref.name)))
		}
		for _, from := range asked.Partitions {
			p := t.partitions[from.Partition]
			if p == nil {
				if !s.charge(sessionEntryBytes) {
					return false
				}
				p = &sessionPartition{topic: t, index: from.Partition, told: untold}
				t.partitions[p.index] = p
			}
			p.checked = p.checked && p.leaderEpoch == from.CurrentLeaderEpoch
			p.offset, p.maxBytes, p.leaderEpoch = from.FetchOffset, from.PartitionMaxBytes, from.CurrentLeaderEpoch
			s.activate(p)
		}
	}
	for _, gone := range req.ForgottenTopics {
		if t := s.topics[topicRef{gone.Topic, gone.TopicID, s.byID}]; t != nil {
			s.forget(t, gone.Partitions)
		}
	}
	s.dropInactive()
	return true
}

func (s *fetchSession) forget(t *sessionTopic, indexes []int32) {
	for _, index := range indexes {
		if p := t.partitions[index]; p != nil {
			p.active = false
			s.follow(p, state.PartitionID{})
			delete(t.partitions, index)
			s.charge(-sessionEntryBytes)
		}
	}
	if len(t.partitions) == 0 {
		delete(s.topics, t.topicRef)
		s.charge(-2*sessionEntryBytes - int64(len(t.name)))
	}
}

// follow has the watch wake p for this partition, or for none. A name stands for another once its topic is made again.
func (s *fetchSession) follow(p *sessionPartition, id state.PartitionID) {
	if p.id == id {
		return
	}
	if p.id.Topic != 0 {
		s.watch.Remove(p.id)
		delete(s.watched, p.id)
	}
	if p.id = id; id.Topic != 0 {
		s.watch.Add(id)
		s.watched[id] = p
	}
}

func (s *fetchSession) activate(p *sessionPartition) {
	if !p.active {
		p.active, s.active = true, append(s.active, p)
	}
}

func (s *fetchSession) dropInactive() {
	s.active = slices.DeleteFunc(s.active, func(p *sessionPartition) bool { return !p.active })
}

// request is a full one for the active partitions, which does not wait.
func (s *fetchSession) request(like kmsg.FetchRequest) *kmsg.FetchRequest {
	like.Topics, like.MaxWaitMillis = nil, 0
	places := map[*sessionTopic]int{}
	for _, p := range s.active {
		at, listed := places[p.topic]
		if !listed {
			at, places[p.topic] = len(like.Topics), len(like.Topics)
			like.Topics = append(like.Topics, kmsg.FetchRequestTopic{Topic: p.topic.name, TopicID: p.topic.id})
		}
		like.Topics[at].Partitions = append(like.Topics[at].Partitions, kmsg.FetchRequestTopicPartition{
			Partition: p.index, CurrentLeaderEpoch: p.leaderEpoch, FetchOffset: p.offset, PartitionMaxBytes: p.maxBytes,
		})
	}
	return &like
}

// note records what the client is told. If onlyNews is set, it takes out of the response what the client knows.
func (s *fetchSession) note(resp *kmsg.FetchResponse, readCommitted, onlyNews bool) {
	for i := range resp.Topics {
		answer := &resp.Topics[i]
		t, news := s.topics[topicRef{answer.Topic, answer.TopicID, s.byID}], answer.Partitions[:0]
		for j := range answer.Partitions {
			if out := &answer.Partitions[j]; t.partitions[out.Partition].note(out, readCommitted) || !onlyNews {
				news = append(news, *out)
			}
		}
		answer.Partitions = news
	}
	if s.dropInactive(); onlyNews {
		resp.Topics = slices.DeleteFunc(resp.Topics, func(t kmsg.FetchResponseTopic) bool { return len(t.Partitions) == 0 })
	}
	resp.SessionID = s.id
}

func (p *sessionPartition) note(out *kmsg.FetchResponseTopicPartition, readCommitted bool) (news bool) {
	if out.ErrorCode != 0 || out.PreferredReadReplica >= 0 {
		p.checked, p.told = false, untold
		return true
	}
	was, limit := p.told, out.HighWatermark
	if p.told = (bounds{out.LogStartOffset, out.LastStableOffset, out.HighWatermark}); readCommitted {
		limit = out.LastStableOffset
	}
	p.active = !p.checked || p.offset < limit
	return len(out.RecordBatches) > 0 || p.told != was
}
