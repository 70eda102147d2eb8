package metadata

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

var (
	// ErrEtcdEmpty means that etcd holds no cluster under the prefix.
	ErrEtcdEmpty = errors.New("etcd holds no cluster")
	// ErrOtherCluster means that etcd and the bucket, or etcd and a running agent, do not belong together.
	ErrOtherCluster = errors.New("not the same cluster")
	// ErrEtcdBehind means that etcd has lost entries, as after a restore from an old snapshot.
	ErrEtcdBehind = errors.New("etcd has gone back in time")
)

// Nameplate names a cluster. The bucket holds a copy, which ties it to one etcd.
type Nameplate struct {
	// Format is the one at which the cluster was founded or last recovered. The state has the present one.
	Format      format.Version `json:"format"`
	ClusterID   string         `json:"cluster_id"`
	Incarnation uint32         `json:"incarnation"`
}

// stamp is head's value, by which every read of it shows whose journal it counts.
func (m Nameplate) stamp() string { return fmt.Sprintf("%s/%d", m.ClusterID, m.Incarnation) }

// cluster is the value of the cluster key.
type cluster struct {
	Nameplate
	// Base is the entry count when head's version was zero.
	Base uint64 `json:"base"`
}

// Bucket is the bucket, as far as the nameplate goes.
type Bucket interface {
	fmt.Stringer
	// ReadNameplate returns nil if there is none.
	ReadNameplate(ctx context.Context) (*Nameplate, error)
	// CreateNameplate does nothing if there is one.
	CreateNameplate(ctx context.Context, m Nameplate) error
	// HoldsData reports whether there are objects of a cluster, the nameplate aside.
	HoldsData(ctx context.Context) (bool, error)
}

// Pair checks that etcd and the bucket hold the same cluster, and founds one if both are empty.
// etcd is written first and read last, so agents that start together agree.
func (e *Etcd) Pair(ctx context.Context, bucket Bucket) error {
	nameplate, err := bucket.ReadNameplate(ctx)
	if err == nil && nameplate == nil {
		nameplate, err = e.found(ctx, bucket)
	}
	if err != nil {
		return err
	}
	top, err := e.readTop(ctx)
	if errors.Is(err, ErrEtcdEmpty) {
		return fmt.Errorf("%w, but bucket %s holds cluster %s: check --etcd, or, if etcd's data is lost, rebuild it with `millrace recover`",
			ErrEtcdEmpty, bucket, nameplate.ClusterID)
	}
	if err != nil {
		return err
	}
	return top.cluster.Matches(*nameplate, bucket)
}

// Matches checks etcd's nameplate against the bucket's.
func (m Nameplate) Matches(inBucket Nameplate, bucket fmt.Stringer) error {
	switch {
	case inBucket.Format > format.Newest:
		return fmt.Errorf("bucket %s is %w", bucket, inBucket.Format.CheckReadable())
	case m.ClusterID != inBucket.ClusterID:
		return fmt.Errorf("%w: etcd holds %s, but bucket %s holds %s: check --etcd and --store", ErrOtherCluster, m.ClusterID, bucket, inBucket.ClusterID)
	case m.Incarnation != inBucket.Incarnation:
		return fmt.Errorf("%w: etcd holds incarnation %d, but bucket %s holds %d: use the etcd that `millrace recover` last filled, or run it again on an empty one",
			ErrOtherCluster, m.Incarnation, bucket, inBucket.Incarnation)
	}
	return nil
}

// found returns the nameplate of a bucket that had none a moment ago, and makes one if that is safe.
func (e *Etcd) found(ctx context.Context, bucket Bucket) (*Nameplate, error) {
	hasData, err := bucket.HoldsData(ctx)
	if err != nil {
		return nil, err
	}
	if !hasData {
		fresh := cluster{Nameplate: Nameplate{Format: format.Newest, ClusterID: newClusterID(), Incarnation: 1}}
		key := e.keys.cluster()
		own, err := e.putIdentity(ctx)
		if err == nil {
			_, err = e.when(ctx, bulkTimeout, []clientv3.Cmp{absent(key)}, clientv3.OpPut(key, toJSON(fresh)), own)
		}
		if err != nil {
			return nil, fmt.Errorf("founding the cluster in etcd: %w", err)
		}
		top, err := e.readTop(ctx)
		if err != nil {
			return nil, err
		}
		if top.count == 0 {
			if err := bucket.CreateNameplate(ctx, top.cluster.Nameplate); err != nil {
				return nil, err
			}
		}
	}
	nameplate, err := bucket.ReadNameplate(ctx)
	switch {
	case err != nil || nameplate != nil:
		return nameplate, err
	case hasData:
		return nil, fmt.Errorf("%w: bucket %s holds Millrace objects but no cluster.json: restore it, or give --store an unused prefix", ErrOtherCluster, bucket)
	}
	return nil, fmt.Errorf("%w: etcd holds a cluster, but bucket %s is empty: check --store, or give a new cluster its own --etcd-prefix", ErrOtherCluster, bucket)
}

// newClusterID has the form of Kafka's, which never starts with a dash.
func newClusterID() string {
	var id [16]byte
	_, _ = rand.Read(id[:])
	id[0] &= 0x7f
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// Install puts a recovered state into an etcd that holds no cluster. The cluster key goes in last,
// together with the manifest, so an interrupted install leaves etcd as good as empty.
func (e *Etcd) Install(ctx context.Context, clusterID string, recovered *state.State) error {
	m, err := e.writePages(ctx, recovered.Summary(), recovered.Checkpoint())
	if err != nil {
		return err
	}
	own, err := e.putIdentity(ctx)
	if err != nil {
		return err
	}
	c := cluster{Nameplate: Nameplate{Format: recovered.Format, ClusterID: clusterID, Incarnation: recovered.Incarnation}, Base: recovered.Count}
	response, err := e.when(ctx, bulkTimeout, []clientv3.Cmp{absent(e.keys.cluster()), absent(e.keys.head())},
		clientv3.OpPut(e.keys.manifest(), toJSON(m)), clientv3.OpPut(e.keys.cluster(), toJSON(c)), own)
	if err != nil {
		return fmt.Errorf("installing the cluster in etcd: %w", err)
	}
	if !response.Succeeded {
		return fmt.Errorf("etcd holds a cluster under %s already: recover into an empty etcd, or under another --etcd-prefix", e.keys)
	}
	return nil
}

// Nameplate returns the nameplate that etcd holds, or ErrEtcdEmpty.
func (e *Etcd) Nameplate(ctx context.Context) (Nameplate, error) {
	top, err := e.readTop(ctx)
	return top.cluster.Nameplate, err
}

// toJSON is for this package's plain structs, which always marshal.
func toJSON(v any) string {
	encoded, _ := json.Marshal(v)
	return string(encoded)
}
