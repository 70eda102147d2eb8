package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/internal/format"
)

// finalizeInterval is how often the agent looks whether the cluster has become ready to be finalized.
const finalizeInterval = time.Second

// maxThrottledNotices bounds the clients that are named for being over a quota.
const maxThrottledNotices = 5

var finalizeAdvice = fmt.Sprintf("Every agent knows format %d. Run `millrace upgrade finalize` once you are sure that you will not roll back.", format.Newest)

// notices yields a title and a text for each thing that an operator should know or do.
func (a *Agent) notices(yield func(title, text string) bool) {
	more := true
	notice := func(title, text string) { more = more && yield(title, text) }
	overruled := a.settings.Overruled()
	for _, flag := range slices.Sorted(maps.Keys(overruled)) {
		notice("This agent's "+flag+" is not in force", overruled[flag])
	}
	if trouble := a.clockTrouble(); trouble != "" {
		notice("The clocks disagree", trouble)
	}
	if _, held := a.housekeeper.Window(); held != nil {
		notice("Producers are held", "The cause: "+held.Error()+".")
	} else if cause := a.housekeeper.Pressure(); cause != "" {
		notice("Producers are slowed to one flush a second", "The cause: "+cause+".")
	}
	for _, consequence := range a.housekeeper.GuardsOff() {
		notice("A guard on etcd's size is off", consequence+".")
	}
	if a.guard.LogOnly {
		notice("ACLs are not enforced", logOnlyAdvice)
	}
	if a.issuer != nil && a.issuer.Trouble() != nil {
		notice("The issuer's keys cannot be read", "Only tokens signed with keys that were read before are taken. The agent's log has the cause.")
	}
	if a.slots.ReadyToFinalize() {
		notice("The upgrade is ready to be finalized", finalizeAdvice)
	}
	throttled := a.quotas.Throttled()
	for _, t := range throttled[:min(len(throttled), maxThrottledNotices)] {
		notice("“"+quota.Describe(t.Who)+"” is being throttled", fmt.Sprintf("It is over its %s of %s on this agent.", t.Kind, strconv.FormatFloat(t.Rate, 'f', -1, 64)))
	}
	for id, advice := range a.broker.HeldBack {
		notice("Producer “"+id+"” is held back by its own settings", advice)
	}
}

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
