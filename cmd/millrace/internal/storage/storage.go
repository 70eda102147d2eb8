// Package storage holds the commands that work on a cluster's bucket and etcd directly: recover, verify and segment.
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
	"github.com/millrace/millrace/metadata/state"
)

// Commands returns recover, verify and segment.
func Commands() []*cobra.Command {
	segment := &cobra.Command{Use: "segment", Short: "Look into stored objects, or export a partition for Kafka"}
	segment.AddCommand(dumpCommand(), exportCommand())
	return []*cobra.Command{recoverCommand(), verifyCommand(), segment}
}

// withCluster calls read with a cluster's bucket, and its state: etcd's if the flags name one, or else the backup's.
func withCluster(ctx context.Context, backends *serve.Backends, read func(backup.Nameplate, inspect.Snapshot) error) error {
	nameplate, err := backends.Bucket(ctx)
	if err != nil {
		return err
	}
	if _, err := nameplate.Require(ctx); err != nil {
		return err
	}
	if !backends.HasEtcd() {
		return read(nameplate, func(ctx context.Context) (*state.State, error) { return backup.Load(ctx, nameplate.Bucket) })
	}
	store, release, err := backends.Etcd(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := store.Pair(ctx, nameplate); err != nil { // which founds nothing, since the bucket has a nameplate
		return err
	}
	return read(nameplate, store.Snapshot)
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
