package client

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/sdk"
)

func clusterCommand(t *target) *cobra.Command {
	config := &cobra.Command{Use: "config", Short: "Show and change the cluster's settings, and its defaults for topics"}
	config.AddCommand(
		withJSON(&cobra.Command{
			Use: "show [NAME...]", Short: "Show the cluster's settings, and where each value comes from", Args: cobra.ArbitraryArgs,
			Example: "  millrace cluster config show\n  millrace cluster config show offsets.retention.minutes --json",
			RunE:    t.run(showClusterConfig),
		}),
		clusterConfigSet(t),
		withYes(&cobra.Command{
			Use: "unset NAME...", Short: "Return settings to the agents' flags, or to their defaults", Args: named("setting", math.MaxInt),
			Example: "  millrace cluster config unset log.retention.ms",
			RunE:    t.run(func(c call) error { return alterCluster(c, "Unset", nil, c.args) }),
		}))
	cmd := &cobra.Command{Use: "cluster", Short: "Work with the cluster as a whole"}
	cmd.AddCommand(config)
	return cmd
}

func showClusterConfig(c call) error {
	settings, err := c.admin.ClusterConfig(c.ctx)
	if err != nil {
		return err
	}
	for _, name := range c.args {
		if !slices.ContainsFunc(settings, func(s sdk.ClusterSetting) bool { return s.Name == name }) {
			return fmt.Errorf("the cluster has no setting %q: `millrace cluster config show` lists them", name)
		}
	}
	settings = slices.DeleteFunc(settings, func(s sdk.ClusterSetting) bool { return len(c.args) > 0 && !slices.Contains(c.args, s.Name) })
	rows := table{{"SETTING", "VALUE", "SOURCE"}}
	for _, s := range settings {
		rows.add(s.Name, s.Value, s.Source)
	}
	return c.show(settings, rows)
}

func clusterConfigSet(t *target) *cobra.Command {
	pairs := pairsFlag{}
	return withYes(&cobra.Command{
		Use: "set NAME=VALUE...", Short: "Change settings for the whole cluster",
		Example: "  millrace cluster config set offsets.retention.minutes=43200 log.retention.ms=86400000",
		Args: cobra.MatchAll(named("setting", math.MaxInt), func(_ *cobra.Command, args []string) error {
			for _, arg := range args {
				if err := pairs.Set(arg); err != nil {
					return fmt.Errorf("%q: %w", arg, err)
				}
			}
			return nil
		}),
		RunE: t.run(func(c call) error { return alterCluster(c, "Set", pairs, nil) }),
	})
}

func alterCluster(c call, verb string, set map[string]string, unset []string) error {
	what := strings.Join(c.args, ", ")
	if err := c.confirm("%s %s for the whole cluster? What is past a shorter retention is deleted.", verb, what); err != nil {
		return err
	}
	if err := c.admin.AlterClusterConfig(c.ctx, set, unset...); err != nil {
		return err
	}
	return c.say("%s %s.", verb, what)
}
