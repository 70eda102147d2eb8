package metadata

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/metadata/state"
)

// minPartingTick is the least time that a stopping agent finds worth an entry.
const minPartingTick = time.Minute

// ReadClock returns the time that this agent goes by, with how far it can be trusted.
func (j *Journal) ReadClock() wallclock.Reading { return j.config.Clock.Read() }

// Now is ReadClock's time, which is what entries are stamped with.
func (j *Journal) Now() time.Time { return j.config.Clock.Now() }

// lastTime returns the time of the last entry that was loaded, or else of the newest object.
func (j *Journal) lastTime(l loaded) time.Time {
	if n := len(l.entries); n > 0 {
		entry, _ := state.DecodeEntry(l.entries[n-1]) // it has been applied, so it decodes
		return time.UnixMilli(entry.TimeMs)
	}
	var lastMs int64
	for _, o := range j.state.Objects {
		lastMs = max(lastMs, o.CreatedMs)
	}
	return time.UnixMilli(lastMs)
}

// AgeMs returns how old a place is known to be, by monotonic clocks alone. Call it within View, with View's state.
func (j *Journal) AgeMs(s *state.State, place uint64) int64 {
	return j.places.ageMs(s, place, time.Now())
}

// MarkTime journals the time since the last tick, which would go uncounted if this were the last agent to stop.
func (j *Journal) MarkTime(ctx context.Context) {
	var tick *state.MarkTime
	j.View(func(*state.State) { tick = j.places.tickAt(time.Now()) })
	if tick.ElapsedMs >= minPartingTick.Milliseconds() {
		j.AppendAll(ctx, tick)
	}
}
