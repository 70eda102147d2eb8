package agent

import (
	"context"
	"time"

	"github.com/millrace/millrace/agent/internal/settings"
	"github.com/millrace/millrace/internal/topicconfig"
)

// clusterFlags returns the fields that act for the whole cluster.
func (c *Config) clusterFlags() settings.Flags {
	return settings.Flags{
		Times: map[*topicconfig.Setting]time.Duration{
			topicconfig.OffsetRetention: c.OffsetRetention, topicconfig.ProducerExpiry: c.ProducerExpiry, topicconfig.TransactionalIDExpiry: c.TransactionalIDExpiry,
		},
		Quick: c.AckAfter == topicconfig.AfterEtcd, Sole: c.DataDir != "",
	}
}

func (a *Agent) keepSettings(ctx context.Context) error {
	a.settings = settings.New(a.member(), a.config.clusterFlags(), a.log)
	if err := a.settings.Found(ctx); err != nil {
		return err
	}
	a.metrics.Gauge("millrace_overruled_flags", "Flags of this agent that are not in force, since the cluster has another value.",
		func() float64 { return float64(len(a.settings.Overruled())) })
	a.onClose(inBackground(a.settings.Run))
	return nil
}
