package storage

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/millrace/millrace/cmd/millrace/internal/serve"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/inspect"
)

// maxRangesShown bounds the offsets that one problem lists as text; --json has them all.
const maxRangesShown = 10

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that every record is in the bucket, and sound",
		Long: "Read all of a cluster's records, and check that every reference resolves and every checksum holds.\n" +
			"It changes nothing, and can run beside the agents. Without --etcd it checks what the bucket's backup refers to.",
		Example: "  millrace verify --etcd http://127.0.0.1:2379 --store 's3://records/prod?region=eu-west-1'",
		Args:    cobra.NoArgs,
	}
	backends := serve.NewBackends(cmd.Flags())
	asJSON := cmd.Flags().Bool("json", false, "print the result as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withCluster(cmd.Context(), backends, func(nameplate backup.Nameplate, snapshot inspect.Snapshot) error {
			show, hide := progress(cmd.ErrOrStderr())
			result, err := inspect.Verify(cmd.Context(), snapshot, nameplate.Bucket, show)
			if hide(); err != nil {
				return err
			}
			if *asJSON {
				err = printJSON(cmd.OutOrStdout(), result)
			} else {
				printVerification(cmd.OutOrStdout(), result)
			}
			if n := len(result.Problems); n > 0 {
				return fmt.Errorf("found %d problems: see \"A damaged or missing object\" in docs/operations.md", n)
			}
			return err
		})
	}
	return cmd
}

// progress keeps one line up to date on a terminal, and elsewhere adds a line now and then.
func progress(w io.Writer) (show func(inspect.Verification), hide func()) {
	interval, before, after, last := 5*time.Second, "", "\n", time.Time{}
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		interval, before, after = 200*time.Millisecond, "\r\x1b[K", ""
	}
	show = func(v inspect.Verification) {
		if time.Since(last) >= interval {
			last = time.Now()
			_, _ = fmt.Fprintf(w, "%schecked %d of %d objects, %d%% of their bytes%s", before, v.Objects, v.TotalObjects, 100*v.Bytes/max(v.TotalBytes, 1), after)
		}
	}
	return show, func() { _, _ = io.WriteString(w, before) }
}

func printVerification(w io.Writer, v inspect.Verification) {
	for _, p := range v.Problems {
		say(w, "PROBLEM %s", p.Error)
		if n := len(p.Offsets); n > maxRangesShown {
			p.Offsets = append(p.Offsets[:maxRangesShown:maxRangesShown], fmt.Sprintf("and %d more", n-maxRangesShown))
		}
		if len(p.Offsets) > 0 {
			say(w, "  it holds %s", strings.Join(p.Offsets, ", "))
		}
	}
	for _, s := range v.Stuck {
		say(w, "STUCK %s/%d: its %s keeps failing: %s", s.Topic, s.Partition, s.Step, s.Cause)
	}
	say(w, "Checked %d records in %d objects of %.1f MiB: %d problems.", v.Records, v.Objects-v.Replaced, float64(v.Bytes)/(1<<20), len(v.Problems))
	if v.Schemas > 0 {
		say(w, "Checked %d schemas too.", v.Schemas)
	}
	if v.Replaced > 0 {
		say(w, "Compaction replaced %d other objects before their turn; what took their place was not checked.", v.Replaced)
	}
}
