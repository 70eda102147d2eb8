package sdk

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const shareType = "share"

// shareMembers describes a share group. It reports false for any other, and for a broker that has none.
func (a *Admin) shareMembers(ctx context.Context, group string) (info GroupInfo, shares bool) {
	var described kadm.DescribedShareGroup
	err := a.cfg.retry(ctx, func() error {
		all, err := a.kadm.DescribeShareGroups(ctx, group)
		described = all[group]
		return wrap("group "+group, cmp.Or(err, described.Err))
	})
	info = GroupInfo{GroupSummary: GroupSummary{group, described.GroupState, shareType}, Members: []Member{}, Offsets: []PartitionLag{}}
	for _, m := range described.Members {
		info.Members = append(info.Members, Member{m.MemberID, m.ClientID, m.ClientHost, partitionsIn(m.Assignment)})
	}
	return info, err == nil
}

func partitionsIn(set kadm.TopicsSet) []TopicPartition {
	assigned := map[TopicPartition]bool{}
	set.Each(func(topic string, partition int32) { assigned[TopicPartition{topic, partition}] = true })
	return sortedPartitions(assigned)
}

// sharePlaces returns, for each partition, the first offset that a share group has not settled, and its lag.
func (a *Admin) sharePlaces(ctx context.Context, group string) (starts, lags map[TopicPartition]int64, err error) {
	starts, lags = map[TopicPartition]int64{}, map[TopicPartition]int64{}
	return starts, lags, a.cfg.retry(ctx, func() error {
		all, err := a.kadm.DescribeShareGroupOffsets(ctx, group)
		err = cmp.Or(err, all[group].Err)
		all[group].Offsets.Each(func(o kadm.ShareOffset) {
			tp := TopicPartition{o.Topic, o.Partition}
			starts[tp], lags[tp], err = o.StartOffset, max(o.Lag, 0), cmp.Or(err, o.Err)
		})
		return wrap("read the offsets of group "+group, err)
	})
}

func (a *Admin) resetShares(ctx context.Context, group string, offsets map[TopicPartition]int64) error {
	results, err := a.kadm.AlterShareGroupOffsets(ctx, group, kadmOffsets(offsets))
	return groupError("reset group "+group, cmp.Or(err, results.Error()))
}

// GroupConfig returns a group's settings, by name. The group need not exist.
func (a *Admin) GroupConfig(ctx context.Context, group string) ([]ConfigEntry, error) {
	op, req := "describe the settings of group "+group, kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}}
	resp, err := req.RequestWith(ctx, a.client)
	if err != nil {
		return nil, wrap(op, err)
	}
	entries := []ConfigEntry{}
	for _, resource := range resp.Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
			return nil, brokerError(op, err, deref(resource.ErrorMessage))
		}
		for _, c := range resource.Configs {
			entries = append(entries, ConfigEntry{c.Name, deref(c.Value), c.Source != kmsg.ConfigSourceGroupConfig})
		}
	}
	slices.SortFunc(entries, func(a, b ConfigEntry) int { return cmp.Compare(a.Name, b.Name) })
	return entries, nil
}

// AlterGroupConfig sets some of a group's settings, returns others to their defaults, and leaves the rest. The group need not exist.
func (a *Admin) AlterGroupConfig(ctx context.Context, group string, set map[string]string, unset ...string) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for _, change := range configChanges(set, unset) {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{
			Name: change.Name, Op: kmsg.IncrementalAlterConfigOp(change.Op), Value: change.Value,
		})
	}
	op := "alter group " + group
	resp, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}).RequestWith(ctx, a.client)
	if err != nil || len(resp.Resources) == 0 {
		return wrap(op, err)
	}
	return brokerError(op, kerr.ErrorForCode(resp.Resources[0].ErrorCode), deref(resp.Resources[0].ErrorMessage))
}
