package metadata

import (
	"errors"
	"fmt"
	"time"
)

// monitorInterval is how often head is read to check on the watch. It is also how long a watch may
// deliver nothing while head is ahead.
const monitorInterval = time.Second

// monitor finds what a watch cannot report: that it hangs, or that etcd has lost its data.
func (j *Journal) monitor() {
	var owed, appliedThen uint64
	wasAway, answered := false, time.Now()
	j.every(monitorInterval, func() {
		applied := j.Count()
		if applied < owed && applied == appliedThen {
			j.follower.doubt(errWatchBroken)
		}
		owed, appliedThen = j.refreshCheckpoint(), j.Count()
		// A read may wait a restore out, and an agent may sleep through one.
		wasAway = owed == 0 || (wasAway || time.Since(answered) > monitorInterval+monitorInterval/4) && !j.confirmIdentity()
		answered = time.Now()
	})
}

// confirmIdentity stops an agent whose etcd has come back from a snapshot. One that was behind that snapshot
// would not notice otherwise. It reports false if it must ask again.
func (j *Journal) confirmIdentity() bool {
	if j.writer() == 0 {
		return false
	}
	err := j.etcd.CheckIdentity(j.ctx)
	if errors.Is(err, ErrRestored) {
		j.stop(fmt.Errorf("%w, so it may lack acknowledged records: stop all agents, and run `millrace recover` on an empty etcd", err))
	}
	return err == nil
}

// refreshCheckpoint learns of the newest checkpoint, and returns head's count, or zero without etcd.
func (j *Journal) refreshCheckpoint() uint64 {
	t, err := j.readTop()
	if err != nil {
		return 0
	}
	j.inBucket.Raise(t.backedUp)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.size.noteCheckpoint(t.manifest, j.state.Count)
	j.lastEntries.forgetThrough(t.manifest.Count)
	if m := t.manifest; j.tail.contradicts(m.Count, m.Digest) && j.follower.mayDispute() {
		j.follower.doubt(dispute{place: m.Count, with: "the checkpoint"})
	}
	return t.count
}

// readTop reads head, and stops the journal if that shows etcd to have lost what it had.
func (j *Journal) readTop() (top, error) {
	applied := j.Count()
	t, err := j.etcd.readTop(j.ctx)
	if err == nil {
		err = j.checkTop(t, applied)
	}
	j.haltOn(err)
	return t, err
}
