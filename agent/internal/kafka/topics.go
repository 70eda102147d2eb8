package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// topicRef is how a request names a topic: by id in newer versions of some, otherwise by name.
type topicRef struct {
	name string
	id   state.TopicID
	byID bool
}

func (r topicRef) in(s *state.State) *state.Topic {
	if r.byID {
		return s.TopicWithID(r.id)
	}
	return s.TopicNamed(r.name)
}

// topicView is a topic as one request sees it, or the reason why it does not.
type topicView struct {
	code       int16
	number     uint32
	id         state.TopicID
	name       string
	partitions int32
	configs    map[string]string
	epoch      int32
	inherited
}

// inherited is what a topic's settings fall back on.
type inherited struct {
	defaults     map[string]string
	quickByFlags bool
}

func inheritedFrom(s *state.State) inherited { return inherited{s.Defaults, s.QuickByFlags()} }

func (t *topicView) internal() bool {
	return t.name == state.OffsetsTopicName || t.name == audit.TopicName
}

func (t *topicView) isCopy() bool { return t.configs[state.CopyOf] != "" }

func (t *topicView) quick() bool { return topicconfig.Quick(t.configs, t.defaults, t.quickByFlags) }

func (t *topicView) settings() topicconfig.Values { return topicconfig.Resolve(t.configs, t.defaults) }

// partition returns a partition's id, or an error code.
func (t *topicView) partition(index int32) (state.PartitionID, int16) {
	if t.code == 0 && (index < 0 || index >= t.partitions) {
		return state.PartitionID{}, kerr.UnknownTopicOrPartition.Code
	}
	return state.PartitionID{Topic: t.number, Index: index}, t.code
}

// partitionAt is partition for a client that also says which leader epoch it knows, or -1.
func (t *topicView) partitionAt(index, epoch int32) (state.PartitionID, int16) {
	id, code := t.partition(index)
	switch {
	case code != 0 || epoch < 0 || epoch == t.epoch:
		return id, code
	case epoch < t.epoch:
		return id, kerr.FencedLeaderEpoch.Code
	}
	return id, kerr.UnknownLeaderEpoch.Code
}

// viewTopic looks a topic up for an operation. A caller who may not do that learns nothing of whether it exists.
func (a *access) viewTopic(s *state.State, ref topicRef, op kmsg.ACLOperation) topicView {
	t := ref.in(s)
	switch {
	case t == nil && ref.byID:
		return topicView{code: kerr.UnknownTopicID.Code}
	case t == nil && a.mayTopic(op, ref.name):
		return topicView{code: kerr.UnknownTopicOrPartition.Code}
	case t == nil || a.guardsAuditTopic(op, t.Name) || !a.mayTopic(op, t.Name):
		return topicView{code: kerr.TopicAuthorizationFailed.Code}
	case t.Internal() && op != opRead && op != opDescribe && op != opDescribeConfigs:
		return topicView{code: kerr.InvalidTopicException.Code}
	case t.IsCopy() && op == opWrite: // a transaction's marker would take an offset too
		return topicView{code: readOnly.code}
	}
	return topicView{
		number: t.Number, id: t.ID, name: t.Name, partitions: int32(len(t.Partitions)),
		configs: t.Configs, inherited: inheritedFrom(s), epoch: s.LeaderEpoch(),
	}
}

// topicAsk is a topic with the highest partition that a request uses.
type topicAsk struct {
	topicRef
	highest int32
}

// viewTopics is viewTopic for the data path: it takes a barrier only if something seems to be missing or
// forbidden. If that fails, such a topic gets the code given for it.
func (c *Call) viewTopics(ctx context.Context, asks []topicAsk, op kmsg.ACLOperation, unavailable int16) []topicView {
	views := make([]topicView, len(asks))
	doubtful := func(i int) bool { return views[i].code != 0 || asks[i].highest >= views[i].partitions }
	look := func() (doubt bool) {
		c.Journal.Walk(func(s *state.State, pause func()) {
			for i, ask := range asks {
				views[i] = c.viewTopic(s, ask.topicRef, op)
				doubt = doubt || doubtful(i)
				pause()
			}
		})
		return doubt
	}
	denials := len(c.denials)
	if !look() {
		return views
	}
	c.denials = c.denials[:denials] // the ACLs may have been stale
	if c.barrier(ctx) == nil {
		look()
		return views
	}
	for i := range views {
		if doubtful(i) {
			views[i].code = unavailable
		}
	}
	return views
}

// viewTopicNow is viewTopic for a caller who is not viewing the state.
func (c *Call) viewTopicNow(name string, op kmsg.ACLOperation) (t topicView) {
	c.Journal.View(func(s *state.State) { t = c.viewTopic(s, topicRef{name: name}, op) })
	return t
}

// repeated returns the keys that more than one item has.
func repeated[T any, K comparable](items []T, key func(T) K) map[K]bool {
	seen, again := map[K]bool{}, map[K]bool{}
	for _, item := range items {
		k := key(item)
		if seen[k] {
			again[k] = true
		}
		seen[k] = true
	}
	return again
}

func valueOf(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
