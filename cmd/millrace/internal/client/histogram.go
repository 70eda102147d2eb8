package client

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// histogramBits gives each doubling 128 buckets, so a percentile is at most 0.8% too high.
const histogramBits = 7

// histogram counts durations in fixed memory. It is safe for many goroutines.
type histogram struct {
	buckets [64 << histogramBits]atomic.Int64
}

func (h *histogram) add(d time.Duration) {
	micros := uint64(max(d.Microseconds(), 0))
	shift := max(bits.Len64(micros)-histogramBits-1, 0)
	h.buckets[shift<<histogramBits+int(micros>>shift)].Add(1)
}

// percentile returns, in milliseconds, the upper edge of the bucket that holds it.
func (h *histogram) percentile(percent float64) float64 {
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

// latencies are in milliseconds.
type latencies struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99.9"`
	Max  float64 `json:"max"`
}

func (h *histogram) summary() *latencies {
	return &latencies{h.percentile(50), h.percentile(90), h.percentile(99), h.percentile(99.9), h.percentile(100)}
}
