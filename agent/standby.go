package agent

import (
	"context"
	"net"
	"time"

	"github.com/millrace/millrace/internal/wait"
)

// Clients find a slot's holder by its advertised address. So an agent whose address leads elsewhere stands by: it
// serves whoever reaches it, but is not in the roster and holds no slot.

const (
	// standbyInterval is how often it calls its own address, and callTimeout how long that may take.
	standbyInterval, callTimeout = 250 * time.Millisecond, time.Second
	// hangUpInterval is how often an agent that has been replaced sends its clients to look the address up again.
	hangUpInterval = time.Second
)

// lookupHost is changed only by tests.
var lookupHost = net.DefaultResolver.LookupHost

// standby decides when an agent takes its slots.
type standby struct {
	*Agent
	// mayMove is set if the address is a name, or has been seen to lead to another server.
	mayMove bool
	// vacantSince is when the agent started, or last saw a namesake.
	vacantSince time.Time
	// hadSlots is set once it has taken them. If it stands by after that, it has been replaced.
	hadSlots bool
	hungUp   time.Time
}

// takeSlots leaves them to awaitAddress if it takes a call to tell, for which the agent must be serving.
func (a *Agent) takeSlots(ctx context.Context) error {
	host, _, _ := net.SplitHostPort(a.Addr())
	a.standby = &standby{Agent: a, mayMove: net.ParseIP(host) == nil && host != "localhost", vacantSince: time.Now()}
	if err := a.slots.StandBy(ctx); err != nil || a.standby.mustWait() {
		return err
	}
	return a.standby.take(ctx)
}

func (a *Agent) awaitAddress(ctx context.Context) error {
	s := a.standby
	if err := s.step(ctx); err != nil {
		return err
	}
	if a.slots.StandsBy() {
		a.log.Info("standing by without slots, until the advertised address leads to this agent", "address", a.Addr())
	}
	a.onClose(inBackground(func(ctx context.Context) {
		for wait.For(ctx, standbyInterval) {
			_ = s.step(ctx) // a Take that etcd delays goes on by itself
		}
	}))
	return nil
}

// mustWait reports whether clients are better off with others, unless the address is known to lead here.
func (s *standby) mustWait() bool {
	namesake, other := s.slots.Peers()
	if namesake {
		s.vacantSince = time.Now()
	}
	patience := s.config.AdvertiseWait
	return patience > 0 && (namesake || other && s.mayMove && time.Since(s.vacantSince) < patience)
}

func (s *standby) step(ctx context.Context) error {
	if !s.slots.StandsBy() {
		return nil
	}
	if namesake, _ := s.slots.Peers(); namesake && s.hadSlots {
		// Even if the address leads here too, or the two would take turns for ever.
		if s.hungUp.IsZero() {
			s.log.Warn("another agent has this one's advertised address, and has taken its slots", "address", s.Addr())
		}
		if s.vacantSince = time.Now(); time.Since(s.hungUp) >= hangUpInterval {
			s.hungUp = time.Now()
			s.server.HangUp()
		}
		return nil
	}
	if s.mustWait() && !s.leadsHere(ctx) {
		return nil
	}
	s.log.Info("taking slots", "address", s.Addr())
	return s.take(ctx)
}

func (s *standby) take(ctx context.Context) error {
	s.hadSlots, s.hungUp = true, time.Time{}
	return s.slots.Take(ctx)
}

// leadsHere asks every address behind the name, since during a deploy it may have both the old and the new.
func (s *standby) leadsHere(ctx context.Context) (some bool) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	host, port, _ := net.SplitHostPort(s.Addr())
	ips, _ := lookupHost(ctx, host)
	for _, ip := range ips {
		answered, here := s.server.Call(ctx, host, net.JoinHostPort(ip, port))
		if answered && !here {
			s.mayMove = true
			return false
		}
		some = some || here
	}
	return some
}
