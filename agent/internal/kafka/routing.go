package kafka

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// strayTolerance is how long a connection is served a partition that belongs elsewhere. Clients refresh
// metadata only every five minutes, or on an error, so without one they would never even out.
const strayTolerance = 30 * time.Second

// routes says where one client's partitions belong.
type routes struct {
	// roster is the one that zone and local were worked out from.
	roster *metadata.Roster
	zone   string
	// local holds each slot's leader in the client's zone, unless that has no agent or all of them.
	local []*metadata.Member
	// spreads is set once the client has named its software, or asked for metadata in a newer form than
	// KafkaJS knows. Until then sole leads all its partitions, and none is a stray: when a send spans two
	// leaders and one fails, KafkaJS drops the partitions that move to the other, and reports success.
	spreads bool
	sole    *metadata.Member
	strays  map[int]stray
	// rack is that of the last fetch, and rackReplicas is for it what local is for zone.
	rack         string
	rackReplicas []*metadata.Member
}

// stray is a slot that a connection uses here although it belongs elsewhere.
type stray struct {
	since   time.Time
	refused bool
}

func (r *routes) update(roster *metadata.Roster, clientID string, address netip.Addr, subnets map[netip.Prefix]string) {
	if r.roster == roster {
		return
	}
	r.roster, r.zone = roster, zoneInClientID(clientID, roster.Members)
	r.rack, r.rackReplicas = "", nil
	if r.zone == "" {
		r.zone = zoneOfAddress(address, subnets)
	}
	if r.local = roster.InZone(r.zone); !r.spreads {
		candidates := slices.DeleteFunc(slices.Clone(roster.Serving), func(m *metadata.Member) bool { return r.local != nil && m.Zone != r.zone })
		r.sole = favourite(address.String()+" "+clientID, candidates)
	}
}

// favourite gives a client the same agent whoever is asked, and another only when that one goes or a better one comes.
func favourite(client string, agents []*metadata.Member) (best *metadata.Member) {
	name := sha256.Sum256([]byte(client))
	var highest []byte
	for _, m := range agents {
		if score := sha256.Sum256(binary.BigEndian.AppendUint32(name[:], uint32(m.NodeID))); bytes.Compare(score[:], highest) > 0 {
			best, highest = m, score[:]
		}
	}
	return best
}

// zoneKey finds "az=ZONE" or "zone=ZONE", also behind a prefix such as "diskless_", but not inside a word.
var zoneKey = regexp.MustCompile(`(?:^|[-,;_. ])(?:az|zone)=([^,]*)`)

// zoneInClientID reads the first zone in an id. Kafka Streams and Connect add "-suffix" to an id, so the
// longest zone of an agent that fits is taken, and otherwise all up to the next comma.
func zoneInClientID(id string, members []*metadata.Member) (zone string) {
	match := zoneKey.FindStringSubmatch(id)
	if match == nil {
		return ""
	}
	value := match[1]
	for _, m := range members {
		if len(m.Zone) > len(zone) && (value == m.Zone || strings.HasPrefix(value, m.Zone+"-")) {
			zone = m.Zone
		}
	}
	return cmp.Or(zone, value)
}

func zoneOfAddress(address netip.Addr, subnets map[netip.Prefix]string) (zone string) {
	longest := -1
	for subnet, name := range subnets {
		if subnet.Bits() > longest && subnet.Contains(address) {
			longest, zone = subnet.Bits(), name
		}
	}
	return zone
}

// leader returns the agent that the client is to use for a slot. It is nil only if there are none.
func (r *routes) leader(slot int) *metadata.Member {
	switch {
	case !r.spreads:
		return r.sole
	case len(r.local) > 0:
		return r.local[slot]
	}
	return r.roster.Holder(slot)
}

// judge decides whether a slot is served on this connection. Once one is refused it stays so, or a
// later batch could overtake the retry of an earlier one; when it comes back, the connection must close.
func (r *routes) judge(slot int, self int32, now time.Time) (serve, hangUp bool) {
	leader := r.leader(slot)
	s, known := r.strays[slot]
	switch {
	case !r.spreads || leader == nil || leader.NodeID == self:
		if !s.refused {
			delete(r.strays, slot)
		}
		return !s.refused, s.refused
	case !known:
		if r.strays == nil {
			r.strays = map[int]stray{}
		}
		s.since = now
	}
	s.refused = s.refused || now.Sub(s.since) >= strayTolerance
	r.strays[slot] = s
	return !s.refused, false
}

// route brings the connection's routes up to date. Call it once for a request.
func (c *Call) route() *routes {
	c.Client.routes.update(c.rosterFor(c.Client.Listener), c.Client.ID, c.Client.Address, c.ZoneSubnets)
	return &c.Client.routes
}

// serves reports whether a partition is served on this connection, as of the last call to route.
func (c *Call) serves(id state.PartitionID, now time.Time) bool {
	serve, hangUp := c.Client.routes.judge(id.Slot(), c.Slots.Self().NodeID, now)
	if hangUp {
		c.Client.StopReading()
	}
	return serve
}

// owns reports whether this agent answers for a slot in lists that tools gather from all brokers.
func (c *Call) owns(slot int) bool {
	holder := c.Slots.Roster().Holder(slot)
	return holder != nil && holder.NodeID == c.Slots.Self().NodeID
}

// brokers lists the agents that clients may be sent to.
func (r *routes) brokers() []*metadata.Member {
	return slices.DeleteFunc(slices.Clone(r.roster.Members), func(m *metadata.Member) bool {
		return !slices.Contains(r.roster.Serving, m) && r.roster.Leases(m) == 0
	})
}

// endpoint returns a member's address for clients of this connection's listener.
func (c *Call) endpoint(m *metadata.Member) (host string, port int32, rack *string) {
	host, portText, _ := net.SplitHostPort(addressFor(m, c.Slots.Self(), c.Client.Listener))
	number, _ := strconv.ParseUint(portText, 10, 16)
	if m.Zone != "" {
		rack = &m.Zone
	}
	return host, int32(number), rack
}

func (c *Call) countCrossZone(bytes int) {
	if own, client := c.Slots.Self().Zone, cmp.Or(c.Client.routes.zone, c.Client.routes.rack); own != "" && client != "" && client != own {
		c.Metrics.CrossZoneBytes.Add(float64(bytes))
	}
}
