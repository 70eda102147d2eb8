package serve

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// overheadBytes is what the process may take besides its buffer and cache, the program itself aside.
	overheadBytes = 150 << 20
	// headroomPercent is left above live memory, so that a large state cannot make the collector spin.
	headroomPercent = 25
)

// limitMemory keeps the heap near what was configured. Left alone, Go lets it grow to twice that.
func limitMemory(ctx context.Context, configured int64) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	for {
		metrics.Read(samples)
		live := int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
		debug.SetMemoryLimit(max(configured+overheadBytes, live+live/100*headroomPercent))
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
