package kafka

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/internal/tagged"
)

const (
	// The epochs of a full fetch that asks for a session, and of one that does not.
	openingEpoch, closingEpoch = 0, -1
	// sessionReviewInterval is how soon a quiet partition's consumer hears that its leader or its start has moved.
	sessionReviewInterval = 5 * time.Second
)

func serveFetch(ctx context.Context, c *Call, req *kmsg.FetchRequest) kmsg.Response {
	if tagged.Undo.In(&req.UnknownTags) {
		return fetchPartitions(ctx, c, req)
	}
	s := c.Client.fetchSession
	ours := s != nil && s.id == req.SessionID
	if req.SessionEpoch == openingEpoch || req.SessionEpoch == closingEpoch {
		if ours || req.SessionEpoch == openingEpoch {
			c.Client.closeFetchSession()
		}
		return fetchInFull(ctx, c, req)
	}
	refusal := req.ResponseKind().(*kmsg.FetchResponse)
	switch {
	case !ours:
		refusal.ErrorCode = kerr.FetchSessionIDNotFound.Code
	case req.SessionEpoch != s.nextEpoch:
		refusal.ErrorCode = kerr.InvalidFetchSessionEpoch.Code
	case s.byID != (req.Version >= 13):
		refusal.ErrorCode = kerr.FetchSessionTopicIDError.Code
	case !s.update(req):
		c.Client.closeFetchSession()
		refusal.ErrorCode = kerr.FetchSessionIDNotFound.Code
	case len(s.topics) == 0:
		c.Client.closeFetchSession()
		return fetchPartitions(ctx, c, s.request(*req))
	default:
		return fetchNews(ctx, c, s, req)
	}
	return refusal
}

func fetchInFull(ctx context.Context, c *Call, req *kmsg.FetchRequest) *kmsg.FetchResponse {
	resp := fetchPartitions(ctx, c, req)
	if req.SessionEpoch == openingEpoch {
		s := c.newFetchSession(req)
		c.Client.fetchSession, req.ForgottenTopics = s, nil
		if s.update(req) && len(s.topics) > 0 {
			s.note(resp, req.IsolationLevel == 1, false)
		} else {
			c.Client.closeFetchSession()
		}
	}
	return resp
}

// fetchNews answers within a session. Whatever it returns has passed all the checks of a full fetch.
func fetchNews(ctx context.Context, c *Call, s *fetchSession, req *kmsg.FetchRequest) kmsg.Response {
	s.nextEpoch = s.nextEpoch%math.MaxInt32 + 1
	if c.Arrived.Sub(s.reviewed) >= sessionReviewInterval || c.rules != s.rules || !c.Journal.Healthy() {
		s.reviewed, s.rules = c.Arrived, c.rules
		for _, p := range s.watched {
			s.doubt(p)
		}
	}
	s.takeChanges()
	if s.check(ctx, c, req) {
		s.await(ctx, c, req)
	}
	if unpaid := int64(len(s.active))*usualEntries.Bytes - c.Tab.Total(); unpaid > 0 && c.Tab.Charge(ctx, c.Answers, unpaid) != nil {
		return c.hangUp()
	}
	resp := fetchPartitions(ctx, c, s.request(*req))
	s.note(resp, req.IsolationLevel == 1, true)
	return resp
}

func (s *fetchSession) doubt(p *sessionPartition) {
	p.checked = false
	s.activate(p)
}

func (s *fetchSession) takeChanges() {
	for id := range s.watch.Take() {
		s.doubt(s.watched[id]) // it may have been deleted, and its name be another's
	}
}

// check watches the partitions that are new or in doubt, and reports whether the client may read them all here.
func (s *fetchSession) check(ctx context.Context, c *Call, req *kmsg.FetchRequest) (allPass bool) {
	var asks []topicAsk
	places := map[*sessionTopic]int{}
	for _, p := range s.active {
		if p.checked {
			continue
		}
		at, listed := places[p.topic]
		if !listed {
			at, places[p.topic], asks = len(asks), len(asks), append(asks, topicAsk{topicRef: p.topic.topicRef})
		}
		asks[at].highest = max(asks[at].highest, p.index)
	}
	gate := c.newFetchGate(ctx, req, asks)
	allPass = true
	for _, p := range s.active {
		if p.checked {
			continue
		}
		id, preferred, code := gate.admit(places[p.topic], p.index, p.leaderEpoch)
		if p.checked = code == 0 && preferred < 0; p.checked {
			s.follow(p, id)
		}
		allPass = allPass && p.checked
	}
	return allPass
}

// await returns when the active partitions have something to answer with, or time is up.
func (s *fetchSession) await(ctx context.Context, c *Call, req *kmsg.FetchRequest) {
	read := c.newRead(req)
	deadline := time.NewTimer(read.MaxWait)
	defer deadline.Stop()
	for read.MaxWait > 0 {
		for _, p := range s.active[len(read.Wants):] {
			read.Wants = append(read.Wants, fetch.Want{Partition: p.id, Offset: p.offset, MaxBytes: int(p.maxBytes)})
		}
		if c.Reader.Ready(ctx, read) {
			return
		}
		select {
		case <-s.watch.Woken():
			s.takeChanges()
			continue
		case <-deadline.C:
		case <-read.Hurry:
		case <-ctx.Done():
		}
		return
	}
}
