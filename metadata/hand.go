package metadata

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/metadata/state"
)

// hand gives each slot the node id of an agent, or zero.
type hand [state.Slots]int32

// inTurn is how format 1 deals, and what format 2 starts from.
func inTurn(nodes []int32) (h hand) {
	for slot := range h {
		h[slot] = nodes[slot%len(nodes)]
	}
	return h
}

// balanced gives nodes shares that differ by one at most, and moves no more slots than that takes. Of the
// ways to do so it picks one that keeps each node's slots apart, as a topic's partitions take consecutive ones.
func (h hand) balanced(nodes []int32) hand {
	for slot, node := range h {
		if !slices.Contains(nodes, node) {
			h[slot] = 0
		}
	}
	shares := h.shares(nodes)
	surplus := 0
	for node, share := range shares {
		surplus += max(h.count(node)-share, 0)
	}
	if surplus == 0 {
		return h.filled(nodes, shares)
	}
	// The surplus is taken at even steps, and these are the places where the first may be.
	ways := make([]hand, (state.Slots+surplus-1)/surplus)
	for first := range ways {
		ways[first] = h.thinned(shares, surplus, first).filled(nodes, shares)
	}
	return slices.MinFunc(ways, func(a, b hand) int { return cmp.Compare(a.crowding(), b.crowding()) })
}

func (h hand) count(node int32) (n int) {
	for _, holder := range h {
		if holder == node {
			n++
		}
	}
	return n
}

// shares gives the odd slots to those that have most already.
func (h hand) shares(nodes []int32) map[int32]int {
	shares := make(map[int32]int, len(nodes))
	for rank, node := range slices.SortedStableFunc(slices.Values(nodes), func(a, b int32) int { return h.count(b) - h.count(a) }) {
		if shares[node] = state.Slots / len(nodes); rank < state.Slots%len(nodes) {
			shares[node]++
		}
	}
	return shares
}

// thinned frees the slots that nodes have beyond their shares. Slot 0 stays, since the cluster's housekeeping goes with it.
func (h hand) thinned(shares map[int32]int, surplus, first int) hand {
	for step := range surplus {
		slot := (first + step*state.Slots/surplus) % state.Slots
		for slot == 0 || h[slot] == 0 || h.count(h[slot]) <= shares[h[slot]] {
			slot = (slot + 1) % state.Slots
		}
		h[slot] = 0
	}
	return h
}

// filled gives each free slot to the node that is short of its share and least crowded there.
func (h hand) filled(nodes []int32, shares map[int32]int) hand {
	short := slices.DeleteFunc(slices.Clone(nodes), func(node int32) bool { return h.count(node) >= shares[node] })
	for slot := range h {
		if h[slot] != 0 {
			continue
		}
		taker := slices.MinFunc(short, func(a, b int32) int { return h.crowdingAt(slot, a) - h.crowdingAt(slot, b) })
		if h[slot] = taker; h.count(taker) == shares[taker] {
			short = slices.DeleteFunc(short, func(node int32) bool { return node == taker })
		}
	}
	return h
}

// crowdingAt weighs a node's other slots by how near they are to this one.
func (h *hand) crowdingAt(slot int, node int32) (crowding int) {
	for distance := 1; distance < state.Slots/2; distance++ {
		for _, other := range [...]int{slot + distance, slot + state.Slots - distance} {
			if h[other%state.Slots] == node {
				crowding += state.Slots * state.Slots / distance
			}
		}
	}
	return crowding
}

func (h hand) crowding() (sum int) {
	for slot, node := range h {
		sum += h.crowdingAt(slot, node)
	}
	return sum
}
