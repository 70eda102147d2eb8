package storage

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/cmd/millrace/internal/serve"
	"github.com/millrace/millrace/internal/backup"
)

func recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Rebuild a cluster in an empty etcd from its bucket",
		Long: "Rebuild a cluster in an empty etcd from its bucket alone. Stop all of its agents first.\n" +
			"Every acknowledged record and commit of a transaction comes back, but for the last seconds of quick topics.\n" +
			"It deletes nothing, and can be run again if it is cut short.",
		Example: "  millrace recover --etcd http://new-etcd:2379 --store 's3://records/prod?region=eu-west-1'",
		Args:    cobra.NoArgs,
	}
	backends := serve.NewBackends(cmd.Flags())
	asJSON := cmd.Flags().Bool("json", false, "print the report as JSON")
	quiet := cmd.Flags().Duration("quiet-period", backup.DefaultQuietPeriod, "how long the bucket must be still, as a sign that all agents have stopped")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *quiet <= 0 {
			return cli.Usagef("--quiet-period is %s: give a time such as 10s", *quiet)
		}
		nameplate, err := backends.Bucket(cmd.Context())
		if err != nil {
			return err
		}
		store, release, err := backends.Etcd(cmd.Context())
		if err != nil {
			return err
		}
		defer release()
		report, err := backup.Recover(cmd.Context(), store, nameplate, backup.RecoverOptions{
			QuietPeriod: *quiet, NoAgents: backends.HoldsWholeCluster(), Progress: func(step string) { say(cmd.ErrOrStderr(), "%s", step) },
		})
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), report)
		} else {
			printReport(cmd.OutOrStdout(), report)
		}
		if n := len(report.Damaged); n > 0 {
			return fmt.Errorf("the cluster is recovered and can be started, but records may be missing: %d intake objects are damaged", n)
		}
		return err
	}
	return cmd
}

func printReport(w io.Writer, r backup.Report) {
	say(w, "Recovered cluster %s as incarnation %d: %d topics, %d partitions.", r.ClusterID, r.Incarnation, r.Topics, r.Partitions)
	if r.JournalEntries == 0 {
		say(w, "The bucket had no backup yet, so only records and their topics came back.")
	} else {
		say(w, "The bucket held %d journal entries, up to %s.", r.JournalEntries, time.UnixMilli(r.JournalMs).UTC().Format(time.RFC3339))
		say(w, "Offset commits, and changes to topics, users and ACLs, fall back to that time.")
	}
	say(w, "Replayed %d records from %d later intake objects, and dropped %d duplicate batches.", r.ReplayedRecords, r.ReplayedObjects, r.DuplicateBatches)
	if r.ReplayedRecords > 0 {
		say(w, "Those records may include some that were never acknowledged.")
	}
	if len(r.ShortTopics) > 0 {
		say(w, "These quick topics may lack the records of their last seconds, and go on after a gap: %s", strings.Join(r.ShortTopics, ", "))
	}
	r.Gaps = slices.DeleteFunc(r.Gaps, func(g backup.Gap) bool { return g.MovedRecords == 0 && slices.Contains(r.ShortTopics, g.Topic) })
	if len(r.Gaps) > 0 {
		say(w, "In these partitions their offsets could not be proved, so they follow a gap, and consumers may read them twice:")
	}
	for _, g := range r.Gaps {
		say(w, "  %s/%d has no offsets %d to %d, and then %d records", g.Topic, g.Partition, g.FirstOffset, g.NextOffset-1, g.MovedRecords)
	}
	if r.RaisedFormat {
		say(w, "A gap needs format %d, so the cluster now has that, and older builds cannot join it.", r.Format)
	}
	if len(r.NewTopics) > 0 {
		say(w, "Topics that only those objects knew: %s", strings.Join(r.NewTopics, ", "))
	}
	for _, name := range r.Superseded {
		say(w, "A topic that was deleted and made again has its old records under the name %s. Delete it if they are not needed.", name)
	}
	if len(r.Aborted) > 0 {
		say(w, "These transactions are aborted, with their group offsets:")
	}
	for _, a := range r.Aborted {
		say(w, "  %s/%d offsets %d to %d, producer %d, transactional id %q", a.Topic, a.Partition, a.FirstOffset, a.MarkerOffset, a.ProducerID, a.TransactionalID)
	}
	for _, left := range r.LeftOut {
		say(w, "Left out %s: %s.", left.Object, left.Reason)
	}
	for _, damage := range r.Damaged {
		say(w, "DAMAGED %s", damage)
	}
	say(w, "Start the agents on this etcd, and restart transactional producers.")
}
