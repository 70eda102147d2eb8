//go:build faults

package agent

import (
	"os"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/internal/wallclock"
)

// The build that test/faults runs does in seconds what others do in hours, and has a clock that can be set.
func init() {
	agentPace = func() compaction.Config {
		c := compaction.AgentConfig()
		c.Interval, c.BackupInterval, c.MergeAge, c.MinSegmentAge = time.Second, time.Second, time.Second, time.Second
		c.RewriteAfter, c.PurgeAfter, c.GarbageGrace, c.OrphanAge = 2*time.Second, 5*time.Second, time.Millisecond, 3*time.Second
		return c
	}
	checkpointBytes, hastyTables, firstTableSweep = 64<<10, true, 3*time.Second
	topicconfig.ConsumerSession.Default = "6000"
	if file := os.Getenv("FAULTS_SKEW_FILE"); file != "" {
		readSkew(file)
		go func() {
			for range time.Tick(250 * time.Millisecond) {
				readSkew(file)
			}
		}()
	}
}

// readSkew puts the clock off by the duration in a file.
func readSkew(file string) {
	text, _ := os.ReadFile(file)
	if skew, err := time.ParseDuration(string(text)); err == nil {
		wallclock.SetSkew(skew)
	}
}
