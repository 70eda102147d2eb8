// Package latency measures waits, for the commands that report them.
package latency

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// histogramBits gives each doubling 128 buckets, so a percentile is at most 0.8% too high.
const histogramBits = 7

// Histogram counts durations in fixed memory. It is safe for many goroutines.
type Histogram struct {
	buckets [64 << histogramBits]atomic.Int64
}

// Add counts one.
func (h *Histogram) Add(d time.Duration) {
	micros := uint64(max(d.Microseconds(), 0))
	shift := max(bits.Len64(micros)-histogramBits-1, 0)
	h.buckets[shift<<histogramBits+int(micros>>shift)].Add(1)
}

// Percentile returns, in milliseconds, the upper edge of the bucket that holds it.
func (h *Histogram) Percentile(percent float64) float64 {
	var total int64
	for i := range h.buckets {
		total += h.buckets[i].Load()
	}
	rank := int64(math.Ceil(float64(total) * percent / 100))
	for i := range h.buckets {
		if rank -= h.buckets[i].Load(); rank <= 0 {
			shift := max(i>>histogramBits-1, 0)
			return float64(uint64(i-shift<<histogramBits+1)<<shift-1) / 1000
		}
	}
	return 0
}

// Summary is in milliseconds.
type Summary struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99.9"`
	Max  float64 `json:"max"`
}

// Summary returns the usual percentiles.
func (h *Histogram) Summary() *Summary {
	return &Summary{h.Percentile(50), h.Percentile(90), h.Percentile(99), h.Percentile(99.9), h.Percentile(100)}
}
