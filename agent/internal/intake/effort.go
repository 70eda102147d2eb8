package intake

import (
	"runtime"
	"time"

	"github.com/millrace/millrace/internal/segment"
)

const (
	// easyBytesPerCore is the rate at which zstd takes about a seventh of the cores.
	easyBytesPerCore = 32 << 20
	// An agent is busy once it is busyAfter behind that rate, and its load is no burst once it is burstLimit behind.
	busyAfter, burstLimit = time.Second / 8, 16 * time.Second
)

// effort chooses how flushes are compressed. A burst gets S2, at a third of zstd's cost, and the seal does the rest later.
// Under a load that lasts there is no later, so large batches get zstd once, in frames that the seal takes over.
type effort struct {
	// behind is how long the flushes so far would take at the easy rate, as of last.
	behind time.Duration
	last   time.Time
	// calm is when the agent was last not busy.
	calm time.Time
	// lasting is set from reaching burstLimit until a quarter of that is made up, so that a lull changes nothing.
	lasting bool
}

// packing is told of each flush's bytes that came uncompressed.
func (e *effort) packing(now time.Time, bytes int64) segment.Packing {
	e.behind, e.last = max(e.behind-now.Sub(e.last), 0), now
	busy := e.behind > busyAfter
	if !busy {
		e.calm = now
	}
	e.behind = min(e.behind+time.Duration(bytes)*time.Second/time.Duration(easyBytesPerCore*runtime.GOMAXPROCS(0)), burstLimit)
	e.lasting = e.behind == burstLimit || e.lasting && e.behind > burstLimit-burstLimit/4
	return segment.Packing{Light: busy, Apart: !busy || e.lasting}
}

// bursting reports whether bytes have come at over twice the easy rate since the last calm. That holds for burstLimit
// at most, and for at most half of the time.
func (e *effort) bursting() bool {
	return e.behind > max(e.last.Sub(e.calm), busyAfter) && !e.lasting
}
