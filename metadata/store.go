package metadata

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Store is one cluster's keys in etcd.
type Store struct {
	client *clientv3.Client
	keys   keys
}

// NewStore returns the store under prefix, or under DefaultPrefix if that is empty.
func NewStore(client *clientv3.Client, prefix string) *Store {
	return &Store{client: client, keys: keysUnder(prefix)}
}

// do runs one operation. A member that has lost its leader refuses it at once.
func (s *Store) do(ctx context.Context, timeout time.Duration, op clientv3.Op) (clientv3.OpResponse, error) {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), timeout)
	defer cancel()
	return s.client.Do(ctx, op)
}

func (s *Store) get(ctx context.Context, timeout time.Duration, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	response, err := s.do(ctx, timeout, clientv3.OpGet(key, options...))
	return response.Get(), err
}

// when runs ops as one transaction, if all conditions hold.
func (s *Store) when(ctx context.Context, timeout time.Duration, conditions []clientv3.Cmp, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	response, err := s.do(ctx, timeout, clientv3.OpTxn(conditions, ops, nil))
	return response.Txn(), err
}

func absent(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), "=", 0) }
func exists(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), ">", 0) }

func holds(key, value string) clientv3.Cmp { return clientv3.Compare(clientv3.Value(key), "=", value) }

func unchanged(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "=", revision)
}
