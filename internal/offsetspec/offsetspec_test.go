package offsetspec

import (
	"math"
	"testing"
	"time"
)

var now = time.Date(2026, 1, 31, 9, 0, 0, 0, time.UTC)

func TestTheWaysToNameAPlace(t *testing.T) {
	ago := func(age time.Duration) Spec { return Spec{Kind: AtTime, Time: now.Add(-age)} }
	for text, want := range map[string]Spec{
		"earliest": {}, " latest ": {Kind: Latest}, "0": {Kind: AtOffset}, "42": {Kind: AtOffset, Offset: 42},
		"+1": {Kind: Shift, Offset: 1}, "-100": {Kind: Shift, Offset: -100},
		"90m": ago(90 * time.Minute), "-2h": ago(2 * time.Hour), "7d": ago(7 * 24 * time.Hour), "1d12h": ago(36 * time.Hour), "0.5d": ago(12 * time.Hour),
		"2026-01-31 08:00:00Z": ago(time.Hour),
	} {
		if got, err := Parse(text, now); err != nil || got != want {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "d", "1h2d", "7 days", "1d-1h", "999999d", "2026-01-31", "99999999999999999999"} {
		if got, err := Parse(text, now); err == nil {
			t.Errorf("%q: %+v", text, got)
		}
	}
}

func TestAShiftStaysInThePartition(t *testing.T) {
	for by, want := range map[int64]int64{1: 16, -3: 12, -100: 10, math.MaxInt64: 20, math.MinInt64: 10} {
		if got := (Spec{Offset: by}).Shifted(15, 10, 20); got != want {
			t.Errorf("by %d: %d", by, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("1d12h")
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := Parse(text, now)
		if _, notTime := ParseTime(text); err == nil && (spec.Kind == AtOffset && spec.Offset < 0 || notTime != nil && text[0] > ' ' && text[len(text)-1] == 'd' && spec.Time.After(now)) {
			t.Errorf("%q: %+v", text, spec)
		}
	})
}
