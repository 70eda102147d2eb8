package share

import (
	"time"

	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// upkeepInterval is how often locks are checked, and how long a dead letter may wait to be written.
	upkeepInterval = 100 * time.Millisecond
	// maxReleases bounds the queues whose locks are ended in one entry.
	maxReleases = 256
)

// keepUp ends the locks that have run out, and writes the dead letters, in this agent's slots.
func (v *Service) keepUp() {
	for wait.For(v.ctx, upkeepInterval) {
		var needed bool
		v.Journal.View(func(s *state.State) { needed = len(s.Queues) > 0 })
		var releases []state.Command
		for slot := 0; needed && slot < state.Slots; slot++ {
			if !v.Journal.Holds(slot) {
				continue
			}
			var undeliverable []state.QueueID
			v.Journal.View(func(s *state.State) {
				for id := range s.BusyQueues(slot) {
					if release := v.dueRelease(s, id); release != nil {
						releases = append(releases, release)
					} else if s.Queues[id].Undeliverable > 0 {
						undeliverable = append(undeliverable, id)
					}
				}
			})
			for _, id := range undeliverable {
				v.beginPosting(id)
			}
			if len(releases) >= maxReleases {
				v.append(v.ctx, releases...)
				releases = nil
			}
		}
		v.append(v.ctx, releases...) // if it fails, they are due again
	}
}

func (v *Service) dueRelease(s *state.State, id state.QueueID) *state.ReleaseRecords {
	q, settings := s.Queues[id], topicconfig.GroupValues(s.GroupConfigs[id.Group])
	lockMs, release := int64(settings.Number(topicconfig.ShareLockTime)), &state.ReleaseRecords{Queue: id}
	if q.OldestLock > 0 && v.Journal.AgeMs(s, q.OldestLock) >= lockMs {
		for _, span := range q.Spans {
			if span.Lock.Place > release.Through && v.Journal.AgeMs(s, span.Lock.Place) >= lockMs {
				release.Through = span.Lock.Place
			}
		}
		return release
	}
	if q.Undeliverable > 0 && settings.Text(topicconfig.DeadLetterTopic) == "" {
		return release
	}
	return nil
}
