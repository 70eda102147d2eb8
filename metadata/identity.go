package metadata

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// ErrRestored means that the cluster's keys were not written to this etcd, but copied into it.
var ErrRestored = errors.New("etcd has been restored from a snapshot, or is a copy")

// identity tells an etcd from one that was restored from its snapshot. The zero one fits any etcd that never was.
type identity struct {
	EtcdCluster uint64 `json:"etcd_cluster"`
	// Lead is at most how far Raft's index is ahead of the revision. That never shrinks, since an entry of
	// Raft makes one revision at most, but a restore keeps the revision and starts the index again.
	Lead int64 `json:"lead"`
	// Term starts again too. It is all there is to go by if etcd does not tell this user its index.
	Term uint64 `json:"term"`
}

// firstLead is that of a new etcd, which starts at revision 1.
const firstLead = -1

const statusRetry = 100 * time.Millisecond

// recordedIdentity returns nil if there is none, and the header of a read that is current.
func (e *Etcd) recordedIdentity(ctx context.Context) (*identity, *clientv3.GetResponse, error) {
	response, err := e.get(ctx, bulkTimeout, e.keys.identity())
	if err != nil || len(response.Kvs) == 0 {
		return nil, response, err
	}
	recorded := new(identity)
	if err := json.Unmarshal(response.Kvs[0].Value, recorded); err != nil {
		return nil, nil, fmt.Errorf("%w: key %s: %w", state.ErrDamaged, e.keys.identity(), err)
	}
	return recorded, response, nil
}

// raftIndex returns an index that is not below that of the given revision, and reports false if etcd keeps it from this user.
// Silence is an error: taken for secrecy, it would let a restored etcd pass whenever that is slow.
func (e *Etcd) raftIndex(ctx context.Context, atLeast int64) (index, revision int64, told bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	endpoints := e.endpoints()
	answers := make(chan *clientv3.StatusResponse, len(endpoints))
	for _, endpoint := range endpoints { // all at once, since entries wait for this, and a member may hang
		go func() {
			for ; ctx.Err() == nil; time.Sleep(statusRetry) {
				status, err := e.status(ctx, endpoint)
				if errors.Is(err, rpctypes.ErrPermissionDenied) || err == nil && status.Header.Revision >= atLeast {
					answers <- status
					return
				}
			}
		}()
	}
	select {
	case status := <-answers:
		if status == nil {
			return 0, 0, false, nil
		}
		return int64(status.RaftIndex), status.Header.Revision, true, nil
	case <-ctx.Done():
		return 0, 0, false, fmt.Errorf("%w: no member tells its status: %w", ErrUnavailable, ctx.Err())
	}
}

// CheckIdentity returns ErrRestored if etcd is not the one that RecordIdentity last saw, or, without such a
// record, if it has ever been restored.
func (e *Etcd) CheckIdentity(ctx context.Context) error {
	recorded, read, err := e.recordedIdentity(ctx)
	if err != nil {
		return fmt.Errorf("reading from etcd: %w", err)
	}
	if recorded == nil {
		recorded = &identity{EtcdCluster: read.Header.ClusterId, Lead: firstLead}
	}
	if id := read.Header.ClusterId; id != recorded.EtcdCluster {
		return fmt.Errorf("%w (it has the id %x, and had %x)", ErrRestored, id, recorded.EtcdCluster)
	}
	index, revision, told, err := e.raftIndex(ctx, read.Header.Revision)
	if err != nil {
		return err
	}
	if told && index-revision < recorded.Lead || read.Header.RaftTerm < recorded.Term {
		return fmt.Errorf("%w (its Raft log has started again)", ErrRestored)
	}
	return nil
}

// putIdentity returns the write by which this etcd is taken for the cluster's own.
func (e *Etcd) putIdentity(ctx context.Context) (clientv3.Op, error) {
	// The index is read before the revision, so that the lead is never too high.
	index, _, told, err := e.raftIndex(ctx, 0)
	if err != nil {
		return clientv3.Op{}, err
	}
	_, read, err := e.recordedIdentity(ctx)
	if err != nil {
		return clientv3.Op{}, fmt.Errorf("reading etcd's identity: %w", err)
	}
	now := identity{EtcdCluster: read.Header.ClusterId, Lead: min(firstLead, -read.Header.Revision), Term: read.Header.RaftTerm}
	if told {
		now.Lead = index - read.Header.Revision
	}
	return clientv3.OpPut(e.keys.identity(), toJSON(now)), nil
}

// RecordIdentity takes this etcd for the cluster's own.
func (e *Etcd) RecordIdentity(ctx context.Context) error {
	put, err := e.putIdentity(ctx)
	if err == nil {
		_, err = e.do(ctx, bulkTimeout, put)
	}
	if err != nil {
		return fmt.Errorf("recording etcd's identity: %w", err)
	}
	return nil
}

// VouchForIdentity is RecordIdentity, except that format 1 gets no key which it can do without. From then on, a journal
// checks that etcd stays the same.
func (e *Etcd) VouchForIdentity(ctx context.Context, cluster format.Version) (err error) {
	doubts := e.links.doubts.Add(1)
	if cluster < format.V2 {
		err = e.CheckIdentity(ctx)
	}
	if cluster >= format.V2 || errors.Is(err, ErrRestored) {
		err = e.RecordIdentity(ctx)
	}
	if err == nil {
		raise(&e.links.settled, doubts)
	}
	return err
}
