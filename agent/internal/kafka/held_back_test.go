package kafka

import (
	"strings"
	"testing"
	"time"
)

func TestOnlyAProducerThatWaitsOnFullSmallBatchesIsAdvised(t *testing.T) {
	for name, test := range map[string]struct {
		inFlight int
		delay    time.Duration // from an answer to the next request
		size     func(i int) int
		advised  bool
	}{
		"Java's defaults, flat out": {5, time.Millisecond, func(int) int { return 16_000 }, true},
		"large batches":             {5, time.Millisecond, func(int) int { return 1 << 20 }, false},
		"batches with room left":    {5, time.Millisecond, func(i int) int { return 1000 + i%5*3500 }, false},
		"nothing waiting to go":     {5, 50 * time.Millisecond, func(int) int { return 16_000 }, false},
		"no limit in flight":        {40, time.Millisecond, func(int) int { return 16_000 }, false},
	} {
		var w window
		var advice string
		for now, round := time.Unix(0, 0), 0; round < 150; round++ {
			for i := range test.inFlight {
				advice += w.arrived(now.Add(test.delay), test.size(i), test.size(i))
			}
			now = now.Add(100 * time.Millisecond)
			for range test.inFlight {
				w.answered(now)
			}
		}
		if strings.Contains(advice, "batch.size") != test.advised {
			t.Errorf("%s: advice %q", name, advice)
		}
	}
}
