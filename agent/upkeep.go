package agent

import (
	"context"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/metadata"
)

const (
	// lastBackupTimeout bounds the backup that a stopping agent makes.
	lastBackupTimeout = 3 * time.Second
)

// Only faults.go changes these.
var (
	agentPace             = compaction.AgentConfig
	checkpointBytes int64 = metadata.DefaultCheckpointBytes
)

// startUpkeep starts the work that no client waits for.
func (a *Agent) startUpkeep(context.Context) error {
	pace := agentPace()
	if a.config.DataDir != "" {
		pace = compaction.DevConfig()
	}
	pace.Logger, pace.Clock, pace.ShortOfSpace = a.log, a.journal, a.housekeeper.ShortOfSpace
	a.upkeep = compaction.New(a.member(), a.nameplate.Bucket, pace)
	a.registerUpkeepMetrics()
	a.registerClockMetrics()

	stop := inBackground(a.upkeep.Run, a.watchClock, a.logWhenReadyToFinalize)
	a.onClose(func() {
		stop()
		a.leave()
		ctx, cancel := context.WithTimeout(context.Background(), lastBackupTimeout)
		defer cancel()
		if err := a.upkeep.Backup.Finish(ctx); err != nil {
			a.log.Warn("stopping with the backup a little behind", "cause", err)
		}
	})
	return nil
}
