package agent

import (
	"context"
	"fmt"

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
