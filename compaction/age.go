package compaction

import (
	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/metadata/state"
)

// moment is the time by which one look at the state judges what is old.
type moment struct {
	wallclock.Reading
	ms    int64
	clock Clock
}

func (w *Worker) moment() moment {
	if w.config.Clock == nil {
		now := w.now()
		return moment{Reading: wallclock.Reading{Now: now, Trust: wallclock.Confirmed}, ms: now.UnixMilli()}
	}
	r := w.config.Clock.ReadClock()
	return moment{r, r.Now.UnixMilli(), w.config.Clock}
}

// vouches reports whether more than one clock stands behind a finding, made by the time of day, that the
// last of an extent's records is this old. Without a second clock, they must have been here for that long.
func (v view) vouches(e state.Extent, ageMs int64) (vouched bool) {
	if vouched = v.now.vouches(v, e, ageMs); !vouched {
		v.lookAgainSoon()
	}
	return vouched
}

func (m moment) vouches(v view, e state.Extent, ageMs int64) bool {
	if m.Trust != wallclock.Alone {
		return m.Trust == wallclock.Confirmed
	}
	o := v.s.Objects[e.Object]
	if o == nil {
		return true // a marker or a gap, which holds no records
	}
	return m.hasStood(v, e, ageMs) || m.clock.AgeMs(v.s, o.Origin)-(o.NewestMs-o.OldestMs) >= ageMs
}

// hasStood reports whether an extent's object was written at least this long ago, by monotonic time.
func (m moment) hasStood(v view, e state.Extent, ageMs int64) bool {
	o := v.s.Objects[e.Object]
	return o == nil || m.clock.AgeMs(v.s, o.Place) >= ageMs
}

// trustedHorizons returns the offset below which a delete horizon that has passed is believed. One that was set
// since the clock last leapt is right, and one that was set before is at least as old as that leap, or its segment.
func (m moment) trustedHorizons(v view, sealed []state.Extent) (below int64) {
	keepMs := v.config.DeleteRetentionMs
	for _, e := range sealed {
		if m.Trust == wallclock.Doubted || m.Trust == wallclock.Alone && m.Steady.Milliseconds() < keepMs && !m.hasStood(v, e, keepMs) {
			break
		}
		below = e.End
	}
	return below
}
