package compaction

import (
	"context"
	"runtime"
	"time"

	"github.com/millrace/millrace/internal/wait"
)

const (
	// paceBytes is how much a job handles between looks at the scheduler.
	paceBytes = 1 << 20
	// contendedWait is a wait for a core that only other runnable goroutines explain.
	contendedWait = 500 * time.Microsecond
	// contendedFor is how long one such wait keeps a job polite.
	contendedFor = 500 * time.Millisecond
	// politePause follows each paceBytes of a polite job, which leaves it about a fifth of one core.
	politePause = 25 * time.Millisecond
	// burstPause is longer than the time between two flushes of a burst.
	burstPause = 100 * time.Millisecond
)

// pacer puts a job behind producers and consumers. Go has no priorities, so it yields, and rests if
// getting a core back took long.
type pacer struct {
	bytes       int
	politeUntil time.Time
}

func (p *pacer) handled(ctx context.Context, bytes int) error {
	if p.bytes += bytes; p.bytes < paceBytes {
		return nil
	}
	p.bytes = 0
	yielded := time.Now()
	runtime.Gosched()
	if time.Since(yielded) > contendedWait {
		p.politeUntil = yielded.Add(contendedFor)
	}
	if yielded.Before(p.politeUntil) {
		wait.For(ctx, politePause)
	}
	return ctx.Err()
}

// Yielding returns what another job of the agent calls with the bytes that it has handled, to give way as a seal does.
func (w *Worker) Yielding() func(ctx context.Context, bytes int) error {
	var p pacer
	return func(ctx context.Context, bytes int) error {
		for w.awaitCalm(ctx); bytes > paceBytes; bytes -= paceBytes {
			_ = p.handled(ctx, paceBytes)
		}
		return p.handled(ctx, bytes)
	}
}

// MakeWay holds up the writing of segments for as long as it is called again and again.
func (w *Worker) MakeWay() { w.burstAt.Store(new(time.Now())) }

func (w *Worker) awaitCalm(ctx context.Context) {
	for at := w.burstAt.Load(); at != nil && time.Since(*at) < burstPause && wait.For(ctx, burstPause); {
		at = w.burstAt.Load()
	}
}
