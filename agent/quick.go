package agent

import (
	"github.com/millrace/millrace/agent/internal/intake"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// quickQuotaShare is the part of etcd's quota that a burst may take, and the resting bytes, whatever the settings.
const quickQuotaShare = 16

// quickMember is what quick flushes need of an agent.
type quickMember struct{ member }

// quickJournal is nil on an etcd that others use too.
func (a *Agent) quickJournal() intake.QuickJournal {
	if a.config.Etcd.Shared {
		return nil
	}
	return quickMember{a.member()}
}

// QuickBudget shares the cluster's out over its agents.
func (m quickMember) QuickBudget() intake.QuickBudget {
	used, quota := m.Space()
	agents := int64(max(len(m.Roster().Members), 1))
	var altered map[string]string
	m.View(func(s *state.State) { altered = s.Defaults })
	return intake.QuickBudget{
		BytesPerSecond: topicconfig.QuickRate.Number(altered) / agents,
		BurstBytes:     min(topicconfig.QuickBurst.Number(altered), quota/quickQuotaShare) / agents,
		RestingBytes:   min(topicconfig.QuickResting.Number(altered), quota/quickQuotaShare),
		Filling:        used > quota/2 || m.Pressure() != "",
	}
}

func (a *Agent) hasQuickTopics() (some bool) {
	a.journal.View(func(s *state.State) { some = len(s.Quick) > 0 })
	return some
}
