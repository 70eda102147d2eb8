package metadata

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Etcd is one cluster's keys in etcd.
type Etcd struct {
	client *clientv3.Client
	keys   keys
}

// NewEtcd returns the keys under prefix, or under DefaultPrefix if that is empty.
func NewEtcd(client *clientv3.Client, prefix string) *Etcd {
	return &Etcd{client: client, keys: keysUnder(prefix)}
}

// do runs one operation. A member that has lost its leader refuses it at once.
func (e *Etcd) do(ctx context.Context, timeout time.Duration, op clientv3.Op) (clientv3.OpResponse, error) {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), timeout)
	defer cancel()
	return e.client.Do(ctx, op)
}

func (e *Etcd) get(ctx context.Context, timeout time.Duration, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	response, err := e.do(ctx, timeout, clientv3.OpGet(key, options...))
	return response.Get(), err
}

// when runs ops as one transaction, if all conditions hold.
func (e *Etcd) when(ctx context.Context, timeout time.Duration, conditions []clientv3.Cmp, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	response, err := e.do(ctx, timeout, clientv3.OpTxn(conditions, ops, nil))
	return response.Txn(), err
}

func absent(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), "=", 0) }
func exists(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), ">", 0) }

func holds(key, value string) clientv3.Cmp { return clientv3.Compare(clientv3.Value(key), "=", value) }

func unchanged(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "=", revision)
}
