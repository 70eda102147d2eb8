package sdk

import (
	"context"
	"encoding/hex"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// discoveryInterval is how often a consumer looks for topics that were made again and, outside a group, for new partitions.
const discoveryInterval = 30 * time.Second

var errTopicRemade = failure("consume", ErrRebalanced, "a topic was deleted and made again")

// topicID is in hex, and empty if the broker is too old to have ids.
type topicID string

func idOf(id [16]byte) topicID {
	if id == [16]byte{} {
		return ""
	}
	return topicID(hex.EncodeToString(id[:]))
}

// topicWatch tells a session's topics from later ones of the same names. franz-go
// keeps to the first that it saw, so following a topic takes a new session.
type topicWatch struct {
	cfg    *config
	client *kgo.Client

	mu       sync.Mutex
	known    map[string]topicID
	counts   map[string]int32
	remade   map[string]bool // since the consumer began, so all that they hold is unread
	replaced map[string]bool // since the session began
	doubted  map[string]bool // franz-go cannot fetch them
	outdated bool
	nextLook time.Time
}

// newTopicWatch remembers what the previous session's watch, if any, has seen.
func newTopicWatch(cfg *config, previous *topicWatch) *topicWatch {
	w := &topicWatch{
		cfg: cfg, known: map[string]topicID{}, counts: map[string]int32{},
		remade: map[string]bool{}, replaced: map[string]bool{}, doubted: map[string]bool{},
	}
	if previous != nil {
		previous.mu.Lock()
		defer previous.mu.Unlock()
		w.known, w.remade = maps.Clone(previous.known), maps.Clone(previous.remade)
	}
	return w
}

// look asks a broker about the consumer's topics.
func (w *topicWatch) look(ctx context.Context) ([]kmsg.MetadataResponseTopic, error) {
	req := metadataRequest(slices.AppendSeq(slices.Clone(w.cfg.topics), maps.Keys(byTopic(w.cfg.partitions))))
	req.AllowAutoTopicCreation = w.cfg.autoCreate
	resp, err := req.RequestWith(ctx, w.client)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.nextLook = time.Now().Add(pollTick)
	if err != nil {
		return nil, wrap("reach a broker", err)
	}
	complete := true
	for _, topic := range resp.Topics {
		name, id := deref(topic.Topic), idOf(topic.TopicID)
		if topic.ErrorCode != 0 {
			// A group finds a new topic by itself, but not one that comes back.
			complete = complete && w.cfg.group != "" && w.known[name] == ""
			continue
		}
		_, inUse := w.counts[name]
		changed := w.known[name] != id && w.known[name] != "" && id != ""
		switch {
		case changed && inUse:
			w.replaced[name], w.outdated = true, true
			continue
		case changed:
			w.cfg.logger.Warn("the topic was deleted and made again: reading the new one", "topic", name, "id", id)
			w.remade[name] = true
		}
		w.known[name], w.counts[name] = id, int32(len(topic.Partitions))
		w.outdated = w.outdated || w.doubted[name]
	}
	if complete {
		w.nextLook = time.Now().Add(min(discoveryInterval, w.cfg.metadataMaxAge))
	}
	return resp.Topics, nil
}

// confirm fails if a topic is no longer the one that the session has read.
func (w *topicWatch) confirm(ctx context.Context) error {
	if _, err := w.look(ctx); err != nil || !w.isOutdated() {
		return err
	}
	return errTopicRemade
}

func (w *topicWatch) lookSoon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nextLook = time.Time{}
}

// doubt notes that franz-go holds another id for a topic than the broker or the session does.
func (w *topicWatch) doubt(topic string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.doubted[topic] {
		w.doubted[topic], w.nextLook = true, time.Time{}
	}
}

func (w *topicWatch) isDue() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Now().After(w.nextLook)
}

func (w *topicWatch) isOutdated() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.outdated
}

// matches reports whether fetched records are from the topic that the session knows.
func (w *topicWatch) matches(topic string, id topicID) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return id == "" || w.known[topic] == "" || id == w.known[topic]
}

func (w *topicWatch) ids() map[string]topicID {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.known)
}

func (w *topicWatch) partitionCount(topic string) int32 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.counts[topic]
}

func (w *topicWatch) wasRemade(tp TopicPartition) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.remade[tp.Topic]
}

func (w *topicWatch) wasReplaced(tp TopicPartition) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.replaced[tp.Topic]
}

func isTopicGone(err error) bool {
	return isAny(err, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition)
}

// commitFailure treats the partitions of a deleted topic as it does others that the consumer has lost.
func commitFailure(op string, code int16) error {
	err := kerr.ErrorForCode(code)
	if isTopicGone(err) {
		return failure(op, ErrRebalanced, "the topic has been deleted: %w", err)
	}
	return wrap(op, err)
}

// retire ends a session that is outdated, and keeps its place in the topics that are still the same.
func (r *reader) retire(ctx context.Context, s *session) {
	all := sortedPartitions(s.held())
	r.recall(s, all, r.cfg.drainTime())
	positions := s.positions()
	maps.DeleteFunc(positions, func(tp TopicPartition, _ kgo.EpochOffset) bool { return s.topics.wasReplaced(tp) })
	if r.cfg.group == "" {
		s.forget(all, true)
		s.bequest = positions
	} else if s.autoCommits() {
		r.logCommit(s.commit(ctx, positions))
	}
	s.abandon()
}
