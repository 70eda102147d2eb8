package sdk_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func TestAdminTopics(t *testing.T) {
	f := setup(t, 1)
	is(t, f.admin.CreateTopic(f.ctx, f.topic, 1, nil), sdk.ErrAlreadyExists)
	f.fill(numbers(0, 5)...)
	before, err := f.admin.Offsets(f.ctx, f.topic, sdk.AtOffset(2))
	rig.Must(t, err)
	rig.Must(t, f.admin.Trim(f.ctx, before))
	rig.Must(t, f.admin.GrowTopic(f.ctx, f.topic, 2))
	partitions, err := f.admin.Partitions(f.ctx, f.topic)
	rig.Must(t, err)
	leader := partitions[0].Leader
	rig.Same(t, []sdk.PartitionInfo{{Leader: leader, Start: 2, End: 5}, {Partition: 1, Leader: leader}}, partitions)
	topics, err := f.admin.Topics(f.ctx)
	rig.Must(t, err)
	rig.Same(t, true, slices.Contains(topics, sdk.Topic{Name: f.topic, Partitions: 2}))

	awaitOverrides := func(want ...sdk.ConfigEntry) {
		f.eventually("the settings have changed", func() bool {
			entries, err := f.admin.TopicConfig(f.ctx, f.topic)
			rig.Must(t, err)
			return slices.Equal(slices.DeleteFunc(entries, func(e sdk.ConfigEntry) bool { return e.Default }), want)
		})
	}
	rig.Must(t, f.admin.AlterTopicConfig(f.ctx, f.topic, map[string]string{"retention.ms": "7200000"}))
	awaitOverrides(sdk.ConfigEntry{Name: "retention.ms", Value: "7200000"})
	rig.Must(t, f.admin.AlterTopicConfig(f.ctx, f.topic, nil, "retention.ms"))
	awaitOverrides()
	err = f.admin.AlterTopicConfig(f.ctx, f.topic, map[string]string{"no.such": "1"})
	rig.Same(t, true, err != nil && strings.Contains(err.Error(), "no.such"))

	rig.Must(t, f.admin.DeleteTopic(f.ctx, f.topic))
	is(t, f.admin.DeleteTopic(f.ctx, f.topic), sdk.ErrNotFound)
	f.eventually("it is gone", func() bool { _, err := f.admin.Partitions(f.ctx, f.topic); return errors.Is(err, sdk.ErrNotFound) })
}

func TestAdminGroups(t *testing.T) {
	f := setup(t, 1)
	f.fill(numbers(0, 5)...)
	_, err := f.admin.DescribeGroup(f.ctx, f.topic)
	is(t, err, sdk.ErrNotFound)
	c := f.member(sdk.ClientID("worker"))
	f.take(c, 2)
	rig.Must(t, c.Commit(f.ctx))

	group, err := f.admin.DescribeGroup(f.ctx, f.topic)
	rig.Must(t, err)
	rig.Same(t, "worker", group.Members[0].ClientID)
	rig.Same(t, []sdk.PartitionLag{{TopicPartition: f.tp(0), Committed: 2, End: 5, Lag: 3, Member: group.Members[0].ID}}, group.Offsets)
	groups, err := f.admin.Groups(f.ctx)
	rig.Must(t, err)
	rig.Same(t, true, slices.Contains(groups, sdk.GroupSummary{Name: f.topic, State: "Stable", Type: "classic"}))

	plan, err := f.admin.PlanReset(f.ctx, f.topic, sdk.AtOffset(99))
	rig.Must(t, err)
	rig.Same(t, []sdk.OffsetChange{{TopicPartition: f.tp(0), From: 2, To: 5}}, plan)
	for _, err := range []error{f.admin.ApplyReset(f.ctx, f.topic, plan), f.admin.DeleteGroup(f.ctx, f.topic)} {
		rig.Same(t, true, err != nil && strings.Contains(err.Error(), "stop its consumers"))
	}
	rig.Must(t, c.Close())
	rig.Must(t, f.admin.ApplyReset(f.ctx, f.topic, plan))
	rig.Same(t, 5, f.committed())
	rig.Must(t, f.admin.DeleteGroup(f.ctx, f.topic))
	is(t, f.admin.DeleteGroup(f.ctx, f.topic), sdk.ErrNotFound)
}
