package metadata

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// entryOverheadBytes is about what etcd keeps for an append besides the entry: three keys' revisions.
	entryOverheadBytes = 350
	// checkpointInterval is how often slot 0's holder looks whether a checkpoint is due.
	checkpointInterval = 500 * time.Millisecond
	// spaceInterval is how often etcd's size is read. History is kept for at least this long.
	spaceInterval = 5 * time.Second

	// slowAtQuotaPercent is where producers are slowed, so that a checkpoint still has room.
	slowAtQuotaPercent = 70
	// slowAtCheckpointsDue is how many checkpoints' worth of journal may pile up before they are slowed.
	slowAtCheckpointsDue = 16
	// slowAtUnmergedExtents is about 100 MiB of each agent's memory.
	slowAtUnmergedExtents = 1_000_000
)

// journalSize estimates what etcd holds. Journal.mu guards it.
type journalSize struct {
	written, sinceCheckpoint int64
	checkpointCount          uint64
	checkpointBytes          int64
}

func (s *journalSize) add(entryBytes int) {
	s.written += int64(entryBytes + entryOverheadBytes)
	s.sinceCheckpoint += int64(entryBytes + entryOverheadBytes)
}

func (s *journalSize) noteCheckpoint(m manifest, applied uint64) {
	if m.Count <= s.checkpointCount || m.Count > applied {
		return
	}
	left := float64(applied-m.Count) / float64(applied-s.checkpointCount)
	s.sinceCheckpoint, s.checkpointCount, s.checkpointBytes = int64(float64(s.sinceCheckpoint)*left), m.Count, m.Bytes
}

func (j *Journal) journalSize() (size journalSize, checkpointAt int64) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.size, max(j.config.CheckpointBytes, 2*j.size.checkpointBytes)
}

// space is what etcd last said of its own size.
type space struct {
	used, quota, revision atomic.Int64
	// full receives when etcd has refused a write for want of space.
	full chan struct{}
}

func (j *Journal) quota() int64 { return cmp.Or(j.space.quota.Load(), j.config.QuotaBytes) }

func (j *Journal) nearQuota() bool { return j.space.used.Load() > j.quota()/100*slowAtQuotaPercent }

// Pressure says why producers should be slowed down, or is empty.
func (j *Journal) Pressure() string {
	size, checkpointAt := j.journalSize()
	j.mu.RLock()
	unmerged := j.state.UnmergedExtents()
	j.mu.RUnlock()
	switch {
	case j.nearQuota():
		return "etcd is close to its quota"
	case size.sinceCheckpoint > slowAtCheckpointsDue*max(checkpointAt, DefaultCheckpointBytes):
		return "checkpoints are falling behind the journal"
	case unmerged > slowAtUnmergedExtents:
		return "merging is falling behind producers"
	}
	return ""
}

func (j *Journal) keepCheckpoints() {
	j.every(checkpointInterval, func() {
		if size, at := j.journalSize(); size.sinceCheckpoint < at || !j.Holds(0) {
			return
		}
		if err := j.etcd.checkpoint(j.ctx); err != nil && j.ctx.Err() == nil {
			j.noteError(err)
			j.log.Warn("cannot write a checkpoint, and will try again", "cause", err)
			pause(j.ctx, spaceInterval)
		}
		j.refreshCheckpoint()
	})
}

// keepSpace compacts etcd's history by bytes written, and makes room if etcd fills up all the same.
func (j *Journal) keepSpace() {
	var compactedAt, compactedTo, lastRevision int64
	j.readStatus()
	for {
		select {
		case <-j.ctx.Done():
			return
		case <-j.space.full:
			j.rescue()
			j.readStatus()
		case <-time.After(spaceInterval):
			size, _ := j.journalSize()
			compactedAt = min(compactedAt, size.written) // a reload starts the count again
			// Leases and reports leave history too, and only its revisions count that.
			history := max(size.written-compactedAt, (lastRevision-compactedTo)*entryOverheadBytes)
			// Near the quota producers are slowed, and would take hours to write enough to earn a compaction.
			due := history >= j.config.CheckpointBytes || j.nearQuota()
			if due && lastRevision > 0 && !j.config.SharedEtcd && j.Holds(0) && j.etcd.compact(j.ctx, lastRevision) == nil {
				compactedAt, compactedTo = size.written, lastRevision
			}
			j.readStatus()
			lastRevision = j.space.revision.Load()
		}
	}
}

// endpoints lists the members to ask about their own files. An in-process client has none, and ignores the name.
func (e *Etcd) endpoints() []string {
	if endpoints := e.client.Endpoints(); len(endpoints) > 0 {
		return endpoints
	}
	return []string{""}
}

func (j *Journal) readStatus() {
	ctx, cancel := context.WithTimeout(j.ctx, requestTimeout)
	defer cancel()
	endpoints := j.etcd.endpoints()
	if status, err := j.etcd.client.Status(ctx, endpoints[rand.IntN(len(endpoints))]); err == nil {
		j.space.used.Store(status.DbSizeInUse)
		j.space.revision.Store(status.Header.Revision)
		j.space.quota.Store(max(status.DbSizeQuota, 0))
	}
}

func (e *Etcd) compact(ctx context.Context, revision int64, options ...clientv3.CompactOption) error {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	if _, err := e.client.Compact(ctx, revision, options...); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("compacting etcd's history: %w", err)
	}
	return nil
}

// rescue makes room in a full etcd. That refuses leases too, so any agent does it, without a session.
func (j *Journal) rescue() {
	pause(j.ctx, rand.N(time.Second)) // so that one agent is likely to do it for all
	switch freed, err := j.etcd.makeRoom(j.ctx, j.config.SharedEtcd); {
	case j.ctx.Err() != nil:
	case err != nil:
		j.log.Error("etcd is full, and nothing can be written: free space in it or raise its quota, then run `etcdctl alarm disarm`", "cause", err)
		pause(j.ctx, spaceInterval)
	case freed:
		j.log.Warn("etcd was full, and has been compacted and defragmented: raise its quota")
	}
}

func (e *Etcd) makeRoom(ctx context.Context, shared bool) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*bulkTimeout)
	defer cancel()
	if _, err := e.trim(ctx); err != nil && !errors.Is(err, rpctypes.ErrNoSpace) {
		return false, err
	}
	alarms, err := e.client.AlarmList(ctx)
	if err != nil || len(alarms.Alarms) == 0 {
		return false, err
	}
	if shared {
		return false, errors.New("its upkeep is left to its owner")
	}
	t, err := e.readTop(ctx)
	if err != nil {
		return false, err
	}
	if err := e.compact(ctx, t.revision, clientv3.WithCompactPhysical()); err != nil {
		return false, err
	}
	// A member that is down must not keep the others full. If it is still full later, it raises the alarm again.
	var failures []error
	for _, endpoint := range e.endpoints() {
		if err := e.defragment(ctx, endpoint); err != nil {
			failures = append(failures, fmt.Errorf("defragmenting %s: %w", endpoint, err))
		}
	}
	if len(failures) == len(e.endpoints()) {
		return false, errors.Join(failures...)
	}
	if _, err := e.trim(ctx); err != nil {
		return false, err
	}
	for _, alarm := range alarms.Alarms {
		if alarm.Alarm != etcdserverpb.AlarmType_NOSPACE {
			continue
		}
		if _, err := e.client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
			return false, fmt.Errorf("disarming etcd's alarm: %w", err)
		}
	}
	return true, nil
}

func (e *Etcd) defragment(ctx context.Context, endpoint string) error {
	probe, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := e.client.Status(probe, endpoint); err != nil {
		return err
	}
	_, err := e.client.Defragment(ctx, endpoint)
	return err
}
