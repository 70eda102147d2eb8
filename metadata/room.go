package metadata

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// The reserve is keys that hold nothing. A full etcd takes deletions, so giving them up makes room for the
// changes that free more, even where nothing else can be compacted away.
const (
	// It takes a reserveShare of the quota, and is given up past tightAtQuotaPercent. That leaves etcd past
	// FullAtQuotaPercent, so only what frees space gets the room.
	reserveShare, tightAtQuotaPercent = 16, 97
	maxReserveBytes                   = 8 << 20
	reservePageBytes                  = 64 << 10
	// reserveWithinBytes is how close to its quota etcd must be for one to be kept.
	reserveWithinBytes = 1 << 30
)

func (e *Etcd) fillReserve(ctx context.Context, bytes int64) error {
	held, err := e.get(ctx, requestTimeout, e.keys.reserve(), clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return err
	}
	for page := held.Count; page < bytes/reservePageBytes && err == nil; page++ {
		key := fmt.Sprint(e.keys.reserve(), page)
		_, err = e.when(ctx, requestTimeout, []clientv3.Cmp{absent(key)}, clientv3.OpPut(key, string(make([]byte, reservePageBytes))))
	}
	return err
}

func (e *Etcd) compact(ctx context.Context, revision int64, options ...clientv3.CompactOption) error {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	if _, err := e.client.Compact(ctx, revision, options...); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("compacting etcd's history: %w", err)
	}
	return nil
}

// makeRoom trims, compacts and defragments a full etcd, and reports whether it then took the alarm down.
// It gives up the reserve only if that has left etcd tight.
func (e *Etcd) makeRoom(ctx context.Context, shared bool, tight func() bool) (bool, error) {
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
	if err := e.shrink(ctx); err != nil {
		return false, err
	}
	if tight() {
		given, err := e.do(ctx, bulkTimeout, clientv3.OpDelete(e.keys.reserve(), clientv3.WithPrefix()))
		if err == nil && given.Del().Deleted > 0 {
			err = e.shrink(ctx)
		}
		if err != nil {
			return false, err
		}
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

// shrink gives back the room of all that has been deleted or overwritten.
func (e *Etcd) shrink(ctx context.Context) error {
	t, err := e.readTop(ctx)
	if err != nil {
		return err
	}
	if err := e.compact(ctx, t.revision, clientv3.WithCompactPhysical()); err != nil {
		return err
	}
	// A member that is down must not keep the others full. If it is still full later, it raises the alarm again.
	var failures []error
	for _, endpoint := range e.endpoints() {
		if err := e.defragment(ctx, endpoint); err != nil {
			failures = append(failures, fmt.Errorf("defragmenting %s: %w", endpoint, err))
		}
	}
	if len(failures) == len(e.endpoints()) {
		return errors.Join(failures...)
	}
	return nil
}

func (e *Etcd) defragment(ctx context.Context, endpoint string) error {
	if _, err := e.status(ctx, endpoint); err != nil {
		return err
	}
	_, err := e.client.Defragment(ctx, endpoint)
	return err
}
