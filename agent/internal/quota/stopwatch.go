package quota

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// maxTimed bounds the work that one Stopwatch times at once, since each holds a thread even while it waits.
const maxTimed = 8

// Stopwatch measures the processor time of one kind of work, without its waits. The zero value is ready.
type Stopwatch struct {
	running atomic.Int32
	// usual is a moving average, in nanoseconds. It stands in for work that finds maxTimed others under way.
	usual atomic.Int64
}

// Start times the calling goroutine, until that calls stop. The result is in the unit of RequestTime.
func (s *Stopwatch) Start() (stop func() float64) {
	if s.running.Add(1) > maxTimed {
		s.running.Add(-1)
		return func() float64 { return hundredths(time.Duration(s.usual.Load())) }
	}
	runtime.LockOSThread() // Go keeps no account of a goroutine's time, but the system does of a thread's
	began := threadTime()
	return func() float64 {
		took := threadTime() - began
		runtime.UnlockOSThread()
		s.running.Add(-1)
		s.usual.Add((int64(took) - s.usual.Load()) / 8)
		return hundredths(took)
	}
}

func hundredths(d time.Duration) float64 { return 100 * d.Seconds() }

func threadTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) // which fails only for an unknown clock
	return time.Duration(t.Nano())
}
