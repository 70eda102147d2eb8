package agent

import (
	"context"
	"fmt"
	"os"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/tlsfiles"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// freeBytes is changed only by tests.
var freeBytes = datadir.FreeBytes

// lockDataDir keeps a second process out of the data directory.
func (a *Agent) lockDataDir() error {
	dir := a.config.DataDir
	if dir == "" {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("cannot make the data directory (%w): choose another with --data", err)
	}
	a.disk = &datadir.Disk{Free: func() int64 { return freeBytes(dir) - a.restingBytes() }}
	unlock, err := datadir.Lock(dir)
	if err == nil {
		a.onClose(unlock)
	}
	return err
}

// restingBytes is the room that spools will take. They cannot be refused it: the backup waits for them, and deleting for the backup.
func (a *Agent) restingBytes() (bytes int64) {
	if a.journal != nil {
		a.journal.View(func(s *state.State) { _, _, bytes = s.RestingTotals() })
	}
	return bytes
}

func (a *Agent) openBucket(ctx context.Context) (err error) {
	c := &a.config
	store, options := c.Store, c.StoreOptions
	if store == "" {
		if store, err = datadir.BucketURL(c.DataDir); err != nil {
			return err
		}
		options.CreateDirectory = true
	}
	options.Observer = func(op objectstore.Operation, bytes int64, took time.Duration, err error) {
		a.metrics.ObserveBucket(op, bytes, took, err)
		if c.StoreOptions.Observer != nil {
			c.StoreOptions.Observer(op, bytes, took, err)
		}
	}
	options.DateObserver = func(date time.Time, took time.Duration) {
		a.clock.HearStore(date, took)
		if c.StoreOptions.DateObserver != nil {
			c.StoreOptions.DateObserver(date, took)
		}
	}
	bucket, err := objectstore.Open(ctx, store, options)
	if err != nil {
		return err
	}
	if c.Store == "" {
		bucket = a.disk.Guard(bucket)
	}
	if c.WrapBucket != nil {
		bucket = c.WrapBucket(bucket)
	}
	a.nameplate = backup.Nameplate{Bucket: bucket, URL: store}
	return nil
}

func (a *Agent) connectEtcd(ctx context.Context) (*clientv3.Client, error) {
	if dir := a.config.DataDir; dir != "" {
		embedded, err := datadir.StartEtcd(ctx, dir)
		if err != nil {
			return nil, err
		}
		a.onClose(embedded.Close)
		return embedded.Client(), nil
	}
	e := a.config.Etcd
	secure, err := tlsfiles.Files{Cert: e.CertFile, Key: e.KeyFile, CA: e.CAFile}.Client(a.log)
	if err != nil {
		return nil, fmt.Errorf("etcd's TLS files: %w", err)
	}
	client, err := metadata.Connect(ctx, metadata.Endpoints{URLs: e.URLs, TLS: secure, User: e.User, Password: e.Password}, e.Prefix)
	if err != nil {
		return nil, err
	}
	a.onClose(func() { _ = client.Close() })
	return client, nil
}

// openJournal loads the state, once it is sure that etcd and the bucket belong together.
func (a *Agent) openJournal(ctx context.Context) error {
	client, err := a.connectEtcd(ctx)
	if err != nil {
		return err
	}
	c := &a.config
	store := metadata.NewEtcd(client, c.Etcd.Prefix)
	if err := store.Pair(ctx, a.nameplate); err != nil {
		return err
	}
	a.journal, err = metadata.Open(ctx, store, metadata.Config{Clock: &a.clock, Logger: a.log})
	if err != nil {
		return err
	}
	a.onClose(a.journal.Close)
	return nil
}
