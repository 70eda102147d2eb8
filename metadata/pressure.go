package metadata

import (
	"errors"

	"github.com/millrace/millrace/metadata/state"
)

const (
	// Producers are slowed at SlowAtQuotaPercent, so that a checkpoint still has room. What lies past
	// FullAtQuotaPercent is kept for the changes that free space.
	SlowAtQuotaPercent, FullAtQuotaPercent = 70, 90
	// slowAtCheckpointsDue is how many checkpoints' worth of journal may pile up before they are slowed.
	slowAtCheckpointsDue = 16

	// maxUnmergedExtents is about 100 MiB of each agent's memory. No flush takes the cluster past it.
	maxUnmergedExtents = 1_000_000
	// batchesInFlight is what all agents together may have between the start of a flush and its commit.
	// Each can become an extent after its agent has last looked, so producers are held that much earlier.
	batchesInFlight       = 200_000
	holdAtUnmergedExtents = maxUnmergedExtents - batchesInFlight
	slowAtUnmergedExtents = 700_000
)

var (
	// ErrEtcdFull means that etcd refuses writes for want of space, or is about to.
	ErrEtcdFull = errors.New("etcd is full: delete topics, or raise its quota")

	errUnmerged = errors.New("merging is falling behind producers")
)

func (j *Journal) isFull() bool { return j.refused.Load() || j.crowded.Load() }

// takesRoom reports whether a command is refused while etcd is full. Records are held before they are uploaded.
// Groups must be able to empty and transactions to end, or neither could be deleted.
func takesRoom(command state.Command) bool {
	switch command.(type) {
	case *state.CreateTopic, *state.GrowTopic, *state.CommitOffsets, *state.InitTransactions, *state.CreateACL, *state.AlterGroupConfigs, *state.AcquireRecords,
		*state.RegisterSchema, *state.BeginCopy, *state.RestoreTopic, *state.BeginLogin, *state.CopyOffsets:
		return true
	}
	return false
}

func (h *Housekeeper) past(quotaPercent int64) bool {
	used, quota := h.Space()
	return used > quota/100*quotaPercent
}

// Full says why there is no room for records, or is nil.
func (h *Housekeeper) Full() error {
	if h.journal.isFull() {
		return ErrEtcdFull
	}
	if h.config.DiskFull != nil {
		return h.config.DiskFull()
	}
	return nil
}

func (h *Housekeeper) unmerged() (extents int) {
	h.journal.View(func(s *state.State) { extents = s.UnmergedExtents() })
	return extents
}

// Window returns how many batches this agent may have in flight, and why it may begin no flush of records now, if so.
func (h *Housekeeper) Window() (batches int, held error) {
	if held = h.Full(); held == nil && h.unmerged() > holdAtUnmergedExtents {
		held = errUnmerged
	}
	return batchesInFlight / max(len(h.slots.Roster().Members), 1), held
}

// Pressure says why producers should be slowed down, or is empty.
func (h *Housekeeper) Pressure() string {
	size, checkpointAt := h.journalSize()
	switch full := h.Full(); {
	case full != nil:
		return full.Error()
	case h.past(SlowAtQuotaPercent):
		return "etcd is close to its quota"
	case size.sinceCheckpoint > slowAtCheckpointsDue*max(checkpointAt, DefaultCheckpointBytes):
		return "checkpoints are falling behind the journal"
	case h.unmerged() > slowAtUnmergedExtents:
		return errUnmerged.Error()
	}
	return ""
}

// ShortOfSpace reports whether what is kept only so that a deletion can be undone must go.
func (h *Housekeeper) ShortOfSpace() bool { return h.Full() != nil || h.past(SlowAtQuotaPercent) }
