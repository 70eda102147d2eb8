package metadata

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func (e *Etcd) compact(ctx context.Context, revision int64, options ...clientv3.CompactOption) error {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	if _, err := e.client.Compact(ctx, revision, options...); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("compacting etcd's history: %w", err)
	}
	return nil
}

// makeRoom trims, compacts and defragments a full etcd, and reports whether it then took the alarm down.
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
	if _, err := e.status(ctx, endpoint); err != nil {
		return err
	}
	_, err := e.client.Defragment(ctx, endpoint)
	return err
}
