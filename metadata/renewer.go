package metadata

import (
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// renewer renews a lease over one stream, since the client logs in anew for each that it opens. The
// client's own KeepAlive would stay on a member that hangs for longer than a session lasts.
type renewer struct {
	client *clientv3.Client
	lease  clientv3.LeaseID
	stream etcdserverpb.Lease_LeaseKeepAliveClient
	drop   context.CancelFunc
}

// renew returns rpctypes.ErrLeaseNotFound for a lease that has run out. The stream lasts as long as ctx.
func (r *renewer) renew(ctx context.Context, timeout time.Duration) (err error) {
	if r.stream == nil {
		ctx, r.drop = context.WithCancel(clientv3.WithRequireLeader(ctx))
	}
	overdue := time.AfterFunc(timeout, r.drop)
	defer func() {
		if !overdue.Stop() || err != nil || r.stream == nil {
			r.drop()
			r.stream = nil // the next may reach another member
		}
	}()
	if r.client.ActiveConnection() == nil { // etcd is in this process
		_, err = r.client.KeepAliveOnce(ctx, r.lease)
		return err
	}
	if r.stream == nil {
		if r.stream, err = etcdserverpb.NewLeaseClient(r.client.ActiveConnection()).LeaseKeepAlive(ctx); err != nil {
			return err
		}
	}
	if err := r.stream.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: int64(r.lease)}); err != nil {
		return err
	}
	response, err := r.stream.Recv()
	if err == nil && response.TTL <= 0 {
		return rpctypes.ErrLeaseNotFound
	}
	return err
}
