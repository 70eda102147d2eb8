package intake

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// maxBackupLag is the age of the oldest resting flush at which no more are taken.
	maxBackupLag = 10 * time.Second
	// After an append that took slowAppend, etcd is spared for slowRest.
	slowAppend, slowRest = 250 * time.Millisecond, time.Second
	// gateInterval is how often the gate looks at what changes slowly.
	gateInterval = 100 * time.Millisecond
)

// detour is why a write to a quick topic goes the bucket's way. It labels a metric.
type detour string

const (
	overBudget   detour = "over_budget"
	tooLarge     detour = "large"
	etcdSlow     detour = "etcd_slow"
	etcdFilling  detour = "etcd_filling"
	backupBehind detour = "backup_behind"
	// starting lasts from a topic's first write, or a change of its settings, until the bucket knows that it is quick.
	starting detour = "starting"
)

// QuickBudget is what an agent may put in etcd.
type QuickBudget struct {
	// BytesPerSecond and BurstBytes are its own share, in batches as they came.
	BytesPerSecond, BurstBytes int64
	// RestingBytes is for the whole cluster.
	RestingBytes int64
	// Filling is set while etcd must be spared.
	Filling bool
}

// QuickJournal is what quick flushes need of an agent.
type QuickJournal interface {
	AppendQuick(ctx context.Context, command *state.ProduceQuick, luggage []byte) metadata.Outcome
	View(func(*state.State))
	PlaceAgo(time.Duration) uint64
	QuickBudget() QuickBudget
}

// gate decides what may go through etcd.
type gate struct {
	in *Intake

	// in.mu guards these.
	budget    QuickBudget
	allowance allowance

	// The rest belongs to flushQuickly.
	refreshed, slowUntil time.Time
	overdue              uint64
	ask                  state.AllowQuick
}

func (g *gate) refresh() {
	if time.Since(g.refreshed) < gateInterval {
		return
	}
	budget := g.in.Quick.QuickBudget()
	g.refreshed, g.overdue = time.Now(), g.in.Quick.PlaceAgo(maxBackupLag)
	g.in.mu.Lock()
	defer g.in.mu.Unlock()
	g.budget = budget
}

func (g *gate) noteAppend(began time.Time) {
	if time.Since(began) >= slowAppend {
		g.slowUntil = time.Now().Add(slowRest)
	}
}

// judge gives a detour to the writes that the state would not take, or that etcd should be spared.
func (g *gate) judge(writes []*Write) {
	if len(writes) == 0 {
		return
	}
	inBucket := g.in.Journal.InBucket()
	g.in.Quick.View(func(s *state.State) {
		var closed detour
		switch _, _, resting := s.RestingTotals(); {
		case g.budget.Filling:
			closed = etcdFilling
		case time.Now().Before(g.slowUntil):
			closed = etcdSlow
		case len(s.Resting) > 0 && s.Resting[0].Flushes[0].Place <= g.overdue:
			closed = backupBehind
		case resting >= g.budget.RestingBytes:
			closed = overBudget
		}
		for _, w := range writes {
			switch since := s.Quick[w.Partition.Topic]; {
			case !w.Quick || w.detour != "":
			case closed != "":
				w.detour = closed
			case since == 0 || !inBucket.Reached(since):
				if w.detour = starting; since == 0 && !slices.Contains(g.ask.Topics, w.Partition.Topic) {
					g.ask.Topics, g.ask.Seen = append(g.ask.Topics, w.Partition.Topic), min(cmp.Or(g.ask.Seen, w.Seen), w.Seen)
				}
			case !s.HasRoomToRest(int64(w.Batch.Count())):
				w.detour = overBudget
			}
		}
	})
}

// askForTopics has the state allow those that judge found it not to. If that fails, the next write asks again.
func (g *gate) askForTopics(ctx context.Context) {
	if len(g.ask.Topics) > 0 {
		ctx, cancel := context.WithTimeout(ctx, commitTimeout)
		defer cancel()
		g.in.Journal.AppendAll(ctx, &g.ask)
		g.ask = state.AllowQuick{}
	}
}
