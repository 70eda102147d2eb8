package kafka

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// Consumers that name their zone with client.rack (KIP-392). They follow a preferred replica only if Metadata lists it.

func zonesOf(roster *metadata.Roster) (zones []string) {
	for _, m := range roster.Serving {
		if m.Zone != "" {
			zones = append(zones, m.Zone)
		}
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}

// replicaLists gives each slot its leader, and then a replica in each other zone. There must be an agent.
func (r *routes) replicaLists() (lists [state.Slots][]int32) {
	for slot := range lists {
		lists[slot] = []int32{r.leader(slot).NodeID}
	}
	for _, zone := range zonesOf(r.roster) {
		for slot, replica := range r.roster.InZone(zone) {
			if leader := r.leader(slot); leader.Zone != zone || !slices.Contains(r.roster.Serving, leader) {
				lists[slot] = append(lists[slot], replica.NodeID)
			}
		}
	}
	return lists
}

// readFrom is serves for a fetch. It returns the agent to ask instead, or -1. The rack counts only if nothing else gives the client's zone.
func (c *Call) readFrom(id state.PartitionID, rack string, now time.Time) (preferred int32, code int16) {
	r, self := &c.Client.routes, c.Slots.Self()
	if r.zone == "" && r.rack != rack {
		r.rack, r.rackReplicas = rack, r.roster.InZone(rack)
	}
	switch {
	case r.rackReplicas != nil && r.rackReplicas[id.Slot()].NodeID == self.NodeID:
	case r.rackReplicas != nil && self.Zone != rack:
		return r.rackReplicas[id.Slot()].NodeID, 0
	case !c.serves(id, now):
		return -1, kerr.NotLeaderForPartition.Code
	}
	return -1, 0
}
