package storage

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/cmd/millrace/internal/serve"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/inspect"
)

func exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export TOPIC PARTITION DIR",
		Short: "Write a partition as a Kafka log directory",
		Long: "Write a partition, up to its last stable offset, into a new directory as Kafka's segment and index files.\n" +
			"Without --etcd it needs only the bucket, and lacks what came after the last backup.",
		Example: "  millrace segment export orders 0 ./orders-0 --store 's3://records/prod?region=eu-west-1'",
		Args:    cobra.ExactArgs(3),
	}
	backends := serve.NewBackends(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		partition, err := strconv.ParseUint(args[1], 10, 31)
		if err != nil {
			return cli.Usagef("partition %q is not a number: write TOPIC PARTITION DIR, such as orders 0 ./orders-0", args[1])
		}
		return withCluster(cmd.Context(), backends, func(nameplate backup.Nameplate, snapshot inspect.Snapshot) error {
			e, err := inspect.Export(cmd.Context(), snapshot, nameplate.Bucket, args[0], int32(partition), args[2])
			if err == nil {
				say(cmd.OutOrStdout(), "Wrote %d records, from offset %d up to %d, in %d segments to %s.", e.Records, e.Start, e.End, e.Segments, args[2])
			}
			return err
		})
	}
	return cmd
}
