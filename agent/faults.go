//go:build faults

package agent

import (
	"os"
	"time"

	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/wallclock"
)

// The build that test/faults runs does in seconds what others do in hours, and has a clock that can be set.
func init() {
	agentPace = func() compaction.Config {
		return compaction.Config{
			Interval: time.Second, BackupInterval: time.Second, MergeAge: time.Second,
			MinSegmentAge: time.Second, AgeSealsPerSecond: 1, RewriteAfter: 2 * time.Second, PurgeAfter: 5 * time.Second,
			GarbageGrace: time.Millisecond, OrphanAge: 3 * time.Second,
		}
	}
	checkpointBytes = 64 << 10
	groups.IncrementalSessionMs = 6000
	if file := os.Getenv("FAULTS_SKEW_FILE"); file != "" {
		go followSkew(file)
	}
}

// followSkew keeps the clock off by the duration in a file.
func followSkew(file string) {
	for range time.Tick(250 * time.Millisecond) {
		text, _ := os.ReadFile(file)
		if skew, err := time.ParseDuration(string(text)); err == nil {
			wallclock.SetSkew(skew)
		}
	}
}
