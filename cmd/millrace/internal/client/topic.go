package client

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/sdk"
)

func topicCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{Use: "topic", Short: "Create, inspect, change and delete topics"}
	cmd.AddCommand(topicCreate(t), topicList(t))
	for _, existing := range []*cobra.Command{topicDescribe(t), topicAlter(t), topicTrim(t), topicDelete(t)} {
		existing.Args, existing.ValidArgsFunction = named("topic", 1), t.complete(cobra.ShellCompDirectiveNoFileComp, topicNames)
		cmd.AddCommand(existing)
	}
	return cmd
}

func checkPartitions(cmd *cobra.Command, partitions int32) error {
	if cmd.Flags().Changed("partitions") && partitions < 1 {
		return cli.Usagef("--partitions must be at least 1")
	}
	return nil
}

func topicCreate(t *target) *cobra.Command {
	var partitions int32
	config := pairsFlag{}
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create a topic", Args: named("topic", 1),
		Example: "  millrace topic create orders --partitions 16 --config retention.ms=86400000",
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkPartitions(cmd, partitions) },
		RunE: t.run(func(c call) error {
			if err := c.admin.CreateTopic(c.ctx, c.args[0], partitions, config); err != nil {
				return err
			}
			return c.say("Created topic %s.", c.args[0])
		}),
	}
	cmd.Flags().Int32Var(&partitions, "partitions", 0, "`N` partitions (default: the broker's)")
	cmd.Flags().Var(config, "config", "a topic setting; repeat for more")
	return cmd
}

func topicList(t *target) *cobra.Command {
	var internal bool
	cmd := withJSON(&cobra.Command{
		Use: "list", Short: "List the topics", Args: cobra.NoArgs,
		Example: "  millrace topic list --json",
		RunE: t.run(func(c call) error {
			topics, err := c.admin.Topics(c.ctx)
			if err != nil {
				return err
			}
			topics = slices.DeleteFunc(topics, func(topic sdk.Topic) bool { return topic.Internal && !internal })
			rows := table{{"NAME", "PARTITIONS"}}
			for _, topic := range topics {
				rows.add(topic.Name, topic.Partitions)
			}
			return c.show(topics, rows)
		}),
	})
	cmd.Flags().BoolVar(&internal, "internal", false, "include the broker's own topics")
	return cmd
}

func topicDescribe(t *target) *cobra.Command {
	var defaults bool
	cmd := withJSON(&cobra.Command{
		Use: "describe NAME", Short: "Show a topic's partitions, offsets and settings",
		Example: "  millrace topic describe orders --defaults",
		RunE: t.run(func(c call) error {
			partitions, err := c.admin.Partitions(c.ctx, c.args[0])
			if err != nil {
				return err
			}
			config, err := c.admin.TopicConfig(c.ctx, c.args[0])
			if err != nil {
				return err
			}
			config = slices.DeleteFunc(config, func(entry sdk.ConfigEntry) bool { return entry.Default && !defaults })
			offsets, settings := table{{"PARTITION", "LEADER", "START", "END"}}, table{{"SETTING", "VALUE", "SOURCE"}}
			for _, p := range partitions {
				offsets.add(p.Partition, p.Leader, p.Start, p.End)
			}
			for _, entry := range config {
				settings.add(entry.Name, entry.Value, map[bool]string{true: "default", false: "topic"}[entry.Default])
			}
			tables := []table{offsets}
			if len(config) > 0 {
				tables = append(tables, settings)
			}
			return c.show(map[string]any{"name": c.args[0], "partitions": partitions, "config": config}, tables...)
		}),
	})
	cmd.Flags().BoolVar(&defaults, "defaults", false, "include the settings that are at their defaults")
	return cmd
}

func topicAlter(t *target) *cobra.Command {
	var partitions int32
	var unset []string
	config := pairsFlag{}
	cmd := &cobra.Command{
		Use: "alter NAME", Short: "Change a topic's settings, or add partitions",
		Example: "  millrace topic alter orders --config cleanup.policy=compact --unset retention.ms\n  millrace topic alter orders --partitions 32",
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkPartitions(cmd, partitions) },
		RunE: t.run(func(c call) error {
			// Settings first: they can be taken back if the rest fails, and partitions cannot.
			if len(config)+len(unset) > 0 {
				if err := c.admin.AlterTopicConfig(c.ctx, c.args[0], config, unset...); err != nil {
					return err
				}
				if err := c.say("Changed the settings of topic %s.", c.args[0]); err != nil {
					return err
				}
			}
			if partitions == 0 {
				return nil
			}
			if err := c.admin.GrowTopic(c.ctx, c.args[0], partitions); err != nil {
				return err
			}
			return c.say("Topic %s now has %s.", c.args[0], count(partitions, "partition"))
		}),
	}
	cmd.Flags().Int32Var(&partitions, "partitions", 0, "grow to `N` partitions; keys then go to other partitions than before")
	cmd.Flags().Var(config, "config", "a setting to change; repeat for more")
	cmd.Flags().StringSliceVar(&unset, "unset", nil, "a setting, by `NAME`, to return to its default")
	cmd.MarkFlagsOneRequired("partitions", "config", "unset")
	return cmd
}

func topicTrim(t *target) *cobra.Command {
	var before positionFlag
	var partitions []int32
	cmd := withYes(&cobra.Command{
		Use: "trim NAME", Short: "Delete a topic's oldest records",
		Example: "  millrace topic trim orders --before 72h\n  millrace topic trim orders --before 1000 --partition 3",
		RunE: t.run(func(c call) error {
			starts, err := c.admin.Offsets(c.ctx, c.args[0], sdk.Earliest(), partitions...)
			if err != nil {
				return err
			}
			cuts, err := c.admin.Offsets(c.ctx, c.args[0], before.at, partitions...)
			if err != nil {
				return err
			}
			var doomed int64
			for tp, cut := range cuts {
				doomed += max(cut-starts[tp], 0)
			}
			if err := c.confirm("Delete the oldest %s of topic %s?", count(doomed, "offset"), c.args[0]); err != nil {
				return err
			}
			if err := c.admin.Trim(c.ctx, cuts); err != nil {
				return err
			}
			return c.say("Trimmed %s from topic %s.", count(doomed, "offset"), c.args[0])
		}),
	})
	before.required(cmd, "before", "delete the records before this")
	addPartitionFilter(cmd, &partitions)
	return cmd
}

func topicDelete(t *target) *cobra.Command {
	return withYes(&cobra.Command{
		Use: "delete NAME", Short: "Delete a topic and all its records",
		Example: "  millrace topic delete orders",
		RunE: t.run(func(c call) error {
			if err := c.confirm("Delete topic %s and all its records?", c.args[0]); err != nil {
				return err
			}
			if err := c.admin.DeleteTopic(c.ctx, c.args[0]); err != nil {
				return err
			}
			return c.say("Deleted topic %s.", c.args[0])
		}),
	})
}
