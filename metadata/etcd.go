package metadata

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/millrace/millrace/internal/wait"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Etcd is one cluster's keys in etcd.
type Etcd struct {
	client *clientv3.Client
	keys   keys
	links  *links
	// newest is the highest revision that etcd has shown.
	newest atomic.Int64
}

// NewEtcd returns the keys under prefix, or under DefaultPrefix if that is empty.
func NewEtcd(client *clientv3.Client, prefix string) *Etcd {
	counted, _ := client.Ctx().Value(linksKey{}).(*links) // a client in etcd's own process has none
	return &Etcd{client: client, keys: keysUnder(prefix), links: cmp.Or(counted, new(links))}
}

// do runs one operation. A member that has lost its leader refuses it at once.
func (e *Etcd) do(ctx context.Context, timeout time.Duration, op clientv3.Op) (clientv3.OpResponse, error) {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), timeout)
	defer cancel()
	response, err := e.client.Do(ctx, op)
	if txn := response.Txn(); txn != nil {
		e.saw(txn.Header.Revision)
	}
	return response, err
}

func (e *Etcd) saw(revision int64) { raise(&e.newest, revision) }

func raise(highest *atomic.Int64, to int64) {
	for old := highest.Load(); old < to && !highest.CompareAndSwap(old, to); old = highest.Load() {
	}
}

// asksBeforeBelief is how often etcd must give an answer that is older than it can be. Some versions
// serve a stale linearizable read now and then; requests go to the members in turn.
func (e *Etcd) asksBeforeBelief() int { return 2*len(e.endpoints()) + 1 }

// get asks again if the answer is older than one before it. If they all are, etcd has truly gone back.
func (e *Etcd) get(ctx context.Context, timeout time.Duration, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	known := e.newest.Load()
	for asked := 1; ; asked++ {
		response, err := e.do(ctx, timeout, clientv3.OpGet(key, options...))
		if err != nil {
			return nil, err
		}
		switch revision := response.Get().Header.Revision; {
		case revision >= known:
			e.saw(revision)
		case asked < e.asksBeforeBelief() && wait.For(ctx, retryPause):
			continue
		case ctx.Err() != nil:
			return nil, ctx.Err()
		default:
			e.newest.Store(revision)
		}
		return response.Get(), nil
	}
}

// endpoints lists the members to ask about their own files. An in-process client has none, and ignores the name.
func (e *Etcd) endpoints() []string {
	if endpoints := e.client.Endpoints(); len(endpoints) > 0 {
		return endpoints
	}
	return []string{""}
}

// tooLarge reports whether etcd refused a request for its size, as one with a low --max-request-bytes does.
func tooLarge(err error) bool {
	s, _ := status.FromError(err)
	return errors.Is(err, rpctypes.ErrRequestTooLarge) || s.Code() == codes.ResourceExhausted && strings.Contains(s.Message(), "larger than max")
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
