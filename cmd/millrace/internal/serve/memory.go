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
	overheadBytes = 140 << 20
	// Above live memory, headroomBytes and headroomPercent of what the collector must scan keep it from spinning.
	// Records cost it nothing, and a large state does.
	headroomBytes, headroomPercent = 16 << 20, 25
)

// limitMemory keeps the heap near what was configured. Left alone, Go lets it grow to twice that.
func limitMemory(ctx context.Context, configured int64) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/gc/scan/total:bytes"}}
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	for {
		metrics.Read(samples)
		live := int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
		scanned := min(int64(samples[2].Value.Uint64()), live)
		debug.SetMemoryLimit(max(configured+overheadBytes, live+headroomBytes+scanned/100*headroomPercent))
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
