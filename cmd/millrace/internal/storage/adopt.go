package storage

import (
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/serve"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/metadata"
)

func adoptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt",
		Short: "Take a moved etcd or bucket for the cluster's own",
		Long: "Take an etcd that was restored from a snapshot, or a bucket that was copied, for the cluster's own.\n" +
			"Stop all agents before the snapshot or the copy. It refuses unless each store has all that the other has.",
		Example: "  millrace adopt --etcd http://new-etcd:2379 --store 's3://records/prod?region=eu-west-1'",
		Args:    cobra.NoArgs,
	}
	backends := serve.NewBackends(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		nameplate, err := requireBucket(ctx, backends)
		if err == nil {
			err = withEtcd(ctx, backends, nameplate, func(etcd *metadata.Etcd) error { return backup.Adopt(ctx, etcd, nameplate) })
		}
		if err == nil {
			say(cmd.OutOrStdout(), "This etcd and this bucket are now the cluster's. Start the agents on them, and retire what was left behind.")
		}
		return err
	}
	return cmd
}
