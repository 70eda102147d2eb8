package serve

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/pflag"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/tlsfiles"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/objectstore"
)

// Backends reaches a cluster's bucket and etcd without an agent, by the flags that an agent takes.
type Backends struct{ options }

// NewBackends adds --data, and the flags of the bucket and of etcd, to f.
func NewBackends(f *pflag.FlagSet) *Backends {
	b := &Backends{options{config: agent.DefaultConfig()}}
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	b.addEtcdFlags(all)
	b.addFlags(all)
	all.VisitAll(func(flag *pflag.Flag) {
		if name := flag.Name; strings.HasPrefix(name, "store") || strings.HasPrefix(name, "etcd") && name != "etcd-shared" && name != "etcd-quota" {
			f.AddFlag(flag)
		}
	})
	f.StringVar(&b.config.DataDir, "data", "", "`directory` of a stopped dev broker, in place of --etcd and --store")
	return b
}

// HasEtcd reports whether the flags name an etcd.
func (b *Backends) HasEtcd() bool { return len(b.config.Etcd.URLs) > 0 || b.config.DataDir != "" }

// HoldsWholeCluster reports whether both stores lie in a data directory, whose lock then keeps every agent out.
func (b *Backends) HoldsWholeCluster() bool { return b.config.DataDir != "" && b.config.Store == "" }

// Bucket opens the bucket.
func (b *Backends) Bucket(ctx context.Context) (backup.Nameplate, error) {
	o := b.options
	if o.config.Store == "" && o.config.DataDir == "" {
		return backup.Nameplate{}, cli.Usagef("no bucket given: pass --store as the agents had it, or --data for `millrace dev`")
	}
	removePEMs, err := o.writePEMs()
	defer removePEMs()
	if err == nil && o.config.Store == "" {
		o.config.Store, err = datadir.BucketURL(o.config.DataDir)
	}
	if err != nil {
		return backup.Nameplate{}, err
	}
	return openBucket(ctx, o.config)
}

func openBucket(ctx context.Context, c agent.Config) (backup.Nameplate, error) {
	bucket, err := objectstore.Open(ctx, c.Store, c.StoreOptions)
	return backup.Nameplate{Bucket: bucket, URL: c.Store}, err
}

// Etcd connects to etcd, or starts the one in the data directory. The caller must call release.
func (b *Backends) Etcd(ctx context.Context) (store *metadata.Etcd, release func(), err error) {
	e := b.config.Etcd
	switch {
	case !b.HasEtcd():
		return nil, nil, cli.Usagef("no etcd given: pass --etcd http://HOST:2379, or --data for `millrace dev`")
	case b.config.DataDir != "" && len(e.URLs) > 0:
		return nil, nil, cli.Usagef("a data directory has its own etcd: pass either --data or --etcd")
	case b.config.DataDir != "":
		return b.embeddedEtcd(ctx)
	}
	o := b.options
	if o.config.Etcd.Password, err = secret(o.etcdPasswordFile, "etcd-password"); err != nil {
		return nil, nil, err
	}
	removePEMs, err := o.writePEMs()
	defer removePEMs() // the client keeps what it has read
	if err != nil {
		return nil, nil, err
	}
	client, err := connectEtcd(ctx, o.config.Etcd)
	if err != nil {
		return nil, nil, err
	}
	return metadata.NewEtcd(client, e.Prefix), func() { _ = client.Close() }, nil
}

func connectEtcd(ctx context.Context, e agent.EtcdConfig) (*clientv3.Client, error) {
	secure, err := tlsfiles.Files{Cert: e.CertFile, Key: e.KeyFile, CA: e.CAFile}.Client(slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, fmt.Errorf("etcd's TLS files: %w", err)
	}
	return metadata.Connect(ctx, metadata.Endpoints{URLs: e.URLs, TLS: secure, User: e.User, Password: e.Password}, e.Prefix)
}

func (b *Backends) embeddedEtcd(ctx context.Context) (*metadata.Etcd, func(), error) {
	unlock, err := datadir.Lock(b.config.DataDir)
	if err != nil {
		return nil, nil, err
	}
	embedded, err := datadir.StartEtcd(ctx, b.config.DataDir)
	if err != nil {
		unlock()
		return nil, nil, err
	}
	return metadata.NewEtcd(embedded.Client(), b.config.Etcd.Prefix), func() { embedded.Close(); unlock() }, nil
}
