package client

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/offsetspec"
	"github.com/millrace/millrace/internal/report"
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

// laggingGroup has what Kafka's requests tell, and from Millrace the rest.
type laggingGroup struct {
	sdk.GroupSummary
	Lag *int64 `json:"lag,omitempty"`
	*report.Delay
	Trend string `json:"trend,omitempty"`
}

func groupList(t *target) *cobra.Command {
	var by string
	cmd := withJSON(&cobra.Command{
		Use: "list", Short: "List the groups, with their lag in records and in time", Args: cobra.NoArgs,
		Example: "  millrace group list --sort behind",
		RunE: t.run(func(c call) error {
			var lags []report.GroupLag
			groups, err := c.admin.Groups(c.ctx)
			if err = cmp.Or(err, c.ask(report.OfLag, "", &lags)); err != nil {
				return err
			}
			lagOf := map[string]report.GroupLag{}
			for _, lag := range lags {
				lagOf[lag.Name] = lag
			}
			if order := report.LagOrders[by]; order != nil {
				slices.SortStableFunc(groups, func(a, b sdk.GroupSummary) int { return order(lagOf[a.Name], lagOf[b.Name]) })
			}
			listed, rows := []laggingGroup{}, table{append([]any{"NAME", "STATE", "TYPE", "LAG", "TREND"}, delayHeading...)}
			for _, group := range groups {
				g, records := laggingGroup{GroupSummary: group}, ""
				if lag, told := lagOf[group.Name]; told {
					g.Lag, g.Delay, g.Trend, records = &lag.Records, &lag.Delay, lag.Trend, fmt.Sprint(lag.Records)
				}
				listed = append(listed, g)
				rows.add(append([]any{g.Name, g.State, g.Type, records, g.Trend}, delayCells(g.Delay)...)...)
			}
			return c.show(listed, rows)
		}),
	})
	addSort(cmd, &by, "the order: by lag in records or in time, or by the age of the last commit, worst first", report.LagOrders)
	return cmd
}

type delayedOffset struct {
	sdk.PartitionLag
	*report.Delay
}

// describedGroup is an sdk.GroupInfo with lag in time, where the broker tells that.
type describedGroup struct {
	sdk.GroupInfo
	*report.Delay
	Trend   string          `json:"trend,omitempty"`
	Offsets []delayedOffset `json:"offsets"`
}

func describeGroup(c call) (group describedGroup, err error) {
	if group.GroupInfo, err = c.admin.DescribeGroup(c.ctx, c.args[0]); err != nil {
		return group, err
	}
	var lags []report.GroupLag
	err = c.ask(report.OfLag, c.args[0], &lags)
	delays := map[sdk.TopicPartition]*report.Delay{}
	for _, lag := range lags {
		group.Delay, group.Trend = &lag.Delay, lag.Trend
		for _, p := range lag.Partitions {
			delays[sdk.TopicPartition{Topic: p.Topic, Partition: p.Partition}] = &p.Delay
		}
	}
	group.Offsets = []delayedOffset{}
	for _, o := range group.GroupInfo.Offsets {
		group.Offsets = append(group.Offsets, delayedOffset{o, delays[o.TopicPartition]})
	}
	return group, err
}

func groupDescribe(t *target) *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "describe NAME", Short: "Show a group's members and lag",
		Example: "  millrace group describe billing",
		RunE: t.run(func(c call) error {
			group, err := describeGroup(c)
			if err != nil {
				return err
			}
			offsets := table{append([]any{"TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"}, delayHeading...)}
			for _, o := range group.Offsets {
				offsets.add(append([]any{o.Topic, o.Partition, offsetCell(o.Committed), o.End, o.Lag, o.Member}, delayCells(o.Delay)...)...)
			}
			tables := []table{{
				{"Group:", group.Name}, {"State:", group.State}, {"Type:", group.Type}, {"Members:", len(group.Members)},
				{"Lag:", group.Lag}, {"Behind:", delayCells(group.Delay)[0]}, {"Trend:", group.Trend},
			}, offsets}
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
	to := positionFlag{shifts: true}
	var topics []string
	var partitions []int32
	var dryRun bool
	cmd := withYes(withJSON(&cobra.Command{
		Use: "reset NAME", Short: "Move a stopped group's offsets, after showing the plan",
		Example: "  millrace group reset billing --to 2h --dry-run\n  millrace group reset billing --to earliest --topic orders\n  millrace group reset billing --to +1 --topic orders --partition 3",
		RunE: t.run(func(c call) error {
			plan, err := planReset(c, to, topics)
			if err != nil {
				return err
			}
			for _, number := range partitions {
				if !slices.ContainsFunc(plan, func(change sdk.OffsetChange) bool { return change.Partition == number }) {
					return fmt.Errorf("none of the topics has a partition %d that can be moved", number)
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

// planReset shifts only where the group has committed.
func planReset(c call, to positionFlag, topics []string) ([]sdk.OffsetChange, error) {
	plan, err := c.admin.PlanReset(c.ctx, c.args[0], to.at(), topics...)
	if err != nil || to.Kind != offsetspec.Shift {
		return plan, err
	}
	if plan = slices.DeleteFunc(plan, func(change sdk.OffsetChange) bool { return change.From < 0 }); len(plan) == 0 {
		return nil, fmt.Errorf("group %s has no offset there to shift: give --to a place instead", c.args[0])
	}
	var ends map[sdk.TopicPartition]int64
	for i, change := range plan {
		if i == 0 || plan[i-1].Topic != change.Topic {
			if ends, err = c.admin.Offsets(c.ctx, change.Topic, sdk.Latest()); err != nil {
				return nil, err
			}
		}
		plan[i].To = to.Shifted(change.From, change.To, ends[change.TopicPartition])
	}
	return plan, nil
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
