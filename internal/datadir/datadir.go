// Package datadir knows the layout of the directory that `millrace dev` runs on.
package datadir

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"

	"github.com/millrace/millrace/internal/embeddedetcd"
)

// Lock keeps a second process out of an existing data directory, until unlock is called.
func Lock(dir string) (unlock func(), err error) {
	lock, err := fileutil.TryLockFile(filepath.Join(dir, "lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("another millrace is using %s: stop it, or choose another directory with --data", dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the data directory (%w): check --data", err)
	}
	return func() { _ = lock.Close() }, nil
}

// BucketURL returns the store URL of the directory's own bucket.
func BucketURL(dir string) (string, error) {
	path, err := filepath.Abs(filepath.Join(dir, "bucket"))
	return (&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String(), err
}

// StartEtcd starts the directory's own etcd. The caller holds the lock.
func StartEtcd(ctx context.Context, dir string) (*embeddedetcd.Server, error) {
	return embeddedetcd.Start(ctx, filepath.Join(dir, "etcd"), embeddedetcd.Options{})
}
