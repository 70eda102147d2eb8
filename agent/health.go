package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/millrace/millrace/agent/internal/health"
	"github.com/millrace/millrace/agent/internal/lag"
	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// maxThrottledNamed bounds the clients that an agent names for being over a quota.
	maxThrottledNamed = 5
	// etcdWarningPercent is where the alert is too.
	etcdWarningPercent = 60
	maxTableDelay      = 15 * time.Minute
	maxBackupAge       = time.Minute
	// mishapInterval is how often the counters of mishaps are read.
	mishapInterval = time.Second
)

// stuckAfter is Kafka's max.poll.interval.ms. Tests shorten it.
var stuckAfter = 5 * time.Minute

// mishap is a problem that stands for a while after its counter has risen.
type mishap struct {
	report.Problem
	lasts time.Duration
	count func() int64
	rose  atomic.Pointer[time.Time]
}

func (a *Agent) makeHealth() {
	counted := func(lasts time.Duration, count func() int64, severity report.Severity, title, remedy string) {
		a.mishaps = append(a.mishaps, &mishap{Problem: report.Problem{Severity: severity, Title: title, Remedy: remedy}, lasts: lasts, count: count})
	}
	counted(time.Minute, func() int64 { return int64(metrics.Value(a.metrics.FailedFlushes)) }, report.Warning,
		"Writes have failed in the last minute", "Producers were told to try again. The agent's log has the cause; `millrace check` tries its rights on the bucket.")
	counted(10*time.Minute, func() int64 { return int64(metrics.Value(a.metrics.DamagedReads)) }, report.Critical,
		"Consumers have met damaged records in the last 10 minutes", damageRemedy)
	counted(time.Hour, a.upkeep.Backup.Breaks, report.Warning,
		"The backup was found broken in the last hour", "A new one has been begun. Find out who changed the bucket.")
	counted(time.Hour, func() int64 { return a.journal.Stats().Divergences }, report.Warning,
		"Two agents' states have differed in the last hour", "They have reloaded. The log says which was wrong: replace its machine, and report it.")
	a.lag = lag.New(a.journal, a.reader)
	a.health = health.New(health.Config{
		Journal: a.journal, Slots: a.slots, Lag: a.lag, StuckAfter: stuckAfter, Outages: a.outages, Own: a.ownProblems, Shared: a.sharedProblems,
	})
}

func (a *Agent) watchMishaps(ctx context.Context) {
	for counts := make([]int64, len(a.mishaps)); wait.For(ctx, mishapInterval); {
		for i, m := range a.mishaps {
			if count := m.count(); count != counts[i] {
				counts[i] = count
				m.rose.Store(new(time.Now()))
			}
		}
	}
}

const damageRemedy = "Run `millrace verify` to see which offsets are at risk. Restore the objects, or run `millrace repair`."

type problems []report.Problem

func (p *problems) add(severity report.Severity, title, remedy string, args ...any) {
	*p = append(*p, report.Problem{Severity: severity, Title: title, Remedy: fmt.Sprintf(remedy, args...)})
}

func (a *Agent) outages() []report.Problem {
	var found problems
	if !a.journal.Healthy() {
		found.add(report.Critical, "etcd cannot be reached", "Nothing is acknowledged, and offsets and groups are shown as they last were. Check that most of etcd's members run, and the way to them.")
	}
	if !a.probe.reachable(a) {
		found.add(report.Critical, "The bucket cannot be reached", "Records can be neither stored nor read. Check the store, the way to it and the agent's credentials: `millrace check` tries them.")
	}
	return found
}

func (a *Agent) ownProblems() []report.Problem {
	var found problems
	if _, held := a.housekeeper.Window(); held != nil {
		found.add(report.Critical, "Producers are held", "The cause: %s.", held)
	} else if cause := a.housekeeper.Pressure(); cause != "" {
		found.add(report.Warning, "Producers are slowed to one flush a second", "The cause: %s.", cause)
	}
	a.findUpkeepProblems(&found)
	for _, m := range a.mishaps {
		if rose := m.rose.Load(); rose != nil && time.Since(*rose) < m.lasts {
			found = append(found, m.Problem)
		}
	}
	if causes := a.tables.Failures(); len(causes) > 0 {
		found.add(report.Warning, "Tables cannot be written", "The first of %d is %.300s. Retention waits for them for a day.", len(causes), causes[0])
	}
	if trouble := a.clockTrouble(); trouble != "" {
		found.add(report.Warning, "The clocks disagree", "%s", trouble)
	}
	for _, consequence := range a.housekeeper.GuardsOff() {
		found.add(report.Warning, "A guard on etcd's size is off", "%s.", consequence)
	}
	if e := a.firstExpiry.Load(); e != nil && e.Soon(time.Now()) {
		found.add(report.Warning, "A certificate is about to expire", "Replace %s before %s.", e.File, e.NotAfter.UTC().Format(time.RFC3339))
	}
	if a.issuer != nil && a.issuer.Trouble() != nil {
		found.add(report.Warning, "The issuer's keys cannot be read", "Only tokens signed with keys that were read before are taken. The agent's log has the cause.")
	}
	overruled := a.settings.Overruled()
	for _, flag := range slices.Sorted(maps.Keys(overruled)) {
		found.add(report.Advice, flag+" is not in force", "%s", overruled[flag])
	}
	if a.guard.LogOnly {
		found.add(report.Advice, "ACLs are not enforced", "%s", logOnlyAdvice)
	}
	throttled := a.quotas.Throttled()
	for _, t := range throttled[:min(len(throttled), maxThrottledNamed)] {
		found.add(report.Warning, "“"+quota.Describe(t.Who)+"” is being throttled", "It is over its %s of %s. Slow it down, or raise that with `millrace quota set`.", t.Kind, strconv.FormatFloat(t.Rate, 'f', -1, 64))
	}
	if more := len(throttled) - maxThrottledNamed; more > 0 {
		found.add(report.Warning, "More clients are being throttled", "There are %d more. `millrace quota list` shows the quotas.", more)
	}
	for id, advice := range a.broker.HeldBack {
		found.add(report.Advice, "Producer “"+id+"” is held back by its own settings", "%s", advice)
	}
	return found
}

func (a *Agent) findUpkeepProblems(found *problems) {
	stats := a.upkeep.Stats()
	if stats.DamagedObjects > 0 {
		found.add(report.Critical, "Objects in the bucket are damaged or missing", "There are %d. %s", stats.DamagedObjects, damageRemedy)
	}
	if stats.BackupAge > maxBackupAge {
		found.add(report.Warning, "The backup is behind", "It was last complete %v ago. Nothing is deleted meanwhile, and a recovery would lose more commits. See the agent's log.", stats.BackupAge.Round(time.Second))
	}
	if stats.ForeignObjects > 0 {
		found.add(report.Critical, "An agent on a copy of etcd has written to the bucket", "Stop it, and save its records with `millrace segment dump`. The log names one of its %d objects.", stats.ForeignObjects)
	}
	if stuck := a.upkeep.Stuck(); len(stuck) > 0 {
		found.add(report.Warning, "Upkeep fails on some partitions", "The first of %d is partition %d of %s. The log and `millrace verify` say why.", len(stuck), stuck[0].Partition, stuck[0].Topic)
	}
}

func (a *Agent) sharedProblems() []report.Problem {
	var found problems
	if used, quota := a.housekeeper.Space(); quota > 0 && used > quota/100*etcdWarningPercent {
		found.add(report.Warning, "etcd is running out of space", "It uses %s of %s. Raise its quota, or delete topics and groups.", humanize.IBytes(uint64(used)), humanize.IBytes(uint64(quota)))
	}
	a.journal.View(func(s *state.State) {
		if cut := s.UndoCutShort; cut.Place > 0 && a.journal.AgeMs(s, cut.Place) < s.UndoMs() {
			found.add(report.Warning, "Some deletions can no longer be undone", "Their grace ended early at %s, for want of space.", time.UnixMilli(cut.TimeMs).UTC().Format(time.RFC3339))
		}
	})
	late := slices.DeleteFunc(a.tables.List(func(_, _ string) bool { return true }), func(t report.Table) bool { return t.BehindMs < t.CommitMs+maxTableDelay.Milliseconds() })
	if len(late) > 0 {
		found.add(report.Warning, "Tables are behind", "There are %d, such as %s. That passes if one is being filled. See `millrace table list --sort behind`.", len(late), late[0].Name)
	}
	if a.slots.ReadyToFinalize() {
		found.add(report.Warning, "The upgrade is ready to be finalized", "Every agent knows format %d. Run `millrace upgrade finalize` once you are sure that you will not roll back.", format.Newest)
	}
	return found
}
