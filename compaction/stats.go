package compaction

import (
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/metadata/state"
)

type counters struct {
	merges, seals, rewrites, cleanings atomic.Int64
	writtenBytes, deleted, failures    atomic.Int64
	sealBacklog, cleanBacklog, foreign atomic.Int64
}

// Stats are a Worker's figures, for metrics.
type Stats struct {
	// What this agent has done since it started. Rewrites counts segments made from segments.
	Merges, Seals, Rewrites, KeyCompactions int64
	WrittenBytes, DeletedObjects, Failures  int64

	// The partitions of this agent that wait for a seal, and for key compaction.
	SealBacklog, KeyCompactionBacklog int64
	// What waits in the whole cluster for a merge, and for deletion.
	UnmergedExtents, GarbageObjects int64
	// DamagedObjects counts those that upkeep goes around.
	DamagedObjects int64
	// ForeignObjects counts those of another journal that the last search for orphans found.
	ForeignObjects int64

	// BackupAge is how long ago the backup was last complete. It is zero on all agents but the one that makes it.
	BackupAge time.Duration
}

// Stats returns the current figures.
func (w *Worker) Stats() Stats {
	c := &w.stats
	stats := Stats{
		Merges: c.merges.Load(), Seals: c.seals.Load(), Rewrites: c.rewrites.Load(), KeyCompactions: c.cleanings.Load(),
		WrittenBytes: c.writtenBytes.Load(), DeletedObjects: c.deleted.Load(), Failures: c.failures.Load(),
		SealBacklog: c.sealBacklog.Load(), KeyCompactionBacklog: c.cleanBacklog.Load(), BackupAge: w.Backup.Age(),
		DamagedObjects: int64(len(w.damagedObjects())), ForeignObjects: c.foreign.Load(),
	}
	w.journal.View(func(s *state.State) {
		stats.UnmergedExtents, stats.GarbageObjects = int64(s.UnmergedExtents()), int64(len(s.Garbage))
	})
	return stats
}
