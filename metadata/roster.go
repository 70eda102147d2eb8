package metadata

import (
	"cmp"
	"encoding/json"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// MaxNodeID is the highest id of an agent. It leaves room in an int32 for several ids an agent.
const MaxNodeID = 99_999_999

// Member is an agent, as its session describes it.
type Member struct {
	NodeID int32 `json:"node_id"`
	// Addresses holds the advertised host:port of each listener.
	Addresses []string `json:"addresses"`
	// Protocols holds the security.protocol of each. The first release shows none.
	Protocols []string `json:"protocols,omitempty"`
	Zone      string   `json:"zone,omitempty"`
	Version   string   `json:"version"`
	// Reads is the newest format that the agent knows.
	Reads format.Version `json:"reads"`
	// Flags holds, by setting, its flags that act for the whole cluster: milliseconds, or 1 for quick topics. The first release shows none.
	Flags map[string]int64 `json:"flags,omitempty"`
	// Draining is set once it has been asked to stop.
	Draining bool `json:"draining,omitempty"`

	writer uint64
	joined int64
}

// NodeIDFor derives a node id from an advertised address, so that it outlives restarts.
func NodeIDFor(address string) int32 {
	h := fnv.New32a()
	_, _ = h.Write([]byte(address))
	return int32(h.Sum32()%MaxNodeID) + 1
}

// Roster is the agents and their partition leases at one moment. It never changes.
type Roster struct {
	// Members is ordered by node id. Of sessions with the same id, only the newest is in it.
	Members []*Member
	// Serving leaves out those that drain, unless all do.
	Serving []*Member

	// sessions also holds those that Members leaves out.
	sessions []*Member
	holders  [state.Slots]uint64
	// tenures holds the revision at which each holder took its slot.
	tenures [state.Slots]int64
	// deal fits Serving. It follows from dealt, which is the one in etcd.
	deal  deal
	dealt *mvccpb.KeyValue
	// values holds each session's key as it was read, also of those that Members leaves out.
	values map[uint64]string
}

func parseRoster(k keys, kvs []*mvccpb.KeyValue) *Roster {
	r := &Roster{values: map[uint64]string{}, dealt: &mvccpb.KeyValue{}}
	for _, kv := range kvs {
		if name, ok := strings.CutPrefix(string(kv.Key), k.slots()); ok {
			if slot, err := strconv.Atoi(name); err == nil && slot >= 0 && slot < state.Slots {
				r.holders[slot], r.tenures[slot] = uint64(kv.Lease), kv.ModRevision
			} else if string(kv.Key) == k.deal() {
				r.dealt = kv
			}
			continue
		}
		m := &Member{writer: uint64(kv.Lease), joined: kv.CreateRevision}
		r.values[m.writer] = string(kv.Value)
		if json.Unmarshal(kv.Value, m) == nil && len(m.Addresses) > 0 {
			r.Members = append(r.Members, m)
		}
	}
	r.sessions = slices.Clone(r.Members)
	// An agent that restarts after a crash need not wait for its old session to run out.
	slices.SortFunc(r.Members, func(a, b *Member) int {
		return cmp.Or(cmp.Compare(a.NodeID, b.NodeID), cmp.Compare(b.joined, a.joined))
	})
	r.Members = slices.CompactFunc(r.Members, func(a, b *Member) bool { return a.NodeID == b.NodeID })
	r.dealOut()
	return r
}

// Only returns the roster as it is for clients who can reach only some agents. The others' slots are due to those.
func (r *Roster) Only(reachable func(*Member) bool) *Roster {
	part := *r
	if part.Members = slices.DeleteFunc(slices.Clone(r.Members), func(m *Member) bool { return !reachable(m) }); len(part.Members) == len(r.Members) {
		return r
	}
	part.dealOut()
	return &part
}

func (r *Roster) dealOut() {
	r.Serving = slices.DeleteFunc(slices.Clone(r.Members), func(m *Member) bool { return m.Draining })
	if len(r.Serving) == 0 {
		r.Serving = r.Members
	}
	r.deal = redeal(r.dealt.Value, r.Serving)
}

// Holder returns the agent that holds a slot's lease, or else the one that is about to.
// It is nil only if there are no agents.
func (r *Roster) Holder(slot int) *Member {
	for _, m := range r.Members {
		if m.writer == r.holders[slot] {
			return m
		}
	}
	return r.due(slot)
}

// due returns the agent that should hold a slot.
func (r *Roster) due(slot int) *Member { return r.serving(r.deal.All[slot]) }

// InZone returns, by slot, the agents that a zone's clients are sent to. It is nil if the zone has no agent, or every one.
func (r *Roster) InZone(zone string) []*Member {
	h, ok := r.deal.Zones[zone]
	if !ok || !slices.ContainsFunc(r.Serving, func(m *Member) bool { return m.Zone != zone }) {
		return nil
	}
	leaders := make([]*Member, len(h))
	for slot, node := range h {
		leaders[slot] = r.serving(node)
	}
	return leaders
}

func (r *Roster) serving(node int32) *Member {
	if i, ok := slices.BinarySearchFunc(r.Serving, node, func(m *Member, node int32) int { return cmp.Compare(m.NodeID, node) }); ok {
		return r.Serving[i]
	}
	return nil
}

// Leases counts the slots that a member holds.
func (r *Roster) Leases(m *Member) int { return r.heldBy(m.writer) }

func (r *Roster) heldBy(writer uint64) (n int) {
	for _, holder := range r.holders {
		if holder == writer {
			n++
		}
	}
	return n
}

// owed lists the slots that a session should hold and does not.
func (r *Roster) owed(writer uint64) (slots []int) {
	for slot, holder := range r.holders {
		if due := r.due(slot); due != nil && due.writer == writer && holder != writer {
			slots = append(slots, slot)
		}
	}
	return slots
}

func (r *Roster) settledFor(writer uint64) bool {
	return r.values[writer] != "" && len(r.owed(writer)) == 0
}
