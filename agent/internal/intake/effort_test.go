package intake

import (
	"runtime"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/test/rig"
)

func TestOnlyABurstIsCompressedLate(t *testing.T) {
	var e effort
	now := time.Now()
	// load offers a multiple of the easy rate for a time, and returns how the last flush is packed.
	load := func(times float64, lasting time.Duration) (p segment.Packing) {
		const step = 20 * time.Millisecond
		for range lasting / step {
			now = now.Add(step)
			p = e.packing(now, int64(times*step.Seconds()*float64(easyBytesPerCore*runtime.GOMAXPROCS(0))))
		}
		return p
	}
	rig.Same(t, segment.Packing{Apart: true}, load(0.9, time.Hour))
	rig.Same(t, segment.Packing{Light: true}, load(4, time.Second))
	rig.Same(t, true, e.bursting())
	load(1, 4*time.Second)
	rig.Same(t, false, e.bursting()) // or seals would wait for ever
	rig.Same(t, segment.Packing{Apart: true, Light: true}, load(4, time.Minute))
	rig.Same(t, segment.Packing{Apart: true, Light: true}, load(0.5, time.Second))
	rig.Same(t, segment.Packing{Apart: true}, load(0.1, burstLimit*3/2))
}
