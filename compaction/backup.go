package compaction

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	// minChainBytes is the least that the entries after a checkpoint take before another is worth its bytes.
	minChainBytes = 4 << 20
	// maxChainObjects keeps the backup within one page of a listing, and recovery short.
	maxChainObjects = 900
	// promptBackupInterval is the shortest time between two backups.
	promptBackupInterval = 200 * time.Millisecond
)

// CheckBackup refuses an etcd that is behind the bucket's backup, as after a restore from an old
// snapshot. Serving from it would give out offsets twice, and collect acknowledged records as orphans.
// Call it before joining, which appends to the journal.
func CheckBackup(ctx context.Context, journal *metadata.Journal, bucket objectstore.Bucket) error {
	_, err := checkedTip(ctx, liveJournal{journal}, bucket)
	return err
}

// checkedTip reads the bucket first and etcd second, so a healthy etcd is never the older of the two.
func checkedTip(ctx context.Context, journal journal, bucket objectstore.Bucket) (backupTip, error) {
	tip, err := readBackupTip(ctx, bucket)
	if err != nil {
		return tip, fmt.Errorf("reading the bucket's backup: %w", err)
	}
	if err := journal.Barrier(ctx); err != nil {
		return tip, err
	}
	journal.View(func(s *state.State) {
		switch {
		case tip.Incarnation > s.Incarnation:
			err = fmt.Errorf("%w: `millrace recover` has claimed this bucket for incarnation %d, and etcd holds %d: "+
				"use the etcd that it filled, or run it again on an empty one", metadata.ErrOtherCluster, tip.Incarnation, s.Incarnation)
		case tip.Count > s.Count:
			err = fmt.Errorf("%w: it holds %d journal entries, and the bucket's backup %d: stop all agents, and run "+
				"`millrace recover` on an empty etcd", metadata.ErrEtcdBehind, s.Count, tip.Count)
		}
	})
	return tip, err
}

// backUpIfDue does not wait out the interval after a change by an administrator, which unlike a record
// has no other copy in the bucket. After a failure it does.
func (w *Worker) backUpIfDue(ctx context.Context) error {
	prompt := false
	if w.tip != nil {
		w.lookedThrough = max(w.lookedThrough, w.tip.Count)
		entries, _ := w.journal.EntriesAfter(w.lookedThrough)
		w.lookedThrough += uint64(len(entries))
		prompt = slices.ContainsFunc(entries, administers)
	}
	if waited := w.nowMs() - w.backupTriedMs; !prompt && waited >= 0 && waited < w.config.BackupInterval.Milliseconds() {
		return nil
	}
	w.backupTriedMs = w.nowMs()
	return w.backUp(ctx)
}

// administers reports whether a journal entry changes a topic, a setting, a user or an ACL.
func administers(raw []byte) bool {
	entry, _ := state.DecodeEntry(raw) // it has been applied, so it decodes
	return slices.ContainsFunc(entry.Commands, func(command state.Command) bool {
		switch command.(type) {
		case *state.CreateTopic, *state.DeleteTopic, *state.GrowTopic, *state.AlterConfigs, *state.AlterUser, *state.CreateACL, *state.DeleteACL:
			return true
		}
		return false
	})
}

// backUp is the duty of slot 0's holder.
func (w *Worker) backUp(ctx context.Context) error {
	if !w.journal.Holds(0) {
		w.tip = nil
		w.stats.backupCurrentMs.Store(0)
		return nil
	}
	return w.copyJournal(ctx)
}

// copyJournal copies the journal's new entries to the bucket, or a checkpoint in their place.
func (w *Worker) copyJournal(ctx context.Context) (err error) {
	began := w.nowMs()
	w.stats.backupCurrentMs.CompareAndSwap(0, began)
	defer func() {
		if err != nil {
			w.tip = nil // a write may have landed
		}
	}()
	if w.tip == nil {
		tip, err := checkedTip(ctx, w.journal, w.bucket)
		if errors.Is(err, metadata.ErrOtherCluster) || errors.Is(err, metadata.ErrEtcdBehind) {
			w.journal.Halt(err)
		}
		if err != nil {
			return err
		}
		w.tip = &tip
	}
	if entries, ok := w.journal.EntriesAfter(w.tip.Count); !ok || len(entries) > 0 {
		if err := w.extendBackup(ctx, w.tip, entries); err != nil {
			return err
		}
	}
	w.backedUp.Store(w.tip.Count)
	w.stats.backupCurrentMs.Store(began)
	return w.trimBackup(ctx, w.tip)
}

// extendBackup writes the object after tip, and moves tip on to it. Without entries it writes a checkpoint.
func (w *Worker) extendBackup(ctx context.Context, tip *backupTip, entries [][]byte) error {
	tip.number++
	tip.WrittenMs = w.nowMs()
	var payload []byte
	if len(entries) == 0 || tip.Checkpoint == 0 || tip.number-tip.Checkpoint > maxChainObjects ||
		tip.entryBytes > max(minChainBytes, 2*tip.checkpointBytes) {
		s, err := w.journal.Snapshot(ctx)
		if err != nil {
			return err
		}
		if s.Count < tip.Count || s.Incarnation != w.incarnation {
			return fmt.Errorf("%w: its state is not the one being backed up", metadata.ErrEtcdBehind)
		}
		tip.Kind, tip.Incarnation, tip.Checkpoint, tip.Count, payload = BackupCheckpoint, s.Incarnation, tip.number, s.Count, s.Checkpoint()
	} else {
		tip.Kind, tip.Count = BackupEntries, tip.Count+uint64(len(entries))
		for _, entry := range entries {
			payload = append(be.AppendUint32(payload, uint32(len(entry))), entry...)
		}
	}
	size, err := claimBackup(ctx, w.bucket, tip.number, tip.BackupHeader, payload)
	if tip.entryBytes += size; tip.Kind == BackupCheckpoint {
		tip.checkpointBytes, tip.entryBytes = size, 0
	}
	return err
}

// claimBackup writes a backup object, and succeeds only if that made it the last of the chain.
func claimBackup(ctx context.Context, bucket objectstore.Bucket, number uint64, h BackupHeader, payload []byte) (size int64, err error) {
	data := encodeBackup(h, payload)
	if err := bucket.PutIfAbsent(ctx, backupName(number), data); errors.Is(err, objectstore.ErrExists) {
		return 0, errOvertaken
	} else if err != nil {
		return 0, err
	}
	// A writer that stalled may have hit a number that was trimmed meanwhile, where recovery never looks.
	for object, err := range objectstore.List(ctx, bucket, backupPrefix, backupName(number)) {
		if err != nil {
			return 0, err
		}
		if _, ours := parseBackupName(object.Name); ours {
			return 0, errOvertaken
		}
	}
	return int64(len(data)), nil
}

// trimBackup deletes what lies before the chain's checkpoint.
func (w *Worker) trimBackup(ctx context.Context, tip *backupTip) error {
	if tip.oldest >= tip.Checkpoint {
		return nil
	}
	var names []string
	for object, err := range objectstore.List(ctx, w.bucket, backupPrefix, "") {
		if err != nil {
			return err
		}
		if number, ours := parseBackupName(object.Name); ours && number < tip.Checkpoint {
			names = append(names, object.Name)
		}
	}
	tip.oldest = tip.Checkpoint
	return w.bucket.Delete(ctx, names...)
}
