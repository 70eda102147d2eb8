package metadata

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// What follows tries etcd out, and changes none of a cluster's keys.

// MemberStatus is what one of etcd's members says of itself.
type MemberStatus struct {
	Endpoint string
	// Err is set if it says nothing, and Denied if that is for want of rights.
	Err    error
	Denied bool

	Version    string
	StaleReads bool
	// Quota is zero if it does not tell.
	Used, Quota int64
	Alarms      []string
}

// Members asks each endpoint.
func (e *Etcd) Members(ctx context.Context) (members []MemberStatus) {
	for _, endpoint := range e.endpoints() {
		status, err := e.status(ctx, endpoint)
		m := MemberStatus{Endpoint: endpoint, Err: err, Denied: errors.Is(err, rpctypes.ErrPermissionDenied)}
		if err == nil {
			m.Version, m.StaleReads = status.Version, servesStaleReads(status.Version)
			m.Used, m.Quota, m.Alarms = status.DbSizeInUse, max(status.DbSizeQuota, 0), status.Errors
		}
		members = append(members, m)
	}
	return members
}

// MayCompact asks to compact up to a revision that will never come, which etcd judges only after the user's rights.
func (e *Etcd) MayCompact(ctx context.Context) bool {
	return errors.Is(e.compact(ctx, math.MaxInt64), rpctypes.ErrFutureRev)
}

// TimeWrites does as an append does, on a key that goes with its lease. It returns how long each write took to show in a watch.
func (e *Etcd) TimeWrites(ctx context.Context, writes int) (took []time.Duration, err error) {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), bulkTimeout)
	defer cancel()
	lease, err := e.client.Grant(ctx, int64(bulkTimeout.Seconds()))
	if err != nil {
		return nil, fmt.Errorf("taking a lease: %w", err)
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		_, _ = e.client.Revoke(ctx, lease.ID) // or else it runs out by itself
	}()
	key := e.keys.probe() + "-" + rand.Text()
	events := e.client.Watch(ctx, key, clientv3.WithRev(lease.GetRevision()+1))
	for range writes {
		began := time.Now()
		if _, err := e.client.Put(ctx, key, "", clientv3.WithLease(lease.ID)); err != nil {
			return nil, fmt.Errorf("writing under %s: %w", e.keys, err)
		}
		if seen := <-events; len(seen.Events) == 0 {
			return nil, fmt.Errorf("watching under %s: %w", e.keys, errors.Join(seen.Err(), ctx.Err()))
		}
		took = append(took, time.Since(began))
	}
	return took, nil
}

// Erase deletes every key under the prefix. It is for a scratch cluster.
func (e *Etcd) Erase(ctx context.Context) error {
	_, err := e.do(ctx, bulkTimeout, clientv3.OpDelete(string(e.keys), clientv3.WithPrefix()))
	return err
}
