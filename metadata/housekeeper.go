package metadata

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// DefaultQuotaBytes is etcd's own default.
	DefaultQuotaBytes = 2 << 30
	// DefaultCheckpointBytes keeps the journal that a starting agent replays short.
	DefaultCheckpointBytes = 4 << 20

	// checkpointInterval is how often slot 0's holder looks whether a checkpoint is due.
	checkpointInterval = 500 * time.Millisecond
	// spaceInterval is how often etcd's size is read, and for how long history is kept at least. While etcd is
	// full, or the agent has no session, both are urgentInterval.
	spaceInterval, urgentInterval = 5 * time.Second, time.Second
)

// HousekeeperConfig tunes a Housekeeper. Zero fields take their defaults.
type HousekeeperConfig struct {
	// SharedEtcd leaves etcd's history, defragmentation and alarms to whoever runs it.
	SharedEtcd bool
	// QuotaBytes is etcd's quota, for versions before 3.6, which do not tell.
	QuotaBytes int64
	// CheckpointBytes is the least journal that is worth a checkpoint.
	CheckpointBytes int64
	// DiskFull, if set, says why the disk that etcd lies on has no room for records.
	DiskFull func() error
}

// Housekeeper keeps etcd small: it writes checkpoints, compacts history, and makes room if etcd fills up.
type Housekeeper struct {
	journal *Journal
	slots   *Slots
	config  HousekeeperConfig
	// used and quota are what etcd last said of its own size.
	used, quota        atomic.Int64
	sizeGuard, history guard
}

// StartHousekeeper works until the journal stops. Start it before Enter, which a full etcd refuses.
func StartHousekeeper(slots *Slots, config HousekeeperConfig) *Housekeeper {
	config.QuotaBytes = cmp.Or(config.QuotaBytes, DefaultQuotaBytes)
	config.CheckpointBytes = cmp.Or(config.CheckpointBytes, DefaultCheckpointBytes)
	h := &Housekeeper{journal: slots.journal, slots: slots, config: config}
	h.sizeGuard.whenOff = "etcd does not tell this agent its size, so producers are not slowed before it is full: give --etcd-user the role root, or watch etcd's own metrics"
	h.history.whenOff = "etcd does not let this agent compact its history, so it will fill up: give --etcd-user the role root, or set etcd's --auto-compaction-retention and pass --etcd-shared"
	h.journal.tasks.Go(h.keepCheckpoints)
	h.journal.tasks.Go(h.keepSpace)
	h.journal.tasks.Go(func() { warnOfStaleReads(h.journal) })
	return h
}

// Space returns the bytes in use in etcd's database, and the size at which it refuses writes.
func (h *Housekeeper) Space() (used, quota int64) {
	return h.used.Load(), cmp.Or(h.quota.Load(), h.config.QuotaBytes)
}

// GuardsOff says, of each thing that etcd keeps this agent from doing, what follows and how to mend it.
func (h *Housekeeper) GuardsOff() (off []string) {
	for _, g := range []*guard{&h.sizeGuard, &h.history} {
		if g.off() {
			off = append(off, g.whenOff)
		}
	}
	return off
}

func (h *Housekeeper) journalSize() (size journalSize, checkpointAt int64) {
	h.journal.View(func(*state.State) { size = h.journal.size })
	return size, max(h.config.CheckpointBytes, 2*size.checkpointBytes)
}

func (h *Housekeeper) keepCheckpoints() {
	j := h.journal
	var mostPartitions int // since this agent last wrote one
	j.every(checkpointInterval, func() {
		size, at := h.journalSize()
		used, quota := h.Space()
		var partitions int
		j.View(func(s *state.State) { partitions = s.PartitionCount() })
		// Only a checkpoint gives back the room of the journal, and of what has been deleted. One that does not fit sets off the alarm.
		pays := used+size.checkpointBytes < quota && (j.crowded.Load() || size.sinceCheckpoint > max(size.checkpointBytes, quota/100))
		early := h.past(SlowAtQuotaPercent) && size.sinceCheckpoint > 0 && (pays || partitions < mostPartitions)
		if mostPartitions = max(mostPartitions, partitions); size.sinceCheckpoint < at && !early || !h.slots.Holds(0) {
			return
		}
		if early {
			defer wait.For(j.ctx, spaceInterval)
		}
		if err := j.checkpoint(j.ctx); err == nil {
			mostPartitions = partitions
		} else if j.ctx.Err() == nil {
			j.noteError(err)
			j.log.Warn("cannot write a checkpoint, and will try again", "cause", err)
			wait.For(j.ctx, spaceInterval)
		}
		j.refreshCheckpoint()
	})
}

// keepSpace compacts etcd's history by bytes written, and makes room if etcd fills up all the same.
func (h *Housekeeper) keepSpace() {
	j := h.journal
	var compactedAt, compactedTo, lastRevision int64
	for {
		h.checkRoom()
		interval := spaceInterval
		if j.isFull() || !j.Healthy() {
			interval = urgentInterval
		} else {
			h.keepReserve()
		}
		select {
		case <-j.ctx.Done():
			return
		case <-j.full:
			h.rescue()
		case <-time.After(interval):
			size, _ := h.journalSize()
			compactedAt = min(compactedAt, size.written) // a reload starts the count again
			// Leases and reports leave history too, and only its revisions count that.
			history := max(size.written-compactedAt, (lastRevision-compactedTo)*entryOverheadBytes)
			// Near the quota producers are slowed, and would take hours to write enough to earn a compaction.
			due := history >= h.config.CheckpointBytes || h.past(SlowAtQuotaPercent)
			if due && lastRevision > 0 && !h.config.SharedEtcd && h.slots.Holds(0) && h.history.note(j, j.etcd.compact(j.ctx, lastRevision)) {
				compactedAt, compactedTo = size.written, lastRevision
			}
			lastRevision = j.etcd.newest.Load()
		}
	}
}

// checkRoom learns whether etcd is full. One that was is written to first: that shows whether it takes writes
// again, and it counts its free pages only then.
func (h *Housekeeper) checkRoom() {
	j, takesWrites := h.journal, false
	if j.isFull() {
		_, err := j.etcd.do(j.ctx, requestTimeout, clientv3.OpPut(j.etcd.keys.probe(), ""))
		j.noteError(err)
		takesWrites = err == nil
	}
	if h.readStatus(); takesWrites {
		j.refused.Store(false)
	}
}

// keepReserve sets room aside once etcd is near enough to its quota to need it.
func (h *Housekeeper) keepReserve() {
	used, quota := h.Space()
	bytes := min(quota/reserveShare, maxReserveBytes)
	if used > 0 && !h.config.SharedEtcd && quota-used < reserveWithinBytes && used+bytes < quota/100*SlowAtQuotaPercent {
		h.journal.noteError(h.journal.etcd.fillReserve(h.journal.ctx, bytes))
	}
}

func (h *Housekeeper) readStatus() {
	j := h.journal
	endpoints := j.etcd.endpoints()
	if status, err := j.etcd.status(j.ctx, endpoints[rand.IntN(len(endpoints))]); h.sizeGuard.note(j, err) {
		h.used.Store(status.DbSizeInUse)
		h.quota.Store(max(status.DbSizeQuota, 0))
		if slices.ContainsFunc(status.Errors, func(alarm string) bool { return strings.Contains(alarm, etcdserverpb.AlarmType_NOSPACE.String()) }) {
			j.noteError(rpctypes.ErrNoSpace)
		}
	}
	j.crowded.Store(h.past(FullAtQuotaPercent) && !h.sizeGuard.off())
}

// rescue makes room in a full etcd. That refuses leases too, so any agent does it, without a session.
func (h *Housekeeper) rescue() {
	j := h.journal
	wait.For(j.ctx, rand.N(time.Second)) // so that one agent is likely to do it for all
	tight := func() bool { h.readStatus(); return h.past(tightAtQuotaPercent) }
	switch freed, err := j.etcd.makeRoom(j.ctx, h.config.SharedEtcd, tight); {
	case j.ctx.Err() != nil:
	case err != nil:
		j.log.Error("etcd is full, and nothing can be written: free space in it or raise its quota, then run `etcdctl alarm disarm`", "cause", err)
		wait.For(j.ctx, spaceInterval)
	case freed:
		j.log.Warn("etcd was full, and has been compacted and defragmented: raise its quota")
		if h.readStatus(); h.past(100) {
			wait.For(j.ctx, spaceInterval) // it will be full again at once, and serves no reads while it is defragmented
		}
	}
}
