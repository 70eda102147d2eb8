package metadata

import "encoding/json"

// deal says which agent each slot is due to: among all, and for a zone's clients among that zone's. From format 2
// it is kept in etcd, under no lease, so that the next one can differ from it as little as balance allows.
type deal struct {
	All   hand            `json:"all"`
	Zones map[string]hand `json:"zones,omitempty"`
}

// redeal fits a stored deal to the agents that serve now. Without one it deals in turn, as released agents do.
func redeal(stored []byte, serving []*Member) (next deal) {
	if len(serving) == 0 {
		return next
	}
	var last deal
	kept := json.Unmarshal(stored, &last) == nil
	fit := func(was hand, nodes []int32) hand {
		if !kept || was == (hand{}) {
			return inTurn(nodes)
		}
		return was.balanced(nodes)
	}
	var all []int32
	zones := map[string][]int32{}
	for _, m := range serving {
		if all = append(all, m.NodeID); m.Zone != "" {
			zones[m.Zone] = append(zones[m.Zone], m.NodeID)
		}
	}
	next.All, next.Zones = fit(last.All, all), map[string]hand{}
	for zone, nodes := range zones {
		// Where one zone has every agent, its clients are sent to the holders.
		if next.Zones[zone] = next.All; len(nodes) < len(all) {
			next.Zones[zone] = fit(last.Zones[zone], nodes)
		}
	}
	return next
}
