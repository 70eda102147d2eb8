package intake

import "time"

const (
	// burstFlushes is how many flushes an idle agent saves up.
	burstFlushes = 32
	// bytesPerFlush earns a flush, so that a producer with a few large requests in flight need not wait
	// for the clock. It costs at most 512 PUTs a GiB.
	bytesPerFlush = 2 << 20
	// slowedInterval is the time between flushes while the journal is under pressure.
	slowedInterval = time.Second
)

// pace treats linger as a budget rather than a delay: time and bytes earn flushes, and an agent that
// has some saved up uploads at once.
type pace struct {
	linger time.Duration
	// credit is the flushes in hand as of the last one.
	credit float64
	last   time.Time
}

// demand describes the flush that waits.
type demand struct {
	bytes int64
	full  bool
	// busy is set while other flushes are on their way.
	busy   bool
	slowed bool
}

func newPace(linger time.Duration, now time.Time) *pace {
	return &pace{linger: linger, credit: burstFlushes, last: now.Add(-slowedInterval)}
}

func (p *pace) inHand(now time.Time, bytes int64) float64 {
	byTime := float64(now.Sub(p.last)) / float64(max(p.linger, 1))
	return min(p.credit+byTime, burstFlushes) + float64(bytes)/bytesPerFlush
}

// wait returns how long the flush must wait, unless the demand changes.
func (p *pace) wait(now time.Time, d demand) time.Duration {
	since := now.Sub(p.last)
	switch {
	case d.slowed:
		return slowedInterval - since
	case d.full || d.bytes >= bytesPerFlush:
		return 0
	}
	wait := time.Duration((1 - p.inHand(now, d.bytes)) * float64(p.linger))
	if d.busy {
		// Savings are not spent on overlapping uploads, or a burst of small requests would get one each.
		wait = max(wait, time.Duration((1-float64(d.bytes)/bytesPerFlush)*float64(p.linger))-since)
	}
	return wait
}

func (p *pace) spend(now time.Time, bytes int64) {
	p.credit, p.last = max(p.inHand(now, bytes)-1, 0), now
}
