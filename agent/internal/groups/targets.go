package groups

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"iter"
	"maps"
	"regexp"
	"slices"

	"github.com/millrace/millrace/metadata/state"
)

type topicName struct {
	number uint32
	name   string
}

// ByTopic yields the indexes of sorted partitions, topic by topic. It passes over deleted topics.
func ByTopic(s *state.State, sorted []state.PartitionID) iter.Seq2[*state.Topic, []int32] {
	return func(yield func(*state.Topic, []int32) bool) {
		var indexes []int32
		for i, id := range sorted {
			if indexes = append(indexes, id.Index); i+1 < len(sorted) && sorted[i+1].Topic == id.Topic {
				continue
			}
			if t := s.Topic(id.Topic); t != nil && !yield(t, indexes) {
				return
			}
			indexes = nil
		}
	}
}

// followTopics starts a new group epoch if a subscribed topic has come, grown or gone.
func (g *group) followTopics() {
	var now state.TopicsVersion
	g.c.journal.View(func(s *state.State) { now = s.TopicsVersion() })
	if now == g.topics {
		return
	}
	g.topics, g.matches = now, nil
	if g.Incremental && g.Generation == g.TargetEpoch && len(g.members) > 0 {
		if _, sizes := g.subscriptions(); hashSizes(sizes) != g.TopicsHash {
			g.Generation++
		}
	}
}

// matched returns the numbers of the topics that a valid regex matches in full and a client may see.
func (g *group) matched(regex string, mayDescribe func(string) bool) (numbers []uint32) {
	if regex == "" {
		return nil
	}
	matches, known := g.matches[regex]
	if !known {
		g.c.journal.Walk(func(s *state.State, pause func()) {
			for number, t := range s.Topics {
				pause()
				matches = append(matches, topicName{number, t.Name})
			}
			if t := s.OffsetsTopic(); t != nil {
				matches = append(matches, topicName{t.Number, t.Name})
			}
		})
		compiled := regexp.MustCompile(regex) // checkHeartbeat has compiled it
		compiled.Longest()
		matches = slices.Clone(slices.DeleteFunc(matches, func(t topicName) bool { return compiled.FindString(t.name) != t.name }))
		slices.SortFunc(matches, func(a, b topicName) int { return cmp.Compare(a.number, b.number) })
		if g.matches == nil || len(g.matches) > len(g.members) { // some are no longer in use
			g.matches = map[string][]topicName{}
		}
		g.matches[regex] = matches
	}
	for _, t := range matches {
		if mayDescribe(t.name) {
			numbers = append(numbers, t.number)
		}
	}
	return numbers
}

func (g *group) hasMatched(regex string) bool {
	_, known := g.matches[regex]
	return known
}

// shareMatches passes what a member's regex now matches on to those that saw the same topics as it did.
// Otherwise a new topic would go to the first to call, and then move with each of the others. One that may
// not see the topic drops it with its own next heartbeat, before it is told of it.
func (g *group) shareMatches(first *member, matched []uint32) {
	if slices.Equal(first.Matched, matched) {
		return
	}
	for m := range g.inOrder() {
		if to := m.GroupMember; m != first && m.Regex == first.Regex && slices.Equal(m.Matched, first.Matched) {
			to.Matched = matched
			g.set(m, to)
		}
	}
}

// subscriptions returns what an assignor needs. Static members come first, by instance id, so that a
// restart does not change their order.
func (g *group) subscriptions() ([]subscriber, map[uint32]int32) {
	members := slices.SortedFunc(maps.Values(g.members), func(a, b *member) int {
		if (a.InstanceID == "") != (b.InstanceID == "") {
			return cmp.Compare(b.InstanceID, a.InstanceID)
		}
		return cmp.Or(cmp.Compare(a.InstanceID, b.InstanceID), cmp.Compare(a.id, b.id))
	})
	subscribers, sizes := make([]subscriber, len(members)), map[uint32]int32{}
	g.c.journal.View(func(s *state.State) {
		for i, m := range members {
			subscribers[i] = subscriber{id: m.id, had: m.Target}
			for _, t := range m.Subscribed(s) {
				subscribers[i].topics, sizes[t.Number] = append(subscribers[i].topics, t.Number), int32(len(t.Partitions))
			}
		}
	})
	return subscribers, sizes
}

func hashSizes(sizes map[uint32]int32) uint64 {
	h := fnv.New64a()
	for _, number := range slices.Sorted(maps.Keys(sizes)) {
		_, _ = h.Write(binary.BigEndian.AppendUint64(nil, uint64(number)<<32|uint64(sizes[number])))
	}
	return h.Sum64()
}

// retarget works out the members' targets for the group's epoch, unless it has them.
func (g *group) retarget() {
	if g.TargetEpoch == g.Generation {
		return
	}
	votes := map[string]int{}
	for _, m := range g.members {
		if m.Assignor != "" {
			votes[m.Assignor]++
		}
	}
	subscribers, sizes := g.subscriptions()
	g.TargetEpoch, g.TopicsHash, g.Protocol = g.Generation, hashSizes(sizes), cmp.Or(mostVoted(votes), defaultAssignor)
	assign := assignors[g.Protocol]
	if g.Shares() {
		g.Protocol, assign = ShareAssignor, assignShares
	} else if assign == nil { // a later release's, which its agent let a member choose
		assign = assignors[defaultAssignor]
	}
	for i, target := range assign(subscribers, sizes) {
		if m := g.members[subscribers[i].id]; !slices.Equal(m.Target, target) {
			to := m.GroupMember
			to.Target = target
			g.set(m, to)
		}
	}
}
