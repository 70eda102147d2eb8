package metadata

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/metadata/state"
)

const (
	// entriesPerPage bounds one read of the journal.
	entriesPerPage = 2_000
	// loadAttempts is how often a load starts again because a checkpoint or a compaction overtook it.
	loadAttempts = 5
)

var errOvertaken = errors.New("a newer checkpoint replaced the one being read")

// top is the cluster key, head and manifest, at one revision.
type top struct {
	cluster          cluster
	count, backedUp  uint64
	manifest         manifest
	manifestRevision int64
	revision         int64
}

// readTop is one range rather than a transaction: a full etcd 3.4 refuses even one that only reads.
func (e *Etcd) readTop(ctx context.Context) (top, error) {
	response, err := e.get(ctx, requestTimeout, e.keys.top(), clientv3.WithPrefix())
	if err != nil {
		return top{}, fmt.Errorf("reading from etcd: %w", err)
	}
	t := top{revision: response.Header.Revision}
	for _, kv := range response.Kvs {
		switch string(kv.Key) {
		case e.keys.cluster():
			err = json.Unmarshal(kv.Value, &t.cluster)
		case e.keys.head():
			t.count = uint64(kv.Version)
		case e.keys.backup():
			t.backedUp = parsePlace(kv.Value)
		case e.keys.manifest():
			t.manifestRevision, err = kv.ModRevision, json.Unmarshal(kv.Value, &t.manifest)
		}
		if err != nil {
			return top{}, fmt.Errorf("%w: key %s: %w", state.ErrDamaged, kv.Key, err)
		}
	}
	if t.cluster.ClusterID == "" {
		return top{}, ErrEtcdEmpty
	}
	t.count += t.cluster.Base
	return t, nil
}

// loaded is what takes a reader to the journal's head.
type loaded struct {
	top
	// restored is nil if the reader's own state can go on with entries.
	restored *state.State
	entries  [][]byte
}

// load reads what a reader lacks who has applied this many entries, or who has no state if that is nil.
func (e *Etcd) load(ctx context.Context, applied *uint64) (l loaded, err error) {
	for range loadAttempts {
		l, err = e.loadOnce(ctx, applied)
		if !errors.Is(err, errOvertaken) && !errors.Is(err, rpctypes.ErrCompacted) && !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			break
		}
	}
	return l, err
}

func (e *Etcd) loadOnce(ctx context.Context, applied *uint64) (l loaded, err error) {
	if l.top, err = e.readTop(ctx); err != nil {
		return l, err
	}
	from, goesOn := l.manifest.Count, applied != nil && *applied >= l.manifest.Count
	if goesOn {
		from = *applied
	}
	if from > l.count {
		return l, behind(l.count, from)
	}
	if l.entries, err = e.lastEntries(ctx, l.revision, l.count-from); err != nil || goesOn {
		return l, err
	}
	l.restored, err = e.readCheckpoint(ctx, l.top)
	return l, err
}

func behind(has, had uint64) error {
	return fmt.Errorf("%w: it holds %d entries, and had %d: stop all agents, and rebuild it with `millrace recover`", ErrEtcdBehind, has, had)
}

// lastEntries returns the newest n entries at a revision, oldest first. Older ones are in the checkpoint
// and only wait to be trimmed.
func (e *Etcd) lastEntries(ctx context.Context, revision int64, n uint64) ([][]byte, error) {
	var all []*mvccpb.KeyValue
	from, end := e.keys.journal(), clientv3.GetPrefixRangeEnd(e.keys.journal())
	for more := n > 0; more; {
		page, err := e.get(ctx, bulkTimeout, from, clientv3.WithRange(end), clientv3.WithRev(revision), clientv3.WithLimit(entriesPerPage))
		if err != nil {
			return nil, fmt.Errorf("reading the journal from etcd: %w", err)
		}
		all = append(all, page.Kvs...)
		if more = page.More; more {
			from = string(all[len(all)-1].Key) + "\x00"
		}
	}
	if uint64(len(all)) < n {
		return nil, fmt.Errorf("%w: etcd holds %d journal entries where there must be %d: rebuild it with `millrace recover`", state.ErrDamaged, len(all), n)
	}
	slices.SortFunc(all, func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.ModRevision, b.ModRevision) })
	entries := make([][]byte, n)
	for i, kv := range all[len(all)-int(n):] {
		entries[i] = kv.Value
	}
	return entries, nil
}

// Snapshot builds a private copy of the current state from etcd, as a starting agent does.
// It holds up no running agent.
func (e *Etcd) Snapshot(ctx context.Context) (*state.State, error) {
	return e.snapshotAt(ctx, math.MaxUint64)
}

// snapshotAt stops at a place, or at the checkpoint's if that is later.
func (e *Etcd) snapshotAt(ctx context.Context, place uint64) (*state.State, error) {
	l, err := e.load(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, raw := range l.entries {
		if l.restored.Count >= place {
			break
		}
		if _, err := replay(l.restored, raw); err != nil {
			return nil, err
		}
	}
	return l.restored, nil
}

// replay applies an entry to a state that nobody else sees.
func replay(s *state.State, raw []byte) (state.Header, error) {
	entry, err := state.DecodeEntry(raw)
	if err == nil {
		_, err = s.Apply(entry)
	}
	if err != nil {
		return entry.Header, fmt.Errorf("journal entry %d: %w", s.Count+1, err)
	}
	return entry.Header, nil
}
