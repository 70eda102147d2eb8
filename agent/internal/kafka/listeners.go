package kafka

import (
	"slices"

	"github.com/millrace/millrace/metadata"
)

// A client is only told addresses of its own listener's protocol. While a cluster is being changed, it does not
// see the agents that have none.

// listenerRoster is the part of a roster that one listener's clients can reach.
type listenerRoster struct{ whole, reachable *metadata.Roster }

// rosterFor returns the same value for as long as the roster stays the same.
func (b *Broker) rosterFor(listener int) *metadata.Roster {
	whole, known := b.Slots.Roster(), b.rosters[listener].Load()
	if known == nil || known.whole != whole {
		self := b.Slots.Self()
		known = &listenerRoster{whole, whole.Only(func(m *metadata.Member) bool { return addressFor(m, self, listener) != "" })}
		b.rosters[listener].Store(known)
	}
	return known.reachable
}

// addressFor returns a member's address for the clients of one of our listeners, or nothing. Of several
// listeners with one protocol, the second goes with the second.
func addressFor(m, self *metadata.Member, listener int) string {
	protocol := self.Protocols[listener]
	if len(m.Protocols) != len(m.Addresses) { // the first release does not tell, and has one protocol for all
		if slices.ContainsFunc(self.Protocols[:listener], func(p string) bool { return p != protocol }) {
			return ""
		}
		m = &metadata.Member{Addresses: m.Addresses, Protocols: slices.Repeat([]string{protocol}, len(m.Addresses))}
	}
	first, ahead := slices.Index(m.Protocols, protocol), 0
	if first < 0 {
		return ""
	}
	for _, p := range self.Protocols[:listener] {
		if p == protocol {
			ahead++
		}
	}
	for i, p := range m.Protocols {
		if p != protocol {
			continue
		}
		if ahead--; ahead < 0 {
			return m.Addresses[i]
		}
	}
	return m.Addresses[first]
}
