// Package lag says how far groups are behind in time, whether that grows, and which are stuck.
package lag

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// Watcher is one agent's. It watches all groups, since any agent may be asked.
type Watcher struct {
	journal *metadata.Journal
	oldest  *oldestRecords

	mu sync.Mutex
	// samples counts them. history and standing are replaced, never changed.
	samples  int
	history  map[string]history
	standing map[state.QueueID]standstill
}

// New returns a watcher, which knows no trends before Run.
func New(journal *metadata.Journal, reader *fetch.Reader) *Watcher {
	return &Watcher{journal: journal, oldest: newOldestRecords(reader)}
}

// Group is a group's lag, with what it takes to make that exact.
type Group struct {
	report.GroupLag
	Progress map[state.PartitionID]admin.Progress
	// waiting has the partitions that hold something for it.
	waiting map[state.PartitionID]backlog
}

// Look returns a group's lag in the topics that are shown, as far as it is known without reading. Entries may be applied whenever it calls pause.
func (w *Watcher) Look(s *state.State, name string, shown func(topic string) bool, pause func()) *Group {
	g := &Group{GroupLag: report.GroupLag{Name: name}, Progress: admin.GroupProgress(s, name, pause), waiting: map[state.PartitionID]backlog{}}
	whole := true
	for id, p := range g.Progress {
		if !shown(p.Topic) {
			delete(g.Progress, id)
			whole = false
		} else if g.Records += p.Lag; p.Lag > 0 && s.Partition(id) != nil {
			g.waiting[id] = backlogOf(s, id, p.Committed)
		}
		pause()
	}
	if whole {
		g.Trend = w.trend(name)
	}
	w.sum(g)
	return g
}

// In returns the group's delay in one partition.
func (w *Watcher) In(g *Group, id state.PartitionID) (d report.Delay) {
	nowMs := w.journal.Now().UnixMilli()
	if d.CommitAgeMs = -1; g.Progress[id].CommittedMs > 0 {
		d.CommitAgeMs = max(nowMs-g.Progress[id].CommittedMs, 0)
	}
	if b, waits := g.waiting[id]; waits {
		ms, exact := w.oldest.known(b)
		if d.AtLeast = !exact; ms >= 0 {
			d.BehindMs = max(nowMs-ms, 0)
		}
	}
	return d
}

func (w *Watcher) sum(g *Group) {
	g.Delay = report.Delay{CommitAgeMs: -1}
	for id := range g.Progress {
		d := w.In(g, id)
		if g.BehindMs, g.AtLeast = max(g.BehindMs, d.BehindMs), g.AtLeast || d.AtLeast; g.CommitAgeMs < 0 || d.CommitAgeMs >= 0 && d.CommitAgeMs < g.CommitAgeMs {
			g.CommitAgeMs = d.CommitAgeMs
		}
	}
}

// Refine looks up the groups' oldest waiting records, for no longer than patience. What takes longer serves the next call.
func (w *Watcher) Refine(ctx context.Context, patience time.Duration, groups ...*Group) {
	var unknown []backlog
	for _, g := range groups {
		for _, b := range g.waiting {
			if _, exact := w.oldest.known(b); !exact {
				unknown = append(unknown, b)
			}
		}
	}
	slices.SortFunc(unknown, func(a, b backlog) int { return cmp.Compare(a.latestMs, b.latestMs) })
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	w.oldest.lookUp(ctx, unknown)
	for _, g := range groups {
		w.sum(g)
	}
}
