package serve

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/cmd/millrace/internal/soak"
	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/metadata"
)

// checkReport is what --json prints.
type checkReport struct {
	Checks inspect.Findings `json:"checks"`
	Soak   *soak.Report     `json:"soak,omitempty"`
}

func checkCommand() *cobra.Command {
	o := &options{config: agent.DefaultConfig()}
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Say whether an agent with these flags would work",
		Long: "Try the bucket, etcd, the clock, the certificates and the advertised address. It takes an agent's flags, changes\n" +
			"no cluster's data, and can run beside the agents. Only a failure exits 1.",
		Example: "  millrace check --etcd http://127.0.0.1:2379 --store 's3://records/prod?region=eu-west-1'\n" +
			"  millrace check --etcd http://127.0.0.1:2379 --store gs://records/prod --soak 10m",
		Args: cobra.NoArgs,
	}
	load := soak.Load{BytesPerSecond: 1 << 20}
	cmd.Flags().DurationVar(&load.Length, "soak", 0, "then run a scratch cluster for this long, stop and recover it, and check every record")
	cmd.Flags().Var((*byteSize)(&load.BytesPerSecond), "soak-rate", "bytes a second that the scratch cluster is sent")
	asJSON := cmd.Flags().Bool("json", false, "print the result as JSON")
	o.addEtcdFlags(cmd.Flags())
	o.addFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if len(o.config.Etcd.URLs) == 0 || o.config.Store == "" {
			return cli.Usagef("give --etcd and --store, as an agent would have them")
		}
		if err := load.Check(); err != nil {
			return &cli.UsageError{Err: err}
		}
		if err := o.complete(cmd.ErrOrStderr()); err != nil {
			return err
		}
		removePEMs, err := o.writePEMs()
		defer removePEMs()
		if err != nil {
			return err
		}
		report := o.check(cmd.Context(), load, func(step string) { cmd.PrintErrln(cli.Printable(step)) })
		if *asJSON {
			err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
		} else {
			err = printFindings(cmd.OutOrStdout(), report.Checks)
		}
		if n := report.Checks.Failures(); n > 0 {
			return fmt.Errorf("%d of the checks failed", n)
		}
		return err
	}
	return cmd
}

func (o *options) check(ctx context.Context, load soak.Load, progress func(string)) (report checkReport) {
	f, c := &report.Checks, o.config
	if err := c.Check(); err != nil {
		f.Add("flags", inspect.Failure, "%v", err)
	}
	var ahead atomic.Pointer[time.Duration]
	c.StoreOptions.DateObserver = func(date time.Time, took time.Duration) { ahead.Store(new(time.Since(date) - took/2)) }
	nameplate, bucketErr := openBucket(ctx, c)
	if bucketErr != nil {
		f.Judge("bucket", bucketErr, "")
	} else {
		f.CheckBucket(ctx, nameplate)
	}
	client, err := connectEtcd(ctx, c.Etcd)
	if err != nil {
		f.Judge("etcd", err, "")
	} else {
		defer client.Close()
		etcd := metadata.NewEtcd(client, c.Etcd.Prefix)
		if f.CheckEtcd(ctx, etcd, c.Etcd.QuotaBytes, c.Etcd.Shared); bucketErr == nil {
			f.CheckPair(ctx, etcd, nameplate)
		}
	}
	if skew := ahead.Load(); skew != nil {
		f.CheckClock(*skew)
	} else if bucketErr == nil {
		f.Add("clock", inspect.OK, "not compared, as this store has none")
	}
	checkCertificates(f, c)
	checkAddresses(ctx, f, c)
	switch {
	case load.Length == 0:
	case f.Failures() > 0:
		f.Add("soak", inspect.Warning, "not run: mend the failures first")
	default:
		report.Soak = soak.Run(ctx, soak.Site{Config: o.config, Bucket: nameplate.Bucket, Etcd: client}, load, f, progress)
	}
	return report
}

func printFindings(w io.Writer, findings inspect.Findings) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "CHECK\tRESULT\tDETAIL")
	for _, f := range findings {
		grade := string(f.Grade)
		if f.Grade != inspect.OK {
			grade = strings.ToUpper(grade)
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", f.Check, grade, cli.Printable(strings.ReplaceAll(f.Detail, "\n", "; ")))
	}
	return table.Flush()
}
