package metadata

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	grpcmetadata "google.golang.org/grpc/metadata"

	"github.com/millrace/millrace/metadata/state"
)

// monitorInterval is how often head is read to check on the watch. It is also how long a watch may
// deliver nothing while head is ahead.
const monitorInterval = time.Second

var errWatchBroken = errors.New("the watch cannot be trusted")

// follow applies entries as the watch delivers them, and reads the journal afresh on any doubt.
func (j *Journal) follow() {
	for {
		err := j.watch()
		if j.ctx.Err() != nil {
			return
		}
		j.log.Debug("reading the journal afresh", "cause", err)
		j.reloads.Add(1)
		for err = j.catchUp(); err != nil; err = j.catchUp() {
			if j.haltOn(err) || !pause(j.ctx, retryPause) {
				return
			}
		}
		if !pause(j.ctx, retryPause/10) {
			return
		}
	}
}

// haltOn stops the journal if err is one that no retry mends. An entry is never skipped.
func (j *Journal) haltOn(err error) bool {
	if errors.Is(err, ErrEtcdEmpty) {
		err = fmt.Errorf("%w any more: stop all agents, and rebuild it with `millrace recover`", err)
	}
	for _, fatal := range []error{ErrEtcdEmpty, ErrEtcdBehind, ErrOtherCluster, state.ErrNewerFormat, state.ErrDamaged, state.ErrGap} {
		if errors.Is(err, fatal) {
			j.stop(err)
			return true
		}
	}
	return false
}

func (j *Journal) watch() error {
	// The client shares a stream among watches with equal metadata. A new one may reach another member.
	ctx := grpcmetadata.AppendToOutgoingContext(j.ctx, "millrace-watch", rand.Text())
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	// Even opening a watch can hang, so the monitor's verdict cancels the context.
	j.tasks.Go(func() {
		select {
		case <-j.distrust:
			cancel()
		case <-ctx.Done():
		}
	})
	for response := range j.etcd.client.Watch(ctx, j.etcd.keys.live(), clientv3.WithPrefix(), clientv3.WithRev(j.revision.Load()+1)) {
		if err := response.Err(); err != nil {
			return err
		}
		if err := j.applyEvents(response.Events); err != nil {
			return err
		}
	}
	return errWatchBroken
}

// applyEvents applies each entry when it meets head's event of the same revision, which numbers it.
func (j *Journal) applyEvents(events []*clientv3.Event) error {
	head, journal, roster := j.etcd.keys.head(), []byte(j.etcd.keys.journal()), []byte(j.etcd.keys.roster())
	var entry *mvccpb.KeyValue
	for _, event := range events {
		switch kv := event.Kv; {
		case bytes.HasPrefix(kv.Key, roster):
			signal(j.membership.stale)
		case event.Type != mvccpb.PUT:
		case bytes.HasPrefix(kv.Key, journal):
			entry = kv
		case string(kv.Key) == head:
			count, applied := j.cluster.Base+uint64(kv.Version), j.Count()
			if count <= applied {
				continue // a replay
			}
			if count != applied+1 || entry == nil || entry.ModRevision != kv.ModRevision || string(kv.Value) != j.cluster.stamp() {
				return fmt.Errorf("%w: it gave entry %d after %d", errWatchBroken, count, applied)
			}
			if err := j.apply(entry.Value); err != nil {
				return err
			}
			j.revision.Store(kv.ModRevision)
		}
	}
	return nil
}

func (j *Journal) catchUp() error {
	applied := j.Count()
	l, err := j.etcd.load(j.ctx, &applied)
	if err == nil {
		err = j.checkTop(l.top, applied)
	}
	if err != nil {
		return err
	}
	signal(j.membership.stale)
	return j.adopt(l)
}

// checkTop checks what etcd answered against what had been applied before it was asked.
func (j *Journal) checkTop(t top, applied uint64) error {
	if t.cluster != j.cluster {
		return fmt.Errorf("%w: this agent served %s, and etcd now holds %s: restart it", ErrOtherCluster, j.cluster.stamp(), t.cluster.stamp())
	}
	if t.count < applied {
		return behind(t.count, applied)
	}
	return nil
}

func (j *Journal) adopt(l loaded) error {
	if l.restored != nil {
		j.mu.Lock()
		j.state, j.tail = l.restored, tail{}
		j.size = journalSize{checkpointCount: l.manifest.Count, checkpointBytes: l.manifest.Bytes}
		j.queue.stateReplaced(j.state)
		j.advance()
		j.mu.Unlock()
		j.subscribers.wakeAll()
	}
	for _, raw := range l.entries {
		if err := j.apply(raw); err != nil {
			return err
		}
	}
	j.revision.Store(l.revision)
	return nil
}

// apply is called by one goroutine at a time.
func (j *Journal) apply(raw []byte) error {
	entry, err := state.DecodeEntry(raw)
	if err != nil {
		return fmt.Errorf("journal entry %d: %w", j.state.Count+1, err)
	}
	j.mu.Lock()
	results, err := j.state.Apply(entry)
	if err == nil {
		j.tail.add(raw)
		j.size.add(len(raw))
		j.queue.applied(entry.Header, results)
		j.advance()
	}
	j.mu.Unlock()
	if err == nil {
		j.subscribers.wake(j.state.Grown())
	}
	return err
}

// advance is called with mu held, after the state has moved on.
func (j *Journal) advance() {
	j.places.observe(j.state, time.Now())
	close(j.advanced)
	j.advanced = make(chan struct{})
}

// monitor finds what a watch cannot report: that it hangs, or that etcd has lost its data.
func (j *Journal) monitor() {
	var owed, appliedThen uint64
	j.every(monitorInterval, func() {
		applied := j.Count()
		if applied < owed && applied == appliedThen {
			signal(j.distrust)
		}
		owed, appliedThen = j.refreshCheckpoint(), j.Count()
	})
}

// refreshCheckpoint learns of the newest checkpoint, and returns head's count, or zero without etcd.
func (j *Journal) refreshCheckpoint() uint64 {
	t, err := j.readTop()
	if err != nil {
		return 0
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.size.noteCheckpoint(t.manifest, j.state.Count)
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
