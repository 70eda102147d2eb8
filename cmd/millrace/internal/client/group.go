package client

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/sdk"
)

func groupCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{Use: "group", Short: "Inspect, configure, reset and delete consumer groups and share groups"}
	cmd.AddCommand(groupList(t))
	for _, existing := range []*cobra.Command{groupDescribe(t), groupConfig(t), groupReset(t), groupDelete(t)} {
		existing.Args, existing.ValidArgsFunction = named("group", 1), t.complete(cobra.ShellCompDirectiveNoFileComp, groupNames)
		cmd.AddCommand(existing)
	}
	return cmd
}

func groupList(t *target) *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "list", Short: "List the groups", Args: cobra.NoArgs,
		Example: "  millrace group list",
		RunE: t.run(func(c call) error {
			groups, err := c.admin.Groups(c.ctx)
			if err != nil {
				return err
			}
			rows := table{{"NAME", "STATE", "TYPE"}}
			for _, group := range groups {
				rows.add(group.Name, group.State, group.Type)
			}
			return c.show(groups, rows)
		}),
	})
}

func groupDescribe(t *target) *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "describe NAME", Short: "Show a group's members and lag",
		Example: "  millrace group describe billing",
		RunE: t.run(func(c call) error {
			group, err := c.admin.DescribeGroup(c.ctx, c.args[0])
			if err != nil {
				return err
			}
			offsets := table{{"TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"}}
			for _, o := range group.Offsets {
				offsets.add(o.Topic, o.Partition, offsetCell(o.Committed), o.End, o.Lag, o.Member)
			}
			tables := []table{{{"Group:", group.Name}, {"State:", group.State}, {"Type:", group.Type}, {"Members:", len(group.Members)}, {"Lag:", group.Lag}}, offsets}
			if len(group.Members) > 0 {
				members := table{{"MEMBER", "CLIENT", "HOST", "PARTITIONS"}}
				for _, m := range group.Members {
					members.add(m.ID, m.ClientID, m.Host, len(m.Partitions))
				}
				tables = append(tables, members)
			}
			return c.show(group, tables...)
		}),
	})
}

func groupConfig(t *target) *cobra.Command {
	var unset []string
	set := pairsFlag{}
	cmd := withJSON(&cobra.Command{
		Use: "config NAME", Short: "Show a group's settings, after changing any; the group need not exist yet",
		Example: "  millrace group config workers\n  millrace group config workers --set share.auto.offset.reset=earliest",
		RunE: t.run(func(c call) error {
			if len(set)+len(unset) > 0 {
				if err := c.admin.AlterGroupConfig(c.ctx, c.args[0], set, unset...); err != nil {
					return err
				}
			}
			settings, err := c.admin.GroupConfig(c.ctx, c.args[0])
			if err != nil {
				return err
			}
			rows := table{{"SETTING", "VALUE", "SOURCE"}}
			for _, entry := range settings {
				rows.add(entry.Name, entry.Value, map[bool]string{true: "default", false: "group"}[entry.Default])
			}
			return c.show(settings, rows)
		}),
	})
	cmd.Flags().Var(set, "set", "change a setting, as `NAME=VALUE`; repeat for more")
	cmd.Flags().StringSliceVar(&unset, "unset", nil, "return the setting `NAME` to its default; repeat for more")
	return cmd
}

func groupReset(t *target) *cobra.Command {
	var to positionFlag
	var topics []string
	var partitions []int32
	var dryRun bool
	cmd := withYes(withJSON(&cobra.Command{
		Use: "reset NAME", Short: "Move a stopped group's offsets, after showing the plan",
		Example: "  millrace group reset billing --to 2h --dry-run\n  millrace group reset billing --to earliest --topic orders",
		RunE: t.run(func(c call) error {
			plan, err := c.admin.PlanReset(c.ctx, c.args[0], to.at, topics...)
			if err != nil {
				return err
			}
			for _, number := range partitions {
				if !slices.ContainsFunc(plan, func(change sdk.OffsetChange) bool { return change.Partition == number }) {
					return fmt.Errorf("none of the topics has a partition %d", number)
				}
			}
			plan = slices.DeleteFunc(plan, func(change sdk.OffsetChange) bool {
				return len(partitions) > 0 && !slices.Contains(partitions, change.Partition)
			})
			rows := table{{"TOPIC", "PARTITION", "FROM", "TO"}}
			for _, change := range plan {
				rows.add(change.Topic, change.Partition, offsetCell(change.From), change.To)
			}
			if err := c.show(plan, rows); err != nil || dryRun {
				return err
			}
			if err := c.confirm("Apply this to group %s?", c.args[0]); err != nil {
				return err
			}
			if err := c.admin.ApplyReset(c.ctx, c.args[0], plan); err != nil {
				return err
			}
			c.note("Reset group %s.", c.args[0])
			return nil
		}),
	}))
	to.required(cmd, "to", "where to move them")
	cmd.Flags().StringSliceVar(&topics, "topic", nil, "only the topic `NAME`; repeat for more (default: all that the group has offsets for)")
	addPartitionFilter(cmd, &partitions)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the plan and change nothing")
	return cmd
}

func groupDelete(t *target) *cobra.Command {
	return withYes(&cobra.Command{
		Use: "delete NAME", Short: "Delete a stopped group and its offsets",
		Example: "  millrace group delete billing",
		RunE: t.run(func(c call) error {
			if err := c.confirm("Delete group %s and its offsets?", c.args[0]); err != nil {
				return err
			}
			if err := c.admin.DeleteGroup(c.ctx, c.args[0]); err != nil {
				return err
			}
			return c.say("Deleted group %s.", c.args[0])
		}),
	})
}
