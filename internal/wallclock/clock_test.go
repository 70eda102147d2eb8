package wallclock

import (
	"testing"
	"testing/synctest"
	"time"
)

const weeks = 21 * 24 * time.Hour

// world is a clock, and the true time. Each of its clocks is off by what it was last given.
type world struct {
	*testing.T
	Clock
}

func run(t *testing.T, name string, story func(*world)) {
	t.Run(name, func(t *testing.T) {
		defer SetSkew(0)
		synctest.Test(t, func(t *testing.T) { story(&world{T: t}) })
	})
}

func (w *world) storeIs(off time.Duration)   { w.HearStore(time.Now().Add(off).Truncate(time.Second), 0) }
func (w *world) journalIs(off time.Duration) { w.Resume(time.Now().Add(off)) }

func (w *world) expect(trust Trust, off, rival time.Duration) {
	w.Helper()
	r := w.Read()
	if got := time.Until(r.Now); r.Trust != trust || (got-off).Abs() > time.Second || (r.Rival-rival).Abs() > time.Second {
		w.Fatalf("trust %d, off by %v, rival %v; want %d, %v, %v", r.Trust, got, r.Rival, trust, off, rival)
	}
}

func TestWithAStoresClock(t *testing.T) {
	for _, wrong := range []time.Duration{weeks, -weeks} {
		run(t, "the machine's jumps", func(w *world) {
			w.storeIs(0)
			w.expect(Confirmed, 0, 0)
			SetSkew(wrong)
			w.expect(Doubted, 0, 0)
			time.Sleep(2 * weeks)
			w.expect(Doubted, 0, 0)
			SetSkew(0)
			w.expect(Confirmed, 0, 0)
		})
		run(t, "the machine's is wrong from the start, even if the journal ends there", func(w *world) {
			SetSkew(wrong)
			w.storeIs(0)
			w.journalIs(-weeks)
			w.expect(Doubted, 0, wrong)
			SetSkew(0)
			w.expect(Alone, 0, 0)
		})
		run(t, "the store's jumps", func(w *world) {
			w.storeIs(0)
			w.expect(Confirmed, 0, 0)
			w.storeIs(wrong)
			w.expect(Doubted, 0, 0)
			w.storeIs(0)
			w.expect(Confirmed, 0, 0)
		})
	}
	run(t, "the store's is behind the journal", func(w *world) {
		w.storeIs(-weeks)
		w.journalIs(-time.Hour)
		w.expect(Doubted, 0, -weeks)
	})
	run(t, "the machine was off for weeks, or it and the store are that far ahead", func(w *world) {
		w.storeIs(0)
		w.journalIs(-weeks)
		w.expect(Alone, 0, 0)
		time.Sleep(weeks + time.Second)
		w.expect(Confirmed, 0, 0)
	})
	run(t, "both jump, as one machine's would, or after a sleep", func(w *world) {
		w.storeIs(0)
		w.expect(Confirmed, 0, 0)
		SetSkew(weeks)
		w.storeIs(weeks)
		w.expect(Alone, weeks, 0)
		time.Sleep(weeks + time.Second)
		w.expect(Confirmed, weeks, 0)
	})
	run(t, "a small jump is neither followed nor alarming", func(w *world) {
		w.storeIs(0)
		w.expect(Confirmed, 0, 0)
		SetSkew(20 * time.Second)
		w.expect(Confirmed, 0, 0)
	})
	run(t, "a slow answer tells no time", func(w *world) {
		w.storeIs(0)
		w.HearStore(time.Now().Add(-time.Hour), time.Hour)
		w.expect(Confirmed, 0, 0)
	})
}

func TestWithNoOtherClock(t *testing.T) {
	for _, wrong := range []time.Duration{weeks, -weeks} {
		run(t, "a jump is followed once it has lasted, and its end at once", func(w *world) {
			w.expect(Alone, 0, 0)
			SetSkew(wrong)
			w.expect(Doubted, 0, wrong)
			time.Sleep(SettleTime - time.Second)
			w.expect(Doubted, 0, wrong)
			time.Sleep(time.Second)
			w.expect(Alone, wrong, 0)
			if steady := w.Read().Steady; steady != 0 {
				w.Errorf("steady for %v after a leap", steady)
			}
			SetSkew(0)
			w.expect(Alone, 0, 0)
		})
	}
	run(t, "a start behind the journal goes on from it", func(w *world) {
		SetSkew(-weeks)
		w.journalIs(-time.Second)
		w.expect(Doubted, -time.Second, -weeks)
		SetSkew(0)
		w.expect(Alone, 0, 0)
	})
	run(t, "a start ahead of the journal may follow a rest", func(w *world) {
		SetSkew(weeks)
		w.journalIs(-time.Second)
		w.expect(Alone, weeks, 0)
		SetSkew(0)
		w.expect(Alone, 0, 0)
	})
	run(t, "a journal from the future is left behind", func(w *world) {
		w.journalIs(weeks)
		w.expect(Doubted, weeks, -weeks)
		w.Read()
		time.Sleep(SettleTime)
		w.expect(Alone, 0, 0)
	})
}
