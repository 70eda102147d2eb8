// Package storage holds the commands that work on a cluster's bucket and etcd directly: recover, verify, repair and segment.
package storage

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/cmd/millrace/internal/serve"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// Commands returns recover, verify, repair and segment.
func Commands() []*cobra.Command {
	segment := &cobra.Command{Use: "segment", Short: "Look into stored objects, or export a partition for Kafka"}
	segment.AddCommand(dumpCommand(), exportCommand())
	return []*cobra.Command{recoverCommand(), adoptCommand(), verifyCommand(), repairCommand(), segment}
}

// withCluster calls read with a cluster's bucket, and its state: etcd's if the flags name one, or else the backup's.
func withCluster(ctx context.Context, backends *serve.Backends, read func(backup.Nameplate, inspect.Snapshot) error) error {
	nameplate, err := requireBucket(ctx, backends)
	if err != nil {
		return err
	}
	if !backends.HasEtcd() {
		return read(nameplate, func(ctx context.Context) (*state.State, error) { return backup.Load(ctx, nameplate.Bucket) })
	}
	return withEtcd(ctx, backends, nameplate, func(etcd *metadata.Etcd) error {
		all := &backup.WithResting{Bucket: nameplate.Bucket, Etcd: etcd}
		nameplate.Bucket = all
		return read(nameplate, all.Snapshot)
	})
}

// requireBucket opens a bucket that must hold a cluster.
func requireBucket(ctx context.Context, backends *serve.Backends) (backup.Nameplate, error) {
	nameplate, err := backends.Bucket(ctx)
	if err == nil {
		_, err = nameplate.Require(ctx)
	}
	return nameplate, err
}

// withEtcd calls use with the etcd that belongs to a cluster's bucket.
func withEtcd(ctx context.Context, backends *serve.Backends, nameplate backup.Nameplate, use func(*metadata.Etcd) error) error {
	etcd, release, err := backends.Etcd(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := etcd.Pair(ctx, nameplate); err != nil { // which founds nothing, since the bucket has a nameplate
		return err
	}
	return use(etcd)
}

// say prints one line, in which text from the bucket cannot act on a terminal.
func say(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(w, cli.Printable(fmt.Sprintf(format, args...)))
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
