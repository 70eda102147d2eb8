package storage

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/serve"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/metadata"
)

func repairCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Give up the offsets that damaged objects have lost",
		Long: "Read all of a cluster's records, and show exactly which offsets cannot be read. With --yes, give up those alone,\n" +
			"for good, so that consumers, sealing and key compaction go on past them. It can run beside the agents.\n" +
			"If the object can be restored from an old version or a copy, do that instead.",
		Example: "  millrace repair --etcd http://127.0.0.1:2379 --store 's3://records/prod?region=eu-west-1'\n" +
			"  millrace repair --etcd http://127.0.0.1:2379 --store 's3://records/prod?region=eu-west-1' --topic orders --yes",
		Args: cobra.NoArgs,
	}
	backends := serve.NewBackends(cmd.Flags())
	yes := cmd.Flags().Bool("yes", false, "give the offsets up; without it nothing is changed")
	topic := cmd.Flags().String("topic", "", "read only the objects that hold records of this `topic`")
	asJSON := cmd.Flags().Bool("json", false, "print the result as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		nameplate, err := requireBucket(ctx, backends)
		if err != nil {
			return err
		}
		return withEtcd(ctx, backends, nameplate, func(etcd *metadata.Etcd) error {
			show, hide := progress(cmd.ErrOrStderr())
			damages, err := inspect.FindDamage(ctx, etcd.Snapshot, nameplate.Bucket, *topic, show)
			if hide(); err != nil {
				return err
			}
			if len(damages) > 0 && *yes {
				err = repair(ctx, etcd, nameplate, damages)
			} else if len(damages) > 0 {
				err = fmt.Errorf("found %d damaged objects, and changed nothing: restore them, or run this again with --yes", len(damages))
			}
			if *asJSON {
				return errors.Join(err, printJSON(cmd.OutOrStdout(), map[string]any{"damaged": append([]*inspect.Damage{}, damages...)}))
			}
			printDamages(cmd.OutOrStdout(), damages)
			return err
		})
	}
	return cmd
}

func repair(ctx context.Context, etcd *metadata.Etcd, nameplate backup.Nameplate, damages []*inspect.Damage) error {
	return backup.Visit(ctx, etcd, nameplate, func(journal backup.Visitor) error {
		roster, err := etcd.Roster(ctx)
		if err != nil {
			return err
		}
		return inspect.Repair(ctx, journal, nameplate.Bucket, len(roster.Members) > 0, damages)
	})
}

func printDamages(w io.Writer, damages []*inspect.Damage) {
	for _, d := range damages {
		state, verb := "DAMAGED", "cannot read"
		if d.Repaired {
			state, verb = "REPAIRED", "gave up"
		}
		say(w, "%s %s", state, d.Object)
		say(w, "  %s", d.Error)
		for _, l := range d.Lost {
			say(w, "  %s %s/%d offsets %d-%d", verb, l.Topic, l.Partition, l.First, l.Last)
		}
		if len(d.Lost) == 0 {
			say(w, "  no record is lost")
		}
	}
	if len(damages) == 0 {
		say(w, "Every record can be read.")
	}
}
