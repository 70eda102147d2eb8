package metadata

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	grpcmetadata "google.golang.org/grpc/metadata"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata/state"
)

var errWatchBroken = errors.New("the watch cannot be trusted")

// follower is what the goroutine that applies entries shares with the others.
type follower struct {
	// revision is the etcd revision up to which it has applied.
	revision atomic.Int64
	// dropWatch ends the current watch, and so can never end a later one.
	dropWatch atomic.Pointer[context.CancelCauseFunc]
	// disputed is when the state was last rebuilt because a digest differed.
	disputed atomic.Pointer[time.Time]
}

func (f *follower) doubt(cause error) {
	if drop := f.dropWatch.Load(); drop != nil {
		(*drop)(cause)
	}
}

// follow applies entries as the watch delivers them, and reads the journal afresh on any doubt.
func (j *Journal) follow() {
	for {
		err := j.watch()
		if j.ctx.Err() != nil {
			return
		}
		j.log.Debug("reading the journal afresh", "cause", err)
		j.reloads.Add(1)
		for err = j.mend(err); err != nil; err = j.mend(err) {
			if j.haltOn(err) || !wait.For(j.ctx, retryPause) {
				return
			}
		}
		if !wait.For(j.ctx, retryPause/10) {
			return
		}
	}
}

// mend reads what the watch has not delivered, or the whole state if that is what is in doubt.
func (j *Journal) mend(cause error) error {
	if d, ok := errors.AsType[dispute](cause); ok && j.follower.mayDispute() {
		return j.settle(d)
	}
	return j.catchUp(new(j.Count()))
}

// haltOn stops the journal if err is one that no retry mends. An entry is never skipped.
func (j *Journal) haltOn(err error) bool {
	if errors.Is(err, ErrEtcdEmpty) {
		err = fmt.Errorf("%w any more: stop all agents, and rebuild it with `millrace recover`", err)
	}
	for _, fatal := range []error{ErrEtcdEmpty, ErrEtcdBehind, ErrOtherCluster, format.ErrNewer, state.ErrDamaged, state.ErrGap} {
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
	// Even opening a watch can hang, so the monitor's verdict cancels the context.
	ctx, cancel := context.WithCancelCause(clientv3.WithRequireLeader(ctx))
	defer cancel(nil)
	j.follower.dropWatch.Store(&cancel)
	for response := range j.etcd.client.Watch(ctx, j.etcd.keys.live(), clientv3.WithPrefix(), clientv3.WithRev(j.follower.revision.Load()+1)) {
		if err := response.Err(); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if err := j.trust(); err != nil {
			return err
		}
		if err := j.applyEvents(response.Events); err != nil {
			return err
		}
	}
	return cmp.Or(context.Cause(ctx), errWatchBroken)
}

// applyEvents applies each entry when it meets head's event of the same revision, which numbers it.
func (j *Journal) applyEvents(events []*clientv3.Event) error {
	k := j.etcd.keys
	head, backup, census, journal, roster, questions := k.head(), k.backup(), []byte(k.census()), []byte(k.journal()), []byte(k.roster()), []byte(k.questions())
	var entry *mvccpb.KeyValue
	for _, event := range events {
		switch kv := event.Kv; {
		case bytes.HasPrefix(kv.Key, roster):
			signal(j.rosterStale)
		case event.Type != mvccpb.PUT:
		case bytes.HasPrefix(kv.Key, questions):
			signal(j.asked)
		case bytes.HasPrefix(kv.Key, census):
			signal(j.counted[CensusTopic(kv.Key[len(census):])])
		case string(kv.Key) == backup:
			j.inBucket.Raise(parsePlace(kv.Value))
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
			j.etcd.saw(kv.ModRevision)
			if err := j.apply(entry.Value); err != nil {
				return err
			}
			j.follower.revision.Store(kv.ModRevision)
		}
	}
	return nil
}

// catchUp reads the entries after a place, or the checkpoint too if that is nil.
func (j *Journal) catchUp(after *uint64) error {
	applied := j.Count()
	l, err := j.etcd.load(j.ctx, after)
	if err == nil {
		err = j.checkTop(l.top, applied)
	}
	if err != nil {
		return err
	}
	signal(j.rosterStale)
	signal(j.asked)
	return j.adopt(l, applied)
}

// checkTop checks what etcd answered against what had been applied before it was asked.
func (j *Journal) checkTop(t top, applied uint64) error {
	if t.cluster != j.cluster {
		return fmt.Errorf("%w: this agent served %s, and etcd now holds %s: restart it", ErrOtherCluster, j.cluster.stamp(), t.cluster.stamp())
	}
	if t.count < applied {
		return behind(t.count, applied)
	}
	return j.trust()
}

// adopt applies what was loaded. A restored state is first brought up to the entries applied, unseen,
// so that no reader sees the journal go back.
func (j *Journal) adopt(l loaded, applied uint64) error {
	if s := l.restored; s != nil {
		t, size := newTail(s), journalSize{checkpointCount: l.manifest.Count, checkpointBytes: l.manifest.Bytes}
		last := lastEntries{}
		for ; s.Count < applied; l.entries = l.entries[1:] {
			header, err := replay(s, l.entries[0])
			if err != nil {
				return err
			}
			last.note(header, s.Count)
			t.add(l.entries[0], s)
			size.add(len(l.entries[0]))
		}
		j.mu.Lock()
		j.state, j.tail, j.size, j.lastEntries = s, t, size, last
		j.queue.stateReplaced(s)
		j.advance()
		j.mu.Unlock()
		j.subscribers.wakeAll()
	}
	for _, raw := range l.entries {
		if err := j.apply(raw); err != nil {
			return err
		}
	}
	j.follower.revision.Store(l.revision)
	return nil
}

// apply is called by one goroutine at a time.
func (j *Journal) apply(raw []byte) error {
	entry, err := state.DecodeEntry(raw)
	if err != nil {
		return fmt.Errorf("journal entry %d: %w", j.state.Count+1, err)
	}
	// The results of a state that is in doubt must reach nobody. A state that is still being opened is fresh.
	if v := entry.View; entry.Format >= format.V2 && j.ctx != nil && j.tail.contradicts(v.Place, v.Digest) && j.follower.mayDispute() {
		return dispute{place: v.Place, with: fmt.Sprintf("the agent of session %x", entry.Writer)}
	}
	asked := time.Now()
	j.mu.Lock()
	got := time.Now()
	results, err := j.state.Apply(entry)
	if err == nil {
		j.lastEntries.note(entry.Header, j.state.Count)
		j.tail.add(raw, j.state)
		j.inBucket.Raise(entry.View.InBucket)
		j.size.add(len(raw))
		j.size.written += luggageBytes(entry)
		j.subscribers.wake(j.state.Grown()) // first, so that a fetch that follows an acknowledgement knows
		j.queue.applied(entry.Header, results)
		j.advance()
	}
	if j.ctx != nil { // or else it is being opened, and nobody waits
		j.longestHold.note(max(got.Sub(asked), time.Since(got)))
	}
	j.mu.Unlock()
	return err
}

// advance is called with mu held, after the state has moved on.
func (j *Journal) advance() {
	j.places.observe(j.state, time.Now())
	j.advanced.announce()
}
