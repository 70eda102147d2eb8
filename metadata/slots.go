package metadata

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// rosterInterval is how often the roster is read even though the watch reports no change.
const rosterInterval = 2 * time.Second

// Slots is an agent's line in the roster, and its share of the partition leases.
type Slots struct {
	journal   *Journal
	self      atomic.Pointer[Member]
	roster    atomic.Pointer[Roster]
	changed   announcer
	standing  atomic.Int32
	following sync.Once
	// claimsAtOnce belongs to the goroutine that keeps the roster.
	claimsAtOnce int
}

// NewSlots returns those of an agent that describes itself as self. It holds none before Take.
func NewSlots(j *Journal, self Member) *Slots {
	s := &Slots{journal: j, claimsAtOnce: state.Slots}
	self.Reads = format.Newest
	s.self.Store(&self)
	s.roster.Store(&Roster{})
	return s
}

// Take puts the agent in the roster, and returns once it has its share. It keeps both up from then on.
func (s *Slots) Take(ctx context.Context) error {
	s.standing.Store(entering)
	signal(s.journal.rosterStale)
	return s.await(ctx, "take this agent's leases", func(r *Roster) bool { return r.settledFor(s.journal.writer()) })
}

func (s *Slots) await(ctx context.Context, step string, done func(*Roster) bool) error {
	j := s.journal
	s.following.Do(func() { j.tasks.Go(s.keepRoster) })
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	return j.explainJoin(step, j.until(ctx, &s.changed, func() bool { return done(s.Roster()) }))
}

// Roster returns the agents and their leases as last read.
func (s *Slots) Roster() *Roster { return s.roster.Load() }

// Self returns this agent as it describes itself.
func (s *Slots) Self() *Member { return s.self.Load() }

// Holds reports whether this agent holds a slot's lease, as far as it knows. Leases only route work:
// two agents may both think so for a moment.
func (s *Slots) Holds(slot int) bool {
	return s.journal.Healthy() && s.Roster().holders[slot] == s.journal.writer()
}

// ErrNotHolder means that a slot is another agent's.
var ErrNotHolder = errors.New("this agent does not hold the slot")

// Own returns the epoch of this agent's hold on a slot, for state.Fenced. Once it has, no fenced command of an
// earlier holder applies, and this agent's state shows all that did. It costs one append for each change of holder.
func (s *Slots) Own(ctx context.Context, slot int) (epoch uint64, err error) {
	j, r := s.journal, s.Roster()
	writer := j.writer()
	if writer == 0 || r.holders[slot] != writer {
		return 0, ErrNotHolder
	}
	var owner state.Owner
	if j.View(func(st *state.State) { owner = st.Owners[slot] }); owner.Writer == writer && owner.Tenure == r.tenures[slot] {
		return owner.Epoch, nil
	}
	claim := &state.ClaimSlot{Slot: slot, Tenure: r.tenures[slot]}
	result, err := j.Append(ctx, claim)
	if result.Refusal != "" {
		return 0, ErrNotHolder
	}
	return claim.Answer(result), err
}

// Drain hands this agent's leases over, and returns when others hold them all or there are no others.
func (s *Slots) Drain(ctx context.Context) error {
	j, self := s.journal, *s.Self()
	self.Draining = true
	s.self.Store(&self)
	signal(j.rosterStale)
	return j.until(ctx, &s.changed, func() bool {
		r := s.Roster()
		others := slices.ContainsFunc(r.Serving, func(m *Member) bool { return !m.Draining && m.NodeID != self.NodeID })
		return !others || s.StandsBy() || !j.Healthy() || r.heldBy(j.writer()) == 0 && r.values[j.writer()] == toJSON(self)
	})
}

// keepRoster reads the roster whenever it may have changed. The watch only prompts that, so an event
// that it drops costs a delay and no more.
func (s *Slots) keepRoster() {
	j := s.journal
	for {
		wait := rosterInterval
		if err := s.refresh(); err != nil {
			j.noteError(err)
			wait = retryPause
		}
		select {
		case <-j.rosterStale:
		case <-time.After(wait):
		case <-j.ctx.Done():
			return
		}
	}
}

// Roster reads which agents there are.
func (e *Etcd) Roster(ctx context.Context) (*Roster, error) {
	response, err := e.get(ctx, requestTimeout, e.keys.roster(), clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return parseRoster(e.keys, response.Kvs), nil
}

func (s *Slots) refresh() error {
	j := s.journal
	r, err := j.etcd.Roster(j.ctx)
	if err == nil {
		s.roster.Store(r)
	}
	s.changed.announce() // even so, as the session may have gone
	session := j.session.Load()
	if err != nil || session == nil {
		return err
	}
	// A lease is taken from its holder rather than waited for, so a slot is never without one.
	var ops []clientv3.Op
	var conditions []clientv3.Cmp
	if s.reviewStanding(r, session.writer); s.StandsBy() {
		if r.values[session.writer] != "" {
			ops = append(ops, clientv3.OpDelete(j.etcd.keys.agent(session.writer)))
		}
	} else if self := toJSON(s.Self()); r.values[session.writer] != self {
		ops = append(ops, clientv3.OpPut(j.etcd.keys.agent(session.writer), self, clientv3.WithLease(session.lease())))
	} else if deal := toJSON(r.deal); j.Format() >= format.V2 && deal != string(r.dealt.Value) {
		conditions = append(conditions, unchanged(j.etcd.keys.deal(), r.dealt.ModRevision))
		ops = append(ops, clientv3.OpPut(j.etcd.keys.deal(), deal))
	} else {
		for _, slot := range r.owed(session.writer) {
			ops = append(ops, clientv3.OpPut(j.etcd.keys.slot(slot), "", clientv3.WithLease(session.lease())))
		}
	}
	if len(ops) == 0 {
		return nil
	}
	switch _, err = j.etcd.when(j.ctx, requestTimeout, conditions, ops[:min(len(ops), s.claimsAtOnce)]...); {
	case err == nil:
		signal(j.rosterStale)
	case errors.Is(err, rpctypes.ErrTooManyOps) || tooLarge(err):
		s.claimsAtOnce = max(s.claimsAtOnce/2, 1)
	}
	return err
}
