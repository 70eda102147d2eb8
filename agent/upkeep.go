package agent

import (
	"context"
	"sync"
	"time"

	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/metadata"
)

const (
	// lastBackupTimeout bounds the backup that a stopping agent makes.
	lastBackupTimeout = 3 * time.Second
	// nameplateInterval is how often the bucket's nameplate is read, to notice a recovery by someone else.
	nameplateInterval = 15 * time.Second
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
	pace.Logger = a.log
	a.upkeep = compaction.New(a.member(), a.nameplate.Bucket, pace)
	a.registerUpkeepMetrics()

	ctx, cancel := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	tasks.Go(func() { a.upkeep.Run(ctx) })
	tasks.Go(func() { a.watchNameplate(ctx) })
	tasks.Go(func() { a.logWhenReadyToFinalize(ctx) })
	a.onClose(func() {
		cancel()
		tasks.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), lastBackupTimeout)
		defer cancel()
		if err := a.upkeep.Backup.Finish(ctx); err != nil {
			a.log.Warn("stopping with the backup a little behind", "cause", err)
		}
	})
	return nil
}

// watchNameplate stops the agent if the bucket has passed to another incarnation.
func (a *Agent) watchNameplate(ctx context.Context) {
	ticker := time.NewTicker(nameplateInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if plate, _ := a.nameplate.ReadNameplate(ctx); plate != nil {
			if err := a.journal.Nameplate().Matches(*plate, a.nameplate); err != nil {
				a.journal.Halt(err)
			}
		}
	}
}
