package metadata

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/metadata/state"
)

const (
	// expiryInterval is how often transactions are checked for their time-outs.
	expiryInterval = 500 * time.Millisecond
	// maxSweepInterval bounds the time between looks at all producers and transactional ids.
	maxSweepInterval = 10 * time.Minute
	// dutyTimeout bounds an append that nobody waits for. One that fails is made again in the next round.
	dutyTimeout = 10 * time.Second
)

// Expiry is a lease holder's duty of ending what has been idle too long. Each command names the place
// of what it ends, so one that comes late does no harm.
type Expiry struct {
	Slots *Slots
	// BeforeEnd, if set, is called before a transaction is timed out.
	BeforeEnd func(ctx context.Context, transactionalID string) error
	// Producers and TransactionalIDs say how long idle ones are remembered.
	Producers, TransactionalIDs func() time.Duration
}

// Start does the duty until the journal stops.
func (e Expiry) Start() {
	e.Slots.journal.tasks.Go(e.run)
	e.Slots.journal.tasks.Go(e.sweep)
}

func (e Expiry) run() {
	j := e.Slots.journal
	j.every(expiryInterval, func() {
		due := e.dueTimeOuts()
		e.prepare(due)
		if e.Slots.Holds(0) {
			due = append(due, e.dueSessionEnds()...)
			j.View(func(*state.State) {
				if tick := j.places.dueTick(time.Now()); tick != nil {
					due = append(due, tick)
				}
			})
		}
		ctx, cancel := context.WithTimeout(j.ctx, dutyTimeout)
		defer cancel()
		j.AppendAll(ctx, due...)
	})
}

// prepare goes on whatever comes of it, or consumers would wait for the transactions as long as the bucket is away.
func (e Expiry) prepare(timeOuts []state.Command) {
	ctx, cancel := context.WithTimeout(e.Slots.journal.ctx, requestTimeout)
	defer cancel()
	for _, command := range timeOuts {
		if e.BeforeEnd != nil {
			_ = e.BeforeEnd(ctx, command.(*state.TimeOutTransaction).ID)
		}
	}
}

func (e Expiry) dueTimeOuts() (due []state.Command) {
	j := e.Slots.journal
	now := time.Now()
	j.Walk(func(s *state.State, pause func()) {
		for id, t := range s.OpenTransactions() {
			timeout := time.Duration(t.TimeoutMs) * time.Millisecond
			if e.Slots.Holds(state.SlotOf(id)) && t.Open.Place <= j.places.ago(s.Ticks, timeout, now) {
				due = append(due, &state.TimeOutTransaction{ID: id, Number: t.Open.Number})
			}
			pause()
		}
	})
	return due
}

// sweep has a goroutine of its own, since it may take seconds, which time-outs must not wait for.
func (e Expiry) sweep() {
	j, swept := e.Slots.journal, time.Now()
	j.every(expiryInterval, func() {
		if !e.Slots.Holds(0) || time.Since(swept) < min(e.Producers()/10, e.TransactionalIDs()/10, maxSweepInterval) {
			return
		}
		swept = time.Now()
		ctx, cancel := context.WithTimeout(j.ctx, dutyTimeout)
		defer cancel()
		if through := j.PlaceAgo(e.Producers()); through > 0 {
			j.Sweep(ctx, &state.ExpireProducers{Through: through})
		}
		if through := j.PlaceAgo(e.TransactionalIDs()); through > 0 {
			j.Sweep(ctx, &state.ExpireTransactionalIDs{Through: through})
		}
	})
}

// dueSessionEnds finds sessions that the state has and etcd has not. A session's counter key is made
// before its first entry, so one that is missing after that entry is gone for good.
func (e Expiry) dueSessionEnds() []state.Command {
	j := e.Slots.journal
	roster := e.Slots.Roster()
	var suspects, gone []uint64
	j.View(func(s *state.State) {
		for writer := range s.Sessions {
			if roster.values[writer] == "" {
				suspects = append(suspects, writer)
			}
		}
	})
	for _, writer := range suspects {
		response, err := j.etcd.get(j.ctx, requestTimeout, j.etcd.keys.counter(writer), clientv3.WithCountOnly())
		if err != nil {
			break
		}
		if response.Count == 0 {
			gone = append(gone, writer)
		}
	}
	if len(gone) == 0 {
		return nil
	}
	return []state.Command{&state.EndSessions{Writers: gone}}
}
