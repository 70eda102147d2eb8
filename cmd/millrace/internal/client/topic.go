package client

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/sdk"
)

func topicCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{Use: "topic", Short: "Create, inspect, change, delete and restore topics"}
	cmd.AddCommand(topicCreate(t), topicList(t), topicRestore(t))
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

type sizedTopic struct {
	sdk.Topic
	*report.Size
}

func topicList(t *target) *cobra.Command {
	var internal, deleted bool
	var by string
	cmd := withJSON(&cobra.Command{
		Use: "list", Short: "List the topics, with their sizes", Args: cobra.NoArgs,
		Example: "  millrace topic list --sort stored\n  millrace topic list --deleted",
		RunE: t.run(func(c call) error {
			if deleted {
				return listDeleted(c)
			}
			var sizes []report.TopicSize
			topics, err := c.admin.Topics(c.ctx)
			if err = cmp.Or(err, c.ask(report.OfSizes, "", &sizes)); err != nil {
				return err
			}
			sizeOf, listed := map[string]*report.Size{}, []sizedTopic{}
			for _, size := range sizes {
				sizeOf[size.Name] = &size.Size
			}
			for _, topic := range topics {
				if internal || !topic.Internal {
					listed = append(listed, sizedTopic{topic, sizeOf[topic.Name]})
				}
			}
			if order, none := report.SizeOrders[by], new(report.Size); order != nil {
				slices.SortStableFunc(listed, func(a, b sizedTopic) int { return order(*cmp.Or(a.Size, none), *cmp.Or(b.Size, none)) })
			}
			rows := table{append([]any{"NAME", "PARTITIONS"}, sizeHeading...)}
			for _, topic := range listed {
				rows.add(append([]any{topic.Name, topic.Partitions}, sizeCells(topic.Size)...)...)
			}
			return c.show(listed, rows)
		}),
	})
	cmd.Flags().BoolVar(&internal, "internal", false, "include the broker's own topics")
	cmd.Flags().BoolVar(&deleted, "deleted", false, "list those that can be restored instead, newest first")
	addSort(cmd, &by, "the order; sizes go largest first", report.SizeOrders)
	cmd.MarkFlagsMutuallyExclusive("deleted", "sort")
	return cmd
}

type sizedPartition struct {
	sdk.PartitionInfo
	*report.Size
}

// sizedPartitions also returns the whole topic's size, if the broker tells.
func sizedPartitions(c call, by string) (partitions []sizedPartition, whole *report.Size, err error) {
	var sizes []report.TopicSize
	all, err := c.admin.Partitions(c.ctx, c.args[0])
	if err != nil {
		return nil, nil, err
	}
	err = c.ask(report.OfSizes, c.args[0], &sizes)
	for i, p := range all {
		if partitions = append(partitions, sizedPartition{PartitionInfo: p}); len(sizes) == 1 && len(sizes[0].Partitions) >= len(all) {
			partitions[i].Size, whole = &sizes[0].Partitions[i], &sizes[0].Size
		}
	}
	if order := report.SizeOrders[by]; order != nil && whole != nil {
		slices.SortStableFunc(partitions, func(a, b sizedPartition) int { return order(*a.Size, *b.Size) })
	}
	return partitions, whole, err
}

func topicDescribe(t *target) *cobra.Command {
	var defaults bool
	var by string
	cmd := withJSON(&cobra.Command{
		Use: "describe NAME", Short: "Show a topic's partitions, offsets, sizes and settings",
		Example: "  millrace topic describe orders --defaults",
		RunE: t.run(func(c call) error {
			partitions, whole, err := sizedPartitions(c, by)
			if err != nil {
				return err
			}
			config, err := c.admin.TopicConfig(c.ctx, c.args[0])
			if err != nil {
				return err
			}
			config = slices.DeleteFunc(config, func(entry sdk.ConfigEntry) bool { return entry.Default && !defaults })
			offsets, settings := table{append([]any{"PARTITION", "LEADER", "START", "END"}, sizeHeading...)}, table{{"SETTING", "VALUE", "SOURCE"}}
			for _, p := range partitions {
				offsets.add(append([]any{p.Partition, p.Leader, p.Start, p.End}, sizeCells(p.Size)...)...)
			}
			if whole != nil && len(partitions) > 1 {
				offsets.add(append([]any{"all", "", "", ""}, sizeCells(whole)...)...)
			}
			for _, entry := range config {
				settings.add(entry.Name, entry.Value, map[bool]string{true: "default", false: "topic"}[entry.Default])
			}
			tables := []table{offsets}
			if len(config) > 0 {
				tables = append(tables, settings)
			}
			return c.show(map[string]any{"name": c.args[0], "partitions": partitions, "config": config, "size": whole}, tables...)
		}),
	})
	cmd.Flags().BoolVar(&defaults, "defaults", false, "include the settings that are at their defaults")
	addSort(cmd, &by, "the order of partitions; sizes go largest first", report.SizeOrders)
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
			cuts, err := c.admin.Offsets(c.ctx, c.args[0], before.at(), partitions...)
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
			defer c.noteGrace(c.args[0] + " --dropped --as NEW")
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
			defer c.noteGrace(c.args[0])
			return c.say("Deleted topic %s.", c.args[0])
		}),
	})
}
