package latency

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func TestPercentilesAreWithinOnePercent(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		var h Histogram
		unit := time.Duration(math.Exp(rng.Float64()*15)) * time.Microsecond
		for i := range 100 {
			h.Add(time.Duration(i+1) * unit)
		}
		for _, percent := range []float64{50, 99, 100} {
			want := percent * float64(unit) / float64(time.Millisecond)
			if got := h.Percentile(percent); got < want*0.99999 || got > want*1.01 {
				t.Fatalf("p%v is %v, want %v", percent, got, want)
			}
		}
	}
}
