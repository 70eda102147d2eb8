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
	// maxSamples covers half an hour or more. The state's marks time what is older.
	maxSamples = 8192
	// markInterval is how often a busy cluster adds a mark. An idle one adds none.
	markInterval = 10 * time.Minute
)

// places times the journal on this agent's monotonic clock.
type places struct {
	samples []sample
	// mark is the state's last, and markSeen is when this agent first had it.
	mark     state.Mark
	markSeen time.Time
}

// sample says that every place up to this one had been applied by a certain time.
type sample struct {
	place     uint64
	began, by time.Time
}

func (p *places) observe(s *state.State, now time.Time) {
	if mark := s.LastMark(); mark != p.mark || p.markSeen.IsZero() {
		p.mark, p.markSeen = mark, now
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

func (p *places) ago(marks []state.Mark, age time.Duration, now time.Time) (place uint64) {
	if old := sort.Search(len(p.samples), func(i int) bool { return now.Sub(p.samples[i].by) < age }); old > 0 {
		place = p.samples[old-1].place
	}
	elapsedMs := p.mark.ElapsedMs + now.Sub(p.markSeen).Milliseconds()
	for _, m := range slices.Backward(marks) {
		if elapsedMs-m.ElapsedMs >= age.Milliseconds() {
			return max(place, m.Place)
		}
	}
	return place
}

// PlaceAgo returns the newest place that is known, by monotonic clocks alone, to be at least this old,
// or zero. What was last active at or before it has been idle for that long.
func (j *Journal) PlaceAgo(age time.Duration) uint64 {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.places.ago(j.state.Marks, age, time.Now())
}

// dueMark returns a mark if one is due and can ride along with other writes, or nil.
func (p *places) dueMark(now time.Time) state.Command {
	elapsed := now.Sub(p.markSeen)
	if elapsed < markInterval || now.Sub(p.samples[len(p.samples)-1].by) > time.Second {
		return nil
	}
	return &state.MarkTime{After: p.mark.Place, ElapsedMs: elapsed.Milliseconds()}
}
