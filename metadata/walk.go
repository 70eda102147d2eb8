package metadata

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/metadata/state"
)

const (
	// A walk lets entries in once it has held the state for walkTurn. It reads the clock every stepsPerLook steps.
	walkTurn     = time.Millisecond
	stepsPerLook = 64
)

// Walk is View for a reader that takes long. It calls pause after each step, and entries may be applied
// meanwhile. A loop over a map or a slice may go on across a pause; what it has looked up before may be gone.
func (j *Journal) Walk(read func(s *state.State, pause func())) {
	j.View(func(s *state.State) { read(s, j.pauser()) })
}

// aside lets go of the state, within Walk, for work that does not look at it.
func (j *Journal) aside(work func()) {
	j.mu.RUnlock()
	defer j.mu.RLock()
	work()
}

func (j *Journal) pauser() func() {
	steps, began := 0, time.Now()
	return func() {
		if steps++; steps%stepsPerLook == 0 && time.Since(began) >= walkTurn {
			j.mu.RUnlock()
			j.mu.RLock()
			began = time.Now()
		}
	}
}

// Sweep appends the commands of an expiry. What fails is due again next time.
func (j *Journal) Sweep(ctx context.Context, expiry state.Sweep) {
	var commands []state.Command
	j.Walk(func(s *state.State, pause func()) { commands = expiry.Commands(s, pause) })
	j.AppendAll(ctx, commands...)
}

// longest remembers the greatest of some durations.
type longest struct{ atomic.Int64 }

// note is called by one goroutine at a time.
func (l *longest) note(d time.Duration) { l.Store(max(l.Load(), int64(d))) }
