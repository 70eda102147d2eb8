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

// keepExpiring does a lease holder's duty of ending what has been idle too long. Each command names
// the place of what it ends, so one that comes late does no harm.
func (j *Journal) keepExpiring() {
	sweepInterval := min(j.config.ProducerExpiry/10, j.config.TransactionalIDExpiry/10, maxSweepInterval)
	swept := time.Now()
	j.every(expiryInterval, func() {
		due := j.dueTimeOuts()
		if j.Holds(0) {
			due = append(due, j.dueSessionEnds()...)
			j.View(func(*state.State) {
				if tick := j.places.dueTick(time.Now()); tick != nil {
					due = append(due, tick)
				}
			})
			if time.Since(swept) >= sweepInterval {
				due, swept = append(due, j.dueExpiries()...), time.Now()
			}
		}
		ctx, cancel := context.WithTimeout(j.ctx, dutyTimeout)
		defer cancel()
		j.AppendAll(ctx, due...)
	})
}

func (j *Journal) dueTimeOuts() (due []state.Command) {
	now := time.Now()
	j.View(func(s *state.State) {
		for id, t := range s.OpenTransactions() {
			timeout := time.Duration(t.TimeoutMs) * time.Millisecond
			if j.Holds(state.SlotOf(id)) && t.Open.Place <= j.places.ago(s.Ticks, timeout, now) {
				due = append(due, &state.TimeOutTransaction{ID: id, Number: t.Open.Number})
			}
		}
	})
	return due
}

func (j *Journal) dueExpiries() (due []state.Command) {
	producers := &state.ExpireProducers{Through: j.PlaceAgo(j.config.ProducerExpiry)}
	ids := &state.ExpireTransactionalIDs{Through: j.PlaceAgo(j.config.TransactionalIDExpiry)}
	j.View(func(s *state.State) {
		if producers.Through > 0 && producers.Due(s) {
			due = append(due, producers)
		}
		if ids.Through > 0 && ids.Due(s) {
			due = append(due, ids)
		}
	})
	return due
}

// dueSessionEnds finds sessions that the state has and etcd has not. A session's counter key is made
// before its first entry, so one that is missing after that entry is gone for good.
func (j *Journal) dueSessionEnds() []state.Command {
	roster := j.Roster()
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
