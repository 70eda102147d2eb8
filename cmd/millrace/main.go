// Command millrace runs a Kafka-compatible broker on a bucket and etcd, and is a client for it.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/cmd/millrace/internal/client"
	"github.com/millrace/millrace/cmd/millrace/internal/serve"
	"github.com/millrace/millrace/cmd/millrace/internal/storage"
	_ "github.com/millrace/millrace/objectstore/azure"
	_ "github.com/millrace/millrace/objectstore/gcs"
)

func main() {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restore) // so that a second signal ends the process at once
	os.Exit(cli.Execute(ctx, root()))
}

func root() *cobra.Command {
	root := &cobra.Command{
		Use:   "millrace",
		Short: "A Kafka-compatible broker that keeps its records in a bucket",
		Long: "Millrace is a Kafka-compatible broker with no disks of its own: records live in a\n" +
			"bucket, and their order in etcd. Every flag is also an environment variable: MILLRACE_ and its name.",
	}
	root.AddCommand(serve.Commands()...)
	root.AddCommand(client.Commands()...)
	root.AddCommand(storage.Commands()...)
	return root
}
