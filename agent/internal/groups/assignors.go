package groups

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace/millrace/metadata/state"
)

// subscriber is a member as an assignor sees it.
type subscriber struct {
	id     string
	topics []uint32
	had    []state.PartitionID
}

// assignor gives every partition of the topics, whose sizes it is told, to one of the topic's
// subscribers. It returns each one's share, sorted.
type assignor func(subscribers []subscriber, sizes map[uint32]int32) [][]state.PartitionID

const defaultAssignor = "uniform"

var assignors = map[string]assignor{defaultAssignor: assignUniformly, "range": assignRanges}

// readersOf lists each topic's subscribers, by index.
func readersOf(subscribers []subscriber) map[uint32][]int {
	readers := map[uint32][]int{}
	for i, s := range subscribers {
		for _, topic := range s.topics {
			readers[topic] = append(readers[topic], i)
		}
	}
	return readers
}

// assignRanges cuts each topic into consecutive ranges, so that topics of one size and with the same
// subscribers can be joined: a member has the same partitions of each.
func assignRanges(subscribers []subscriber, sizes map[uint32]int32) [][]state.PartitionID {
	shares, readers := make([][]state.PartitionID, len(subscribers)), readersOf(subscribers)
	for _, topic := range slices.Sorted(maps.Keys(readers)) {
		next := int32(0)
		for rank, i := range readers[topic] {
			waiting := int32(len(readers[topic]) - rank)
			for range (sizes[topic] - next + waiting - 1) / waiting {
				shares[i] = append(shares[i], state.PartitionID{Topic: topic, Index: next})
				next++
			}
		}
	}
	return shares
}

// hand is a subscriber's share while it is being dealt: a list of indexes for each of its topics.
type hand struct {
	held  map[uint32][]int32
	count int
}

func (h *hand) take(id state.PartitionID) {
	h.held[id.Topic] = append(h.held[id.Topic], id.Index)
	h.count++
}

func byCount(a, b *hand) int { return cmp.Compare(a.count, b.count) }

// assignUniformly leaves partitions where they were, and then moves as few as it takes until none
// could go to a subscriber that has two fewer than its holder.
func assignUniformly(subscribers []subscriber, sizes map[uint32]int32) [][]state.PartitionID {
	hands, readers, dealt := make([]*hand, len(subscribers)), map[uint32][]*hand{}, map[uint32][]bool{}
	for topic, size := range sizes {
		dealt[topic] = make([]bool, size)
	}
	for i, s := range subscribers {
		hands[i] = &hand{held: make(map[uint32][]int32, len(s.topics))}
		for _, topic := range s.topics {
			hands[i].held[topic], readers[topic] = nil, append(readers[topic], hands[i])
		}
		for _, id := range s.had {
			if _, subscribed := hands[i].held[id.Topic]; subscribed && id.Index < sizes[id.Topic] {
				hands[i].take(id)
				dealt[id.Topic][id.Index] = true
			}
		}
	}
	// Topics with few subscribers go first, as they leave the least choice.
	for _, topic := range slices.SortedFunc(maps.Keys(readers), func(a, b uint32) int {
		return cmp.Or(cmp.Compare(len(readers[a]), len(readers[b])), cmp.Compare(a, b))
	}) {
		for index, done := range dealt[topic] {
			if !done {
				slices.MinFunc(readers[topic], byCount).take(state.PartitionID{Topic: topic, Index: int32(index)})
			}
		}
	}
	for len(hands) > 0 && moveOne(hands, readers) {
	}
	shares := make([][]state.PartitionID, len(hands))
	for i, h := range hands {
		for topic, indexes := range h.held {
			for _, index := range indexes {
				shares[i] = append(shares[i], state.PartitionID{Topic: topic, Index: index})
			}
		}
		slices.SortFunc(shares[i], state.PartitionID.Compare)
	}
	return shares
}

// moveOne evens the hands out by one partition, and reports false if it cannot.
func moveOne(hands []*hand, readers map[uint32][]*hand) bool {
	most, least := slices.MaxFunc(hands, byCount), slices.MinFunc(hands, byCount)
	if most.count-least.count < 2 {
		return false
	}
	if most.give(least) { // always, if all subscribe alike
		return true
	}
	var from, to *hand
	for _, topic := range slices.Sorted(maps.Keys(readers)) {
		poorest := slices.MinFunc(readers[topic], byCount)
		for _, h := range readers[topic] {
			if gap := h.count - poorest.count; gap >= 2 && len(h.held[topic]) > 0 && (from == nil || gap > from.count-to.count) {
				from, to = h, poorest
			}
		}
	}
	return from != nil && from.give(to)
}

// give passes a partition on, of the topic in which the two differ most, if the other can take any.
func (h *hand) give(other *hand) bool {
	var best uint32
	var bestGap int
	found := false
	for topic, indexes := range h.held {
		theirs, subscribed := other.held[topic]
		gap := len(indexes) - len(theirs)
		if subscribed && len(indexes) > 0 && (!found || gap > bestGap || gap == bestGap && topic < best) {
			best, bestGap, found = topic, gap, true
		}
	}
	if found {
		last := len(h.held[best]) - 1
		other.take(state.PartitionID{Topic: best, Index: h.held[best][last]})
		h.held[best] = h.held[best][:last]
		h.count--
	}
	return found
}
