// Package serve holds the commands that run a broker.
package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/buildinfo"
)

// Commands returns `dev`, `agent`, `check` and `health`.
func Commands() []*cobra.Command {
	return []*cobra.Command{devCommand(), agentCommand(), checkCommand(), healthCommand()}
}

func devCommand() *cobra.Command {
	o := &options{config: agent.DevConfig("millrace-data")}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a broker that needs nothing else",
		Long:  "Run one agent with its own etcd, and a directory as its bucket. Both are synced to disk.",
		Example: "  millrace dev\n" +
			"  millrace dev --data /var/tmp/millrace --listen 127.0.0.1:19092\n" +
			"  millrace dev --store 'minio://127.0.0.1:9000/records?tls=false'",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.config.DataDir == "" {
				return cli.Usagef("--data is empty: name a directory")
			}
			return o.run(cmd, func(a *agent.Agent) { greet(cmd.OutOrStdout(), a, o.config) })
		},
	}
	cmd.Flags().StringVar(&o.config.DataDir, "data", o.config.DataDir, "`directory` for etcd and the bucket")
	o.addFlags(cmd.Flags())
	return cmd
}

func agentCommand() *cobra.Command {
	o := &options{config: agent.DefaultConfig()}
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run one agent of a cluster",
		Long:  "Run one agent. All agents with the same etcd and bucket form a cluster; start and stop them at will.",
		Example: "  millrace agent --etcd http://127.0.0.1:2379 --store 'minio://127.0.0.1:9000/records?tls=false'\n" +
			"  millrace agent --etcd https://etcd-a:2379,https://etcd-b:2379 --store 's3://records/prod?region=eu-west-1' \\\n" +
			"      --zone eu-west-1a --listen 0.0.0.0:9092 --advertise agent-1.example.com:9092",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(o.config.Etcd.URLs) == 0 || o.config.Store == "" {
				return cli.Usagef("an agent needs --etcd and --store; `millrace dev` needs neither")
			}
			return o.run(cmd, func(a *agent.Agent) {
				o.config.Logger.Info("serving", "kafka", a.Addrs(), "http", a.HTTPAddr(), "zone", o.config.Zone, "version", buildinfo.Version())
			})
		},
	}
	o.addEtcdFlags(cmd.Flags())
	o.addFlags(cmd.Flags())
	return cmd
}

func (o *options) run(cmd *cobra.Command, announce func(*agent.Agent)) error {
	if err := o.complete(cmd.ErrOrStderr()); err != nil {
		return err
	}
	removePEMs, err := o.writePEMs()
	defer removePEMs()
	if err != nil {
		return err
	}
	if err := o.findZone(cmd.Context()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	go limitMemory(ctx, o.config.BufferMemory+o.config.CacheSize)

	a, err := agent.Start(ctx, o.config)
	if errors.Is(err, context.Canceled) {
		return nil
	}
	if err != nil {
		return err
	}
	announce(a)
	select {
	case <-ctx.Done():
		o.config.Logger.Info("stopping")
	case <-a.Done():
	}
	return a.Close()
}

func greet(out io.Writer, a *agent.Agent, c agent.Config) {
	_, _ = fmt.Fprintf(out, "Millrace is ready.\n\n")
	for _, address := range a.Addrs() {
		_, _ = fmt.Fprintf(out, "  Kafka    %s\n", address)
	}
	if scheme := "http"; a.HTTPAddr() != "" {
		if c.HTTPS() {
			scheme = "https"
		}
		_, _ = fmt.Fprintf(out, "  Console  %[1]s://%[2]s\n  Schemas  %[1]s://%[2]s\n", scheme, a.HTTPAddr())
	}
	_, _ = fmt.Fprintf(out, "  Data     %s\n\nPoint any Kafka client at it:\n\n", cli.Printable(c.DataDir))
	_, _ = fmt.Fprintf(out, "  echo hello | kcat -P -b %[1]s -t greetings\n  kcat -C -b %[1]s -t greetings -e\n\nCtrl-C stops it.\n", a.Addr())
}

func newLogger(out io.Writer, format string, level slog.Level) (*slog.Logger, error) {
	switch options := (&slog.HandlerOptions{Level: level}); format {
	case "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	}
	return nil, cli.Usagef("--log-format is %q: use text or json", format)
}
