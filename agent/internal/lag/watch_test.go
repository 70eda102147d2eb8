package lag

import "testing"

func TestATrendIsMoreThanTheSawToothOfCommits(t *testing.T) {
	for want, lagAt := range map[string]func(i int64) int64{
		"growing":   func(i int64) int64 { return 100*i + i%3*40 },
		"shrinking": func(i int64) int64 { return 10_000 - 100*i + i%3*40 },
		"steady":    func(i int64) int64 { return i % 5 * 1000 },
	} {
		for phase := range int64(5) {
			var h history
			for i := range h {
				h[i] = lagAt(int64(i) + phase)
			}
			if got := h.trend(100); got != want || h.trend(2*recentSamples-1) != "" {
				t.Errorf("%v is %q, want %q", h, got, want)
			}
		}
	}
	if got := (history{10: 7, 7, 7, 7, 7, 7}).trend(6); got != "steady" {
		t.Errorf("the time before an agent started counts: %q", got)
	}
}
