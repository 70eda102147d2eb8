package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/format"
)

// finalizeDev raises the format of a cluster that has its own etcd, and so no other agent to wait for.
func (a *Agent) finalizeDev(ctx context.Context) error {
	from := a.journal.Format()
	if a.config.DataDir == "" || from == format.Newest {
		return nil
	}
	if err := a.journal.RaiseFormat(ctx, format.Newest); err != nil {
		return fmt.Errorf("raising the data directory's format: %w", err)
	}
	a.log.Warn(fmt.Sprintf("raised the data directory from format %d to %d: older builds can no longer open it", from, format.Newest))
	return nil
}

// finalizeInterval is how often the agent looks whether the cluster has become ready to be finalized.
const finalizeInterval = time.Second

// logWhenReadyToFinalize returns once the cluster has this build's format.
func (a *Agent) logWhenReadyToFinalize(ctx context.Context) {
	ticker := time.NewTicker(finalizeInterval)
	defer ticker.Stop()
	for wasReady := false; a.journal.Format() < format.Newest; {
		ready := a.slots.ReadyToFinalize()
		if ready && !wasReady {
			a.log.Info("the upgrade is ready to be finalized: run `millrace upgrade finalize` once you are sure that you will not roll back")
		}
		wasReady = ready
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
