// Package client holds the commands that talk to a running cluster. They are
// built on the SDK, so they work against any Kafka broker.
package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/sdk"
)

const (
	// connectWait bounds the first contact, so that a wrong address is reported within seconds.
	connectWait = 8 * time.Second
	// completionWait bounds a shell completion, during which the user's prompt is frozen.
	completionWait = 2 * time.Second
)

// Commands returns the client commands, for the root command to add.
func Commands() []*cobra.Command {
	var commands []*cobra.Command
	for _, build := range []func(*target) *cobra.Command{
		topicCommand, produceCommand, consumeCommand, groupCommand, schemaCommand, tableCommand, statusCommand, costCommand, clusterCommand, upgradeCommand, userCommand, aclCommand, quotaCommand, benchCommand,
		migrateCommand,
	} {
		t := &target{}
		cmd := build(t)
		flags := cmd.PersistentFlags()
		flags.StringVar(&t.brokers, "brokers", "", "`ADDR`s to connect to, separated by commas (default: the file's, or 127.0.0.1:9092)")
		flags.StringVar(&t.configFile, "client-config", "", "a .properties `FILE` of client settings, such as security.protocol")
		commands = append(commands, cmd)
	}
	return append(commands, versionCommand())
}

// target is the cluster that a command's flags point at.
type target struct{ brokers, configFile, registryURL string }

// options layers a command's defaults, then the file, then the flags.
func (t *target) options(defaults ...sdk.Option) []sdk.Option {
	options := append([]sdk.Option{sdk.ClientID("millrace-cli")}, defaults...)
	if t.configFile != "" {
		options = append(options, sdk.PropertiesFile(t.configFile))
	} else {
		options = append(options, sdk.PropertiesText(os.Getenv(cli.EnvName("client-config-text"))))
	}
	if t.brokers != "" {
		options = append(options, sdk.Brokers(t.brokers))
	}
	// A file shared with an application must not make a command join its group, or fence its producer or its static member.
	return append(options, sdk.Group(""), sdk.InstanceID(""), sdk.AutoCommit(false), sdk.TransactionalID(""))
}

// call is one run of a command that has reached its cluster.
type call struct {
	console
	ctx   context.Context
	args  []string
	admin *sdk.Admin
	// client is admin's, for what only Millrace answers.
	client *kgo.Client
}

// run makes a cobra RunE that connects first. Check usage before it, in Args or PreRunE.
func (t *target) run(work func(call) error) func(*cobra.Command, []string) error {
	return t.runUnconnected(func(c call) error {
		if err := ping(c.ctx, c.admin); err != nil {
			return err
		}
		return work(c)
	})
}

func (t *target) runUnconnected(work func(call) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		c := call{console: newConsole(cmd), ctx: cmd.Context(), args: args}
		if c.admin, err = sdk.NewAdmin(t.options(sdk.Hooks(report.ClientKeeper{Client: &c.client}))...); err == nil {
			defer c.admin.Close()
			err = work(c)
		}
		if errors.Is(err, sdk.ErrConfig) {
			return &cli.UsageError{Err: err}
		}
		return err
	}
}

func ping(ctx context.Context, admin *sdk.Admin) error {
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	switch err := admin.Ping(ctx); {
	case err == nil:
		return nil
	case errors.Is(err, sdk.ErrNotAuthorized):
		return fmt.Errorf("%w; check the login and certificates in --client-config", errors.Unwrap(err))
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no broker answered within %v: check --brokers, and security.protocol in --client-config", connectWait)
	default:
		return fmt.Errorf("cannot %w; check --brokers and --client-config, or start a broker with `millrace dev`", err)
	}
}

// named checks the number of arguments, and says which is missing.
func named(what string, most int) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) == 0 || args[0] == "" {
			return fmt.Errorf("name the %s", what)
		}
		if len(args) > most {
			return fmt.Errorf("unexpected argument %q", args[most])
		}
		return nil
	}
}

// complete offers the names that list finds for the first argument, and later for the rest.
func (t *target) complete(later cobra.ShellCompDirective, list func(context.Context, *sdk.Admin) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 || cli.BindEnv(cmd.Flags()) != nil {
			return nil, later
		}
		admin, err := sdk.NewAdmin(t.options(sdk.Retries(0))...)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer admin.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), completionWait)
		defer cancel()
		return slices.DeleteFunc(list(ctx, admin), func(name string) bool {
			return !strings.HasPrefix(name, prefix) || strings.Trim(name, plainName) != "" // others' names must not reach a shell
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

const plainName = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

func topicNames(ctx context.Context, admin *sdk.Admin) (names []string) {
	topics, _ := admin.Topics(ctx) // completion has no way to report an error
	for _, topic := range topics {
		names = append(names, topic.Name)
	}
	return names
}

func groupNames(ctx context.Context, admin *sdk.Admin) (names []string) {
	groups, _ := admin.Groups(ctx)
	for _, group := range groups {
		names = append(names, group.Name)
	}
	return names
}
