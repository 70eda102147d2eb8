package sdk

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// GroupSummary is a line of [Admin.Groups].
type GroupSummary struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Type is "classic", "consumer" or "share". A broker before Kafka 3.8 lists none.
	Type string `json:"type"`
}

// GroupInfo is a group with its members and its lag.
type GroupInfo struct {
	GroupSummary
	Members []Member       `json:"members"`
	Offsets []PartitionLag `json:"offsets"`
	// Lag is the sum over Offsets.
	Lag int64 `json:"lag"`
}

// Member is one consumer in a group.
type Member struct {
	ID         string           `json:"id"`
	ClientID   string           `json:"client_id"`
	Host       string           `json:"host"`
	Partitions []TopicPartition `json:"partitions"`
}

// PartitionLag is how far a group has come in one partition.
type PartitionLag struct {
	TopicPartition
	// Committed is -1 if the group has committed nothing here. For a share group it is the first offset that is not settled.
	Committed int64 `json:"committed"`
	End       int64 `json:"end"`
	// Lag counts the offsets that are still kept and not yet committed.
	Lag int64 `json:"lag"`
	// Member is the id of the member that holds the partition, if any.
	Member string `json:"member"`
}

// OffsetChange is one step of a reset.
type OffsetChange struct {
	TopicPartition
	// From is -1 if the group has committed nothing here.
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Groups lists the groups, by name.
func (a *Admin) Groups(ctx context.Context) ([]GroupSummary, error) {
	groups := []GroupSummary{}
	err := a.cfg.retry(ctx, func() error {
		listed, err := a.kadm.ListGroups(ctx)
		if err != nil {
			return wrap("list groups", err)
		}
		for _, group := range listed.Sorted() {
			groups = append(groups, GroupSummary{group.Group, group.State, group.GroupType})
		}
		return nil
	})
	return groups, err
}

// DescribeGroup returns a group's members, offsets and lag.
func (a *Admin) DescribeGroup(ctx context.Context, group string) (GroupInfo, error) {
	info, err := a.members(ctx, group)
	if err != nil {
		return GroupInfo{}, err
	}
	shares := info.Type == shareType
	committed, lags, err := a.places(ctx, group, shares)
	if err != nil {
		return GroupInfo{}, err
	}
	owners := map[TopicPartition]string{}
	for _, member := range info.Members {
		for _, tp := range member.Partitions {
			if _, ok := committed[tp]; !ok {
				committed[tp] = -1
			}
			if !shares {
				owners[tp] = member.ID
			}
		}
	}
	info.Offsets = []PartitionLag{}
	for _, topic := range topicsOf(committed) {
		partitions, err := a.Partitions(ctx, topic)
		if err != nil && !errors.Is(err, ErrNotFound) { // offsets can outlast their topic
			return GroupInfo{}, err
		}
		for _, p := range partitions {
			tp := TopicPartition{topic, p.Partition}
			if offset, ok := committed[tp]; ok {
				lag := max(p.End-max(offset, p.Start), 0)
				if shares {
					lag = lags[tp]
				}
				info.Offsets = append(info.Offsets, PartitionLag{tp, offset, p.End, lag, owners[tp]})
				info.Lag += lag
			}
		}
	}
	return info, nil
}

func topicsOf(offsets map[TopicPartition]int64) (topics []string) {
	for _, tp := range sortedPartitions(offsets) {
		topics = append(topics, tp.Topic)
	}
	return slices.Compact(topics)
}

func (a *Admin) members(ctx context.Context, group string) (GroupInfo, error) {
	op := "group " + group
	var described kadm.DescribedGroup
	err := a.cfg.retry(ctx, func() error {
		all, err := a.kadm.DescribeGroups(ctx, group)
		described = all[group]
		return wrap(op, cmp.Or(err, described.Err))
	})
	if errors.Is(err, ErrNotFound) || err == nil && described.State == "Dead" {
		return a.consumerProtocolMembers(ctx, group)
	}
	info := GroupInfo{GroupSummary: GroupSummary{group, described.State, "classic"}, Members: []Member{}}
	for _, m := range described.Members {
		assigned := map[string][]int32{}
		if assignment, ok := m.Assigned.AsConsumer(); ok {
			for _, topic := range assignment.Topics {
				assigned[topic.Topic] = topic.Partitions
			}
		}
		info.Members = append(info.Members, Member{m.MemberID, m.ClientID, m.ClientHost, sortedPartitions(flatten(assigned, true))})
	}
	return info, err
}

// consumerProtocolMembers describes a group of KIP-848, which DescribeGroups reports as missing.
func (a *Admin) consumerProtocolMembers(ctx context.Context, group string) (GroupInfo, error) {
	all, err := a.kadm.DescribeConsumerGroups(ctx, group)
	described := all[group]
	if err = wrap("group "+group, cmp.Or(err, described.Err)); isAny(err, ErrRetriable, ErrNotAuthorized, context.Canceled) {
		return GroupInfo{}, err
	} else if err != nil { // also a broker that lacks the request
		if info, shares := a.shareMembers(ctx, group); shares {
			return info, nil
		}
		return GroupInfo{}, failure("group "+group, ErrNotFound, "it does not exist")
	}
	info := GroupInfo{GroupSummary: GroupSummary{group, described.State, "consumer"}, Members: []Member{}}
	for _, m := range described.Members {
		info.Members = append(info.Members, Member{m.MemberID, m.ClientID, m.ClientHost, partitionsIn(m.Assignment)})
	}
	return info, nil
}

// places returns a group's offsets, and for a share group its lags too.
func (a *Admin) places(ctx context.Context, group string, shares bool) (offsets, lags map[TopicPartition]int64, err error) {
	if shares {
		return a.sharePlaces(ctx, group)
	}
	offsets, err = a.committed(ctx, group)
	return offsets, nil, err
}

func (a *Admin) committed(ctx context.Context, group string) (map[TopicPartition]int64, error) {
	offsets := map[TopicPartition]int64{}
	err := a.cfg.retry(ctx, func() error {
		fetched, err := a.kadm.FetchOffsets(ctx, group)
		if errors.Is(err, kerr.GroupIDNotFound) {
			return nil
		}
		fetched.Each(func(o kadm.OffsetResponse) { offsets[TopicPartition{o.Topic, o.Partition}] = o.At })
		return wrap("read the offsets of group "+group, cmp.Or(err, fetched.Error()))
	})
	return offsets, err
}

// DeleteGroup deletes a group that has no members, with its offsets.
func (a *Admin) DeleteGroup(ctx context.Context, group string) error {
	deleted, err := a.kadm.DeleteGroup(ctx, group)
	return groupError("delete group "+group, cmp.Or(err, deleted.Err))
}

func groupError(op string, err error) error {
	if isAny(err, kerr.NonEmptyGroup, kerr.UnknownMemberID) {
		return failure(op, nil, "%w", explained{err, "it has members: stop its consumers first"})
	}
	return wrap(op, err)
}

// PlanReset works out how a group's offsets would move to a position, and changes
// nothing. With no topics it covers those that the group has offsets for.
func (a *Admin) PlanReset(ctx context.Context, group string, to Position, topics ...string) ([]OffsetChange, error) {
	_, shares := a.shareMembers(ctx, group)
	committed, _, err := a.places(ctx, group, shares)
	if err != nil {
		return nil, err
	}
	if len(topics) == 0 {
		topics = topicsOf(committed)
	}
	if len(topics) == 0 {
		return nil, failure("reset group "+group, ErrNotFound, "it has no offsets: name the topics")
	}
	var plan []OffsetChange
	for _, topic := range topics {
		offsets, err := a.Offsets(ctx, topic, to)
		if err != nil {
			return nil, err
		}
		for _, tp := range sortedPartitions(offsets) {
			from, ok := committed[tp]
			if !ok {
				from = -1
			}
			plan = append(plan, OffsetChange{tp, from, offsets[tp]})
		}
	}
	return plan, nil
}

// ApplyReset commits a plan's offsets. The group must have no members.
func (a *Admin) ApplyReset(ctx context.Context, group string, plan []OffsetChange) error {
	offsets := map[TopicPartition]int64{}
	for _, change := range plan {
		offsets[change.TopicPartition] = change.To
	}
	_, shares := a.shareMembers(ctx, group)
	return a.cfg.retry(ctx, func() error {
		if shares {
			return a.resetShares(ctx, group, offsets)
		}
		results, err := a.kadm.CommitOffsets(ctx, group, kadmOffsets(offsets))
		return groupError("reset group "+group, cmp.Or(err, results.Error()))
	})
}
