package lag

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// Samples are sampleInterval apart, or restShare times as long as one takes.
	sampleInterval, restShare = 2 * time.Second, 200
	// Lag grows if each of the last recentSamples is above all the others that are kept, so the saw-tooth of commits is no trend.
	keptSamples, recentSamples = 16, 3
	// maxStandstills bounds the partitions that are watched for a group that is stuck.
	maxStandstills = 100_000
	// stuckPatience is how long Stuck waits for its lookups.
	stuckPatience = 100 * time.Millisecond
)

// history is a group's lag, oldest first. A group that has had none has no history.
type history [keptSamples]int64

// standstill is a commit that has stood while records waited and the group had members.
type standstill struct {
	committed int64
	since     time.Time
}

// Run takes samples and looks records up, until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var lookups sync.WaitGroup
	defer lookups.Wait()
	for range lookupsAtOnce {
		lookups.Go(func() { w.oldest.serve(ctx) })
	}
	var place uint64
	for idle, rest := 0, time.Duration(0); wait.For(ctx, max(sampleInterval, rest)); idle++ {
		if count := w.journal.Count(); count != place {
			place, idle = count, 0
		}
		if began := time.Now(); idle < keptSamples { // by then every history is flat
			w.sample(began)
			rest = restShare * time.Since(began)
		}
	}
}

func (w *Watcher) sample(now time.Time) {
	histories, standing := map[string]history{}, map[state.QueueID]standstill{}
	w.journal.Walk(func(s *state.State, pause func()) {
		for name, g := range s.Groups {
			var lag int64
			for id, p := range admin.GroupProgress(s, name, pause) {
				if lag += p.Lag; p.Lag > 0 && p.Committed >= 0 && len(g.Members) > 0 && len(standing) < maxStandstills {
					key := state.QueueID{Group: name, Partition: id}
					if standing[key] = w.standing[key]; standing[key].since.IsZero() || standing[key].committed != p.Committed {
						standing[key] = standstill{p.Committed, now}
					}
				}
				pause()
			}
			h := w.history[name]
			copy(h[:], h[1:])
			if h[keptSamples-1] = lag; h != (history{}) {
				histories[name] = h
			}
			pause()
		}
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.samples, w.history, w.standing = w.samples+1, histories, standing
}

func (w *Watcher) trend(group string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.history[group].trend(w.samples)
}

func (h history) trend(samples int) string {
	if samples < 2*recentSamples {
		return ""
	}
	switch earlier, recent := h[max(keptSamples-samples, 0):keptSamples-recentSamples], h[keptSamples-recentSamples:]; {
	case slices.Min(recent) > slices.Max(earlier):
		return report.Growing
	case slices.Max(recent) < slices.Min(earlier):
		return report.Shrinking
	}
	return report.Steady
}

// Stuck is a group that has members, and has not moved in some partitions although records wait there.
type Stuck struct {
	Group string
	// Topic, Partition and Offset are one such place.
	Topic      string
	Partition  int32
	Offset     int64
	Partitions int
}

// Stuck returns, by name, those that have stood for at least so long in the topics that are shown.
func (w *Watcher) Stuck(ctx context.Context, after time.Duration, shown func(topic string) bool) (stuck []Stuck) {
	w.mu.Lock()
	standing := w.standing
	w.mu.Unlock()
	groups := map[string]*Group{}
	w.journal.Walk(func(s *state.State, pause func()) {
		for key, still := range standing {
			if g := s.Groups[key.Group]; g != nil && len(g.Members) > 0 && groups[key.Group] == nil && time.Since(still.since) >= after {
				groups[key.Group] = w.Look(s, key.Group, shown, pause)
			}
			pause()
		}
	})
	for name, g := range groups {
		maps.DeleteFunc(g.waiting, func(id state.PartitionID, _ backlog) bool {
			still, stands := standing[state.QueueID{Group: name, Partition: id}]
			return !stands || still.committed != g.Progress[id].Committed || time.Since(still.since) < after
		})
	}
	w.Refine(ctx, stuckPatience, slices.Collect(maps.Values(groups))...)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		found := Stuck{Group: name}
		for _, id := range state.SortedPartitions(groups[name].waiting) {
			// A marker alone is lag that no consumer can work off.
			if b := groups[name].waiting[id]; w.oldest.finding(b.position).found && w.In(groups[name], id).BehindMs >= after.Milliseconds() {
				if found.Partitions++; found.Partitions == 1 {
					found.Topic, found.Partition, found.Offset = groups[name].Progress[id].Topic, id.Index, b.offset
				}
			}
		}
		if found.Partitions > 0 {
			stuck = append(stuck, found)
		}
	}
	return stuck
}
