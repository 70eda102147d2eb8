package wallclock

import (
	"sync"
	"time"
)

const (
	// Tolerance is how far two clocks may differ and still agree.
	Tolerance = time.Minute
	// SettleTime is how long a machine's clock must keep to a new time to be followed, where no store has a
	// clock. It may have been set right, or the machine may have slept.
	SettleTime = 10 * time.Minute
	// maxStep is the largest change of a clock that is followed without a witness. It is above the error
	// of a store's Date, which counts whole seconds and takes up to slowAnswer to come.
	maxStep    = 5 * time.Second
	slowAnswer = 4 * time.Second
	// maxWariness bounds how long a leap is remembered, as one from 1970 is no reason to wait for decades.
	maxWariness = 365 * 24 * time.Hour
)

// Clock holds a time of day and moves it on monotonically. It takes up another time only from two clocks that
// agree, of the machine's, the store's and the journal's. The zero one is ready to use.
type Clock struct {
	mu sync.Mutex
	// Each clock is kept as the time that it would have shown at began, which changes only when it jumps.
	began time.Time
	// held is the one that Read gives. former is the journal's, and then the one held before the last leap.
	held, former, store time.Time
	// stray is the machine's, while it differs from held and there is no store's.
	stray time.Time
	// backed is set once the machine's and the store's have agreed.
	backed bool
	// These count from began.
	steadySince, straySince, waryUntil time.Duration
}

// Trust says what a time is good for.
type Trust int

const (
	// Confirmed is a time on which the machine and the store agree.
	Confirmed Trust = iota
	// Alone is one that nothing contradicts and nothing confirms. Only monotonic time can show that something is old.
	Alone
	// Doubted is the best guess while clocks disagree. Nothing may expire.
	Doubted
)

// Reading is the time, with what is known of it.
type Reading struct {
	Now   time.Time
	Trust Trust
	// Steady is how long Now has gone on without a leap.
	Steady time.Duration
	// Skew is how far the machine's clock is ahead of the store's, if ByStore is set, or else of Now.
	Skew    time.Duration
	ByStore bool
	// Rival is how far ahead of Now lies another time that is as likely to be right, or zero.
	Rival time.Duration
}

func within(a, b time.Time, d time.Duration) bool { return a.Sub(b).Abs() <= d }

func (c *Clock) since(moment time.Time) time.Duration {
	if c.began.IsZero() {
		c.began = moment
	}
	return moment.Sub(c.began)
}

// HearStore takes the Date of an answer that the store has just given, to a request that took so long.
func (c *Clock) HearStore(date time.Time, took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if took <= slowAnswer || c.store.IsZero() {
		c.store = date.Add(time.Second/2 + took/2 - c.since(time.Now()))
	}
}

// Resume starts afresh from the journal's last time, which the true time cannot be before.
func (c *Clock) Resume(last time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held, c.former = time.Time{}, last.Add(-c.since(time.Now()))
}

// Now is Read's time.
func (c *Clock) Now() time.Time { return c.Read().Now }

// Read compares the clocks, and returns the time to go by.
func (c *Clock) Read() Reading {
	c.mu.Lock()
	defer c.mu.Unlock()
	moment := time.Now()
	run := c.since(moment)
	machine := machineAt(moment).Add(-run)
	switch {
	case c.held.IsZero():
		c.held, c.steadySince = c.first(machine), run
		// Nothing tells a long rest from a machine, with the store on it, that has come up with a wrong date.
		if rest := c.held.Sub(c.former); !c.former.IsZero() && rest > Tolerance {
			c.waryUntil = run + min(rest, maxWariness)
		}
	case c.store.IsZero():
		c.hold(c.withoutStore(machine, run), run)
	default:
		c.hold(c.withStore(machine), run)
	}

	r := Reading{Now: c.held.Add(run), Trust: Alone, Steady: run - c.steadySince, ByStore: !c.store.IsZero()}
	witness := c.held
	if r.ByStore {
		witness = c.store
	}
	switch r.Skew = machine.Sub(witness); {
	case r.Skew.Abs() <= Tolerance:
		if c.backed = r.ByStore; c.backed && run >= c.waryUntil {
			r.Trust = Confirmed
		}
	case c.backed:
		r.Trust = Doubted
	case c.held.Equal(machine):
		r.Trust, r.Rival = Doubted, witness.Sub(c.held)
	default:
		r.Trust, r.Rival = Doubted, machine.Sub(c.held)
	}
	return r
}

// first prefers the store's clock, which all agents share, unless the journal shows it to be behind.
func (c *Clock) first(machine time.Time) time.Time {
	behind := func(t time.Time) bool { return t.Before(c.former.Add(-Tolerance)) }
	switch {
	case c.store.IsZero() && behind(machine):
		return c.former
	case c.store.IsZero() || within(machine, c.store, maxStep) || behind(c.store) && !behind(machine):
		return machine
	}
	return c.store
}

func (c *Clock) withStore(machine time.Time) time.Time {
	switch {
	case within(machine, c.store, maxStep):
		return machine
	case within(machine, c.store, Tolerance) && !within(c.held, c.store, Tolerance):
		return c.store
	case within(machine, c.held, maxStep) && !within(c.held, c.store, maxStep):
		return machine
	}
	return c.held
}

func (c *Clock) withoutStore(machine time.Time, run time.Duration) time.Time {
	if !within(machine, c.stray, maxStep) {
		c.stray, c.straySince = machine, run
	}
	if within(machine, c.held, maxStep) || run-c.straySince >= SettleTime ||
		within(machine, c.former, Tolerance) && !within(machine, c.held, Tolerance) {
		return machine
	}
	return c.held
}

// hold takes up a time. After a leap forward all earlier stamps look older by as much, and the store may
// only share the machine's clock, so for as long again the time does not count as confirmed.
func (c *Clock) hold(next time.Time, run time.Duration) {
	if leap := next.Sub(c.held); leap.Abs() > maxStep {
		c.former, c.steadySince, c.waryUntil = c.held, run, max(c.waryUntil, run+min(leap, maxWariness))
	}
	c.held = next
}
