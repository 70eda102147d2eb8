package metadata

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// rosterInterval is how often the roster is read even though the watch reports no change.
const rosterInterval = 2 * time.Second

// membership is this agent's session, and what it knows of the others.
type membership struct {
	self    atomic.Pointer[Member]
	session atomic.Pointer[session]
	roster  atomic.Pointer[Roster]
	// stale asks for the roster to be read again.
	stale chan struct{}

	mu      sync.Mutex
	changed chan struct{}
}

func (m *membership) init() {
	m.roster.Store(&Roster{})
	m.stale, m.changed = make(chan struct{}, 1), make(chan struct{})
}

func (m *membership) setSession(s *session) {
	m.session.Store(s)
	signal(m.stale)
	m.broadcast()
}

func (m *membership) broadcast() {
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.changed)
	m.changed = make(chan struct{})
}

// Roster returns the agents and their leases as last read.
func (j *Journal) Roster() *Roster { return j.membership.roster.Load() }

// RosterChanged returns a channel that is closed when the roster, or this agent's session, may have changed.
func (j *Journal) RosterChanged() <-chan struct{} {
	j.membership.mu.Lock()
	defer j.membership.mu.Unlock()
	return j.membership.changed
}

// Self returns this agent as it describes itself. It is valid from Join on.
func (j *Journal) Self() *Member { return j.membership.self.Load() }

// Holds reports whether this agent holds a slot's lease, as far as it knows. Leases only route work:
// two agents may both think so for a moment.
func (j *Journal) Holds(slot int) bool {
	return j.Healthy() && j.Roster().holders[slot] == j.writer()
}

// Drain hands this agent's leases over, and returns when others hold them all or there are no others.
func (j *Journal) Drain(ctx context.Context) error {
	self := *j.Self()
	self.Draining = true
	j.membership.self.Store(&self)
	signal(j.membership.stale)
	return j.awaitRoster(ctx, func(r *Roster) bool {
		others := slices.ContainsFunc(r.Serving, func(m *Member) bool { return !m.Draining && m.NodeID != self.NodeID })
		return !others || !j.Healthy() || r.heldBy(j.writer()) == 0 && r.values[j.writer()] == toJSON(self)
	})
}

func (j *Journal) awaitRoster(ctx context.Context, reached func(*Roster) bool) error {
	for {
		changed := j.RosterChanged()
		if reached(j.Roster()) {
			return nil
		}
		if err := j.await(ctx, changed); err != nil {
			return err
		}
	}
}

// keepRoster reads the roster whenever it may have changed. The watch only prompts that, so an event
// that it drops costs a delay and no more.
func (j *Journal) keepRoster() {
	for {
		wait := rosterInterval
		if err := j.refreshRoster(); err != nil {
			j.noteError(err)
			wait = retryPause
		}
		select {
		case <-j.membership.stale:
		case <-time.After(wait):
		case <-j.ctx.Done():
			return
		}
	}
}

func (j *Journal) refreshRoster() error {
	k := j.etcd.keys
	response, err := j.etcd.get(j.ctx, requestTimeout, k.roster(), clientv3.WithPrefix())
	if err != nil {
		return err
	}
	r := parseRoster(k, response.Kvs)
	j.membership.roster.Store(r)
	j.membership.broadcast()

	s := j.membership.session.Load()
	if s == nil {
		return nil
	}
	// A lease is taken from its holder rather than waited for, so a slot is never without one.
	var ops []clientv3.Op
	if self := toJSON(j.Self()); r.values[s.writer] != self {
		ops = append(ops, clientv3.OpPut(k.agent(s.writer), self, clientv3.WithLease(s.lease())))
	} else {
		for _, slot := range r.owed(s.writer) {
			ops = append(ops, clientv3.OpPut(k.slot(slot), "", clientv3.WithLease(s.lease())))
		}
	}
	if len(ops) == 0 {
		return nil
	}
	if _, err = j.etcd.when(j.ctx, requestTimeout, nil, ops...); err == nil {
		signal(j.membership.stale)
	}
	return err
}
