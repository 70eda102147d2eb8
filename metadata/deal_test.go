package metadata

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

func moved(from, to hand) (n int) {
	for slot := range from {
		if from[slot] != to[slot] {
			n++
		}
	}
	return n
}

// busiest is the most that one agent leads of any topic with this many partitions.
func busiest(h hand, partitions int) (most int) {
	for first := range h {
		led := map[int32]int{}
		for i := range partitions {
			node := h[(first+i)%len(h)]
			led[node]++
			most = max(most, led[node])
		}
	}
	return most
}

func TestADealMovesOnlyWhatBalanceNeeds(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		nodes := []int32{1}
		h := inTurn(nodes)
		for next := int32(2); next < 100; next++ {
			var changed int32
			if i := random.IntN(len(nodes)); len(nodes) > 2+random.IntN(4<<seed) {
				changed = nodes[i]
				nodes = slices.Delete(nodes, i, i+1)
			} else {
				changed, nodes = next, append(nodes, next)
			}
			was := h
			h = h.balanced(nodes)
			rig.Same(t, max(was.count(changed), h.count(changed)), moved(was, h))
			rig.Same(t, h, h.balanced(nodes))
			for _, node := range nodes {
				if over := h.count(node) - state.Slots/len(nodes); over < 0 || over > 1 {
					t.Fatalf("seed %d: one of %d agents has %d slots", seed, len(nodes), h.count(node))
				}
			}
			if most := busiest(h, 4*len(nodes)); most > 9 {
				t.Errorf("seed %d: one of %d agents leads %d partitions where 4 is even", seed, len(nodes), most)
			}
		}
	}
}

func TestAgentsBeyondTheSlotsTakeNone(t *testing.T) {
	t.Parallel()
	var nodes []int32
	for node := range int32(state.Slots + 5) {
		nodes = append(nodes, node+1)
	}
	h := inTurn(nodes[5:])
	rig.Same(t, h, h.balanced(nodes))
}

func TestZonesAreDealtApart(t *testing.T) {
	t.Parallel()
	serving := []*Member{{NodeID: 2, Zone: "a"}, {NodeID: 3, Zone: "a"}, {NodeID: 4, Zone: "a"}, {NodeID: 5, Zone: "b"}, {NodeID: 6, Zone: "b"}}
	before := redeal(nil, serving)
	rig.Same(t, inTurn([]int32{2, 3, 4}), before.Zones["a"])

	serving = slices.Insert(serving, 0, &Member{NodeID: 1, Zone: "a"})
	after := redeal([]byte(toJSON(before)), serving)
	rig.Same(t, []int{20, 30, 0}, []int{moved(before.All, after.All), moved(before.Zones["a"], after.Zones["a"]), moved(before.Zones["b"], after.Zones["b"])})
	// Until a deal is stored, the rule is the one by which released agents seize slots.
	rig.Same(t, inTurn([]int32{1, 2, 3, 4, 5, 6}), redeal(nil, serving).All)
}

func (c *testCluster) leaders(agents ...*testAgent) (h hand) {
	c.until("even shares", func() bool {
		r := agents[0].Roster()
		for slot := range h {
			h[slot] = r.Holder(slot).NodeID
		}
		return !slices.ContainsFunc(agents, func(a *testAgent) bool { return r.heldBy(a.writer()) != state.Slots/len(agents) })
	})
	return h
}

func TestAFourthAgentMovesAQuarterOfTheLeaders(t *testing.T) {
	c := newCluster(t)
	agents := []*testAgent{c.join(2), c.join(3), c.join(4)}
	three := c.leaders(agents...)
	fourth := c.join(1)
	four := c.leaders(append(agents, fourth)...)
	rig.Same(t, 30, moved(three, four))
	fourth.Close()
	rig.Same(t, 30, moved(four, c.leaders(agents...)))
}

func TestAnEarlierHolderIsFencedOut(t *testing.T) {
	c := newCluster(t)
	old := c.join(1)
	const slot = 7
	own := func(a *testAgent) uint64 {
		epoch, err := a.Own(t.Context(), slot)
		rig.Must(t, err)
		return epoch
	}
	stale, tenure := own(old), old.Roster().tenures[slot]
	fenced := func(a *testAgent, epoch uint64) state.Refusal {
		return c.do(a, &state.Fenced{Slot: slot, Epoch: epoch, Command: &state.Replace{}}).Refusal
	}
	bare := c.do(old, &state.Replace{}).Refusal
	rig.Same(t, bare, fenced(old, stale))

	heir := c.join(2)
	rig.Must(t, old.Drain(rig.Patiently(c)))
	c.until("the heir to see its slot", func() bool { return heir.Holds(slot) })
	epoch := own(heir)
	entries := heir.Count()
	rig.Same(t, []uint64{stale + 1, stale + 1, entries}, []uint64{epoch, own(heir), heir.Count()})
	rig.Same(t, []state.Refusal{bare, state.NotOwner, state.NotOwner}, []state.Refusal{fenced(heir, epoch), fenced(old, stale), fenced(old, epoch)})
	// A claim that comes late does not win the slot back.
	rig.Same(t, state.NotOwner, c.do(old, &state.ClaimSlot{Slot: slot, Tenure: tenure}).Refusal)
	if _, err := old.Own(t.Context(), slot); !errors.Is(err, ErrNotHolder) {
		t.Fatalf("got %v", err)
	}
}
