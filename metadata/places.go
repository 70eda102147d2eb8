package metadata

import (
	"slices"
	"sort"
	"time"

	"github.com/millrace/millrace/metadata/state"
)

const (
	// sampleSpan is how finely places are timed, and so how late something can be found idle.
	sampleSpan = 250 * time.Millisecond
	// maxSamples covers half an hour or more. The state's ticks time what is older.
	maxSamples = 8192
	// tickInterval is how often a busy cluster adds a tick. An idle one adds none.
	tickInterval = 10 * time.Minute
)

// places times the journal on this agent's monotonic clock.
type places struct {
	samples []sample
	// tick is the state's last, and tickSeen is when this agent first had it.
	tick     state.Tick
	tickSeen time.Time
}

// sample says that every place up to this one had been applied by a certain time.
type sample struct {
	place     uint64
	began, by time.Time
}

func (p *places) observe(s *state.State, now time.Time) {
	if tick := s.LastTick(); tick != p.tick || p.tickSeen.IsZero() {
		p.tick, p.tickSeen = tick, now
	}
	if n := len(p.samples); n > 0 && now.Sub(p.samples[n-1].began) < sampleSpan {
		p.samples[n-1].place, p.samples[n-1].by = s.Count, now
		return
	}
	if len(p.samples) == maxSamples {
		p.samples = p.samples[1:]
	}
	p.samples = append(p.samples, sample{place: s.Count, began: now, by: now})
}

func (p *places) ago(ticks []state.Tick, age time.Duration, now time.Time) (place uint64) {
	if old := sort.Search(len(p.samples), func(i int) bool { return now.Sub(p.samples[i].by) < age }); old > 0 {
		place = p.samples[old-1].place
	}
	elapsedMs := p.tick.ElapsedMs + now.Sub(p.tickSeen).Milliseconds()
	for _, m := range slices.Backward(ticks) {
		if elapsedMs-m.ElapsedMs >= age.Milliseconds() {
			return max(place, m.Place)
		}
	}
	return place
}

// ageMs is the inverse of ago.
func (p *places) ageMs(s *state.State, place uint64, now time.Time) (ms int64) {
	if i := sort.Search(len(p.samples), func(i int) bool { return p.samples[i].place >= place }); i < len(p.samples) {
		ms = now.Sub(p.samples[i].by).Milliseconds()
	}
	if place <= p.tick.Place {
		ms = max(ms, s.ElapsedSince(place)+now.Sub(p.tickSeen).Milliseconds())
	}
	return ms
}

// PlaceAgo returns the newest place that is known, by monotonic clocks alone, to be at least this old,
// or zero. What was last active at or before it has been idle for that long.
func (j *Journal) PlaceAgo(age time.Duration) uint64 {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.places.ago(j.state.Ticks, age, time.Now())
}

// dueTick returns a tick if one is due and can ride along with other writes, or nil.
func (p *places) dueTick(now time.Time) state.Command {
	if now.Sub(p.tickSeen) < tickInterval || now.Sub(p.samples[len(p.samples)-1].by) > time.Second {
		return nil
	}
	return p.tickAt(now)
}

func (p *places) tickAt(now time.Time) *state.MarkTime {
	return &state.MarkTime{After: p.tick.Place, ElapsedMs: now.Sub(p.tickSeen).Milliseconds()}
}
