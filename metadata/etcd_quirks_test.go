package metadata

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

// staleKV answers every other read as of an old revision, once one is set, as a member with the bug does.
type staleKV struct {
	clientv3.KV
	revision, reads *atomic.Int64
}

func (kv staleKV) Do(ctx context.Context, op clientv3.Op) (clientv3.OpResponse, error) {
	old := kv.revision.Load()
	if old == 0 || !op.IsGet() || kv.reads.Add(1)%2 == 0 {
		return kv.KV.Do(ctx, op)
	}
	clientv3.WithRev(old)(&op)
	response, err := kv.KV.Do(ctx, op)
	if err == nil {
		response.Get().Header.Revision = old
	}
	return response, err
}

func TestAStaleReadDoesNotStopAnAgent(t *testing.T) {
	c := newCluster(t)
	var revision, reads atomic.Int64
	j := c.join(1, func(client *clientv3.Client) { client.KV = staleKV{client.KV, &revision, &reads} })
	old := j.follower.revision.Load()
	c.do(j, &state.NewProducer{})
	revision.Store(old)
	for range 4 {
		rig.Must(t, j.Barrier(rig.Patiently(t)))
	}
	rig.Must(t, j.Err())
}

func TestOldVersionsAreKnown(t *testing.T) {
	for version, want := range map[string]bool{"3.4.16": true, "3.4.42": false, "3.5.27": true, "3.6.5": true, "3.6.9": false, "3.7.0": false, "": false} {
		rig.Same(t, want, servesStaleReads(version))
	}
}

func TestOneDoubtMakesOneReload(t *testing.T) {
	c := newCluster(t)
	var cut atomic.Bool
	j := c.join(1, func(client *clientv3.Client) { client.KV = cutKV{client.KV, &cut} })
	c.until("the watch", func() bool { return j.follower.dropWatch.Load() != nil })
	before := j.Stats().Reloads
	cut.Store(true)
	j.follower.doubt(errWatchBroken)
	c.until("the reload to begin", func() bool { return j.Stats().Reloads > before })
	j.follower.doubt(errWatchBroken) // the monitor's second verdict on the same watch
	cut.Store(false)
	c.drawIDs(3, j)
	rig.Same(t, before+1, j.Stats().Reloads)
}

// smallKV refuses what an etcd with a low --max-request-bytes and --max-txn-ops does.
type smallKV struct{ clientv3.KV }

func (kv smallKV) Do(ctx context.Context, op clientv3.Op) (clientv3.OpResponse, error) {
	_, then, _ := op.Txn()
	size := len(op.ValueBytes())
	for _, inner := range then {
		size += len(inner.ValueBytes())
	}
	switch {
	case size > 100<<10:
		return clientv3.OpResponse{}, rpctypes.ErrRequestTooLarge
	case len(then) > 50:
		return clientv3.OpResponse{}, rpctypes.ErrTooManyOps
	}
	return kv.KV.Do(ctx, op)
}

func TestWhatEtcdRefusesAsTooLargeIsSplitOrFails(t *testing.T) {
	c := newCluster(t)
	j := c.join(1, func(client *clientv3.Client) { client.KV = smallKV{client.KV} })
	outcomes := j.AppendAll(rig.Patiently(t), bulk(60<<10), bulk(60<<10), bulk(200<<10), &state.NewProducer{})
	for i, outcome := range outcomes {
		if (i >= 2) != errors.Is(outcome.Err, ErrCommandTooLarge) || i < 2 && outcome.Err != nil {
			t.Errorf("command %d: %v", i, outcome.Err)
		}
	}
	c.drawIDs(1, j)
	for i := range 4 { // enough that does not compress to fill several pages
		salt := make([]byte, 64<<10)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(salt)
		c.do(j, &state.AlterUser{Name: fmt.Sprint(i), Set: map[int8]state.Credential{1: {Salt: salt}}})
	}
	rig.Must(t, j.checkpoint(rig.Patiently(t)))
	c.agree(j, c.join(2))
}

// secretiveEtcd tells only root its size, as some versions do.
type secretiveEtcd struct{ clientv3.Maintenance }

func (secretiveEtcd) Status(context.Context, string) (*clientv3.StatusResponse, error) {
	return nil, rpctypes.ErrPermissionDenied
}

func TestAGuardThatCannotReadEtcdsSizeSaysSo(t *testing.T) {
	c := newCluster(t)
	j := c.join(1, func(client *clientv3.Client) { client.Maintenance = secretiveEtcd{client.Maintenance} })
	c.until("the guard to be off", func() bool { return len(j.GuardsOff()) > 0 })
	rig.Same(t, []string{j.sizeGuard.whenOff}, j.GuardsOff())
	c.drawIDs(1, j)
}

// slowEtcd lets some requests for its status time out.
type slowEtcd struct {
	clientv3.Maintenance
	failures *atomic.Int64
}

func (e slowEtcd) Status(ctx context.Context, endpoint string) (*clientv3.StatusResponse, error) {
	if e.failures.Add(-1) >= 0 {
		return nil, context.DeadlineExceeded
	}
	return e.Maintenance.Status(ctx, endpoint)
}

func TestARestoredEtcdDoesNotPassByBeingSlow(t *testing.T) {
	var failures atomic.Int64
	c := newCluster(t)
	etcd := c.join(1, func(client *clientv3.Client) { client.Maintenance = slowEtcd{client.Maintenance, &failures} }).Etcd()
	failures.Store(3)
	rig.Must(t, etcd.RecordIdentity(t.Context()))
	recorded, _, err := etcd.recordedIdentity(t.Context())
	rig.Must(t, err)
	if recorded.Lead < 0 {
		t.Errorf("a lead of %d was recorded, which any copy has", recorded.Lead)
	}
	recorded.Lead += 1000 // as if Raft's index had started again
	_, err = etcd.client.Put(t.Context(), etcd.keys.identity(), toJSON(recorded))
	rig.Must(t, err)
	failures.Store(3)
	if err := etcd.CheckIdentity(t.Context()); !errors.Is(err, ErrRestored) {
		t.Errorf("the check says %v", err)
	}
}
