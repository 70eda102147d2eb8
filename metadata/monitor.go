package metadata

import "time"

// monitorInterval is how often head is read to check on the watch. It is also how long a watch may
// deliver nothing while head is ahead.
const monitorInterval = time.Second

// monitor finds what a watch cannot report: that it hangs, or that etcd has lost its data.
func (j *Journal) monitor() {
	var owed, appliedThen uint64
	answered := time.Now()
	j.every(monitorInterval, func() {
		applied := j.Count()
		if applied < owed && applied == appliedThen {
			j.follower.doubt(errWatchBroken)
		}
		owed, appliedThen = j.refreshCheckpoint(), j.Count()
		// Behind a proxy for gRPC no connection breaks. A read may wait a restore out, and an agent may sleep through one.
		if owed == 0 || time.Since(answered) > monitorInterval+monitorInterval/4 {
			j.etcd.links.doubts.Add(1)
		}
		answered = time.Now()
	})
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
