package groups

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// sharedLog stands in for etcd: the real state machine, fed encoded entries, with no sockets.
type sharedLog struct {
	mu      sync.RWMutex
	state   *state.State
	applied []time.Time // by place, from 1
	// down refuses everything. mute applies entries and then loses the answer.
	down, mute atomic.Bool
}

func (l *sharedLog) AppendAll(_ context.Context, commands ...state.Command) (outcomes []metadata.Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var encoded [][]byte
	for _, command := range commands {
		raw := state.EncodeCommand(command)
		if encoded = append(encoded, raw); len(raw) > metadata.MaxCommandBytes {
			panic("a command does not fit an entry")
		}
		outcomes = append(outcomes, metadata.Outcome{Err: metadata.ErrOutcomeUnknown})
	}
	if l.down.Load() {
		return outcomes
	}
	entry, err := state.DecodeEntry(state.EncodeEntry(state.Header{Writer: 1, Counter: l.state.Count + 1}, encoded...))
	if err != nil {
		panic(err)
	}
	results, err := l.state.Apply(entry)
	if err != nil {
		panic(err)
	}
	l.applied = append(l.applied, time.Now())
	for i := range results {
		if !l.mute.Load() {
			outcomes[i] = metadata.Outcome{Result: results[i]}
		}
	}
	return outcomes
}

func (l *sharedLog) Barrier(context.Context) error {
	if l.down.Load() {
		return metadata.ErrUnavailable
	}
	return nil
}

func (l *sharedLog) Walk(read func(*state.State, func())) {
	l.View(func(s *state.State) { read(s, func() {}) })
}

func (l *sharedLog) View(read func(*state.State)) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	read(l.state)
}

func (l *sharedLog) Healthy() bool { return !l.down.Load() }

func (l *sharedLog) PlaceAgo(age time.Duration) (place uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for int(place) < len(l.applied) && time.Since(l.applied[place]) >= age {
		place++
	}
	return place
}

func (l *sharedLog) count() (n uint64) {
	l.View(func(s *state.State) { n = s.Count })
	return n
}

// agentJournal is one agent's view: it holds all slots, or none.
type agentJournal struct {
	*sharedLog
	deposed atomic.Bool
}

func (j *agentJournal) Holds(int) bool { return j.Healthy() && !j.deposed.Load() }
