package sdk

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Topic is a line of [Admin.Topics].
type Topic struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	Internal   bool   `json:"internal"`
}

// PartitionInfo is a line of [Admin.Partitions].
type PartitionInfo struct {
	Partition int32 `json:"partition"`
	Leader    int32 `json:"leader"`
	// Start is the first offset still kept, and End the one that the next record gets.
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// CreateTopic creates a topic and waits until it can be used. With 0 partitions
// it takes the broker's default; config may be nil.
func (a *Admin) CreateTopic(ctx context.Context, name string, partitions int32, config map[string]string) error {
	values := map[string]*string{}
	for key, value := range config {
		values[key] = &value
	}
	created, err := a.kadm.CreateTopic(ctx, cmp.Or(partitions, -1), -1, values, name)
	if err != nil {
		return brokerError("create topic "+name, err, created.ErrMessage)
	}
	a.awaitPartitions(ctx, name, 1)
	return nil
}

// awaitPartitions covers the moment in which Kafka has acknowledged partitions
// and does not serve them yet. The change is made, so giving up is no failure.
func (a *Admin) awaitPartitions(ctx context.Context, topic string, count int) {
	_ = a.cfg.retry(ctx, func() error {
		partitions, err := a.Partitions(ctx, topic)
		if errors.Is(err, ErrNotFound) || err == nil && len(partitions) < count {
			return wrap("await topic", kerr.LeaderNotAvailable)
		}
		return err
	})
}

// DeleteTopic deletes a topic with all its records.
func (a *Admin) DeleteTopic(ctx context.Context, name string) error {
	deleted, err := a.kadm.DeleteTopic(ctx, name)
	return brokerError("delete topic "+name, err, deleted.ErrMessage)
}

// Topics lists the topics, by name.
func (a *Admin) Topics(ctx context.Context) ([]Topic, error) {
	resp, err := metadata(ctx, a.client, nil)
	if err != nil {
		return nil, err
	}
	topics := []Topic{}
	for _, topic := range resp.Topics {
		topics = append(topics, Topic{deref(topic.Topic), len(topic.Partitions), topic.IsInternal})
	}
	slices.SortFunc(topics, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
	return topics, nil
}

func (a *Admin) topic(ctx context.Context, name string) (topic kmsg.MetadataResponseTopic, err error) {
	err = a.cfg.retry(ctx, func() error {
		resp, err := metadata(ctx, a.client, []string{name})
		if err != nil {
			return err
		}
		if len(resp.Topics) != 1 || resp.Topics[0].ErrorCode == kerr.UnknownTopicOrPartition.Code {
			return failure("topic "+name, ErrNotFound, "it does not exist")
		}
		topic = resp.Topics[0]
		return wrap("topic "+name, kerr.ErrorForCode(topic.ErrorCode))
	})
	return topic, err
}

// Partitions returns the leader and the offsets of each of a topic's partitions.
func (a *Admin) Partitions(ctx context.Context, topic string) ([]PartitionInfo, error) {
	described, err := a.topic(ctx, topic)
	if err != nil {
		return nil, err
	}
	starts, err := a.cfg.resolve(ctx, a.client, Earliest(), partitionsOf(described))
	if err != nil {
		return nil, err
	}
	ends, err := a.cfg.resolve(ctx, a.client, Latest(), partitionsOf(described))
	if err != nil {
		return nil, err
	}
	var partitions []PartitionInfo
	for _, p := range described.Partitions {
		tp := TopicPartition{topic, p.Partition}
		partitions = append(partitions, PartitionInfo{p.Partition, p.Leader, starts[tp], ends[tp]})
	}
	slices.SortFunc(partitions, func(a, b PartitionInfo) int { return cmp.Compare(a.Partition, b.Partition) })
	return partitions, nil
}

// Offsets returns the offset of a position in the given partitions of a topic, or in all.
func (a *Admin) Offsets(ctx context.Context, topic string, at Position, partitions ...int32) (map[TopicPartition]int64, error) {
	described, err := a.topic(ctx, topic)
	if err != nil {
		return nil, err
	}
	chosen := partitionsOf(described)
	for _, number := range partitions {
		if !slices.Contains(chosen, TopicPartition{topic, number}) {
			return nil, failure("topic "+topic, ErrNotFound, "it has no partition %d", number)
		}
	}
	if len(partitions) > 0 {
		chosen = slices.DeleteFunc(chosen, func(tp TopicPartition) bool { return !slices.Contains(partitions, tp.Partition) })
	}
	return a.cfg.resolve(ctx, a.client, at, chosen)
}

// GrowTopic raises a topic's partitions to count. Keys then go to other partitions than before.
func (a *Admin) GrowTopic(ctx context.Context, topic string, count int32) error {
	grown, err := a.kadm.UpdatePartitions(ctx, int(count), topic)
	if err = cmp.Or(err, grown[topic].Err); err != nil {
		return brokerError("add partitions to "+topic, err, grown[topic].ErrMessage)
	}
	a.awaitPartitions(ctx, topic, int(count))
	return nil
}

// Trim deletes the records below the given offsets, which [Admin.Offsets] can supply.
func (a *Admin) Trim(ctx context.Context, before map[TopicPartition]int64) error {
	return a.cfg.retry(ctx, func() error {
		trimmed, err := a.kadm.DeleteRecords(ctx, kadmOffsets(before))
		return wrap("trim", cmp.Or(err, trimmed.Error()))
	})
}

func kadmOffsets(offsets map[TopicPartition]int64) kadm.Offsets {
	converted := kadm.Offsets{}
	for tp, offset := range offsets {
		converted.AddOffset(tp.Topic, tp.Partition, offset, -1)
	}
	return converted
}

// TopicConfig returns a topic's settings, by name.
func (a *Admin) TopicConfig(ctx context.Context, topic string) ([]ConfigEntry, error) {
	described, err := a.kadm.DescribeTopicConfigs(ctx, topic)
	return configEntries("describe topic "+topic, described, err)
}

func configEntries(op string, described kadm.ResourceConfigs, err error) ([]ConfigEntry, error) {
	if err != nil {
		return nil, wrap(op, err)
	}
	entries := []ConfigEntry{}
	for _, resource := range described {
		if resource.Err != nil {
			return nil, brokerError(op, resource.Err, resource.ErrMessage)
		}
		for _, c := range resource.Configs {
			own := c.Source == kmsg.ConfigSourceDynamicTopicConfig || c.Source == kmsg.ConfigSourceDynamicBrokerConfig
			entries = append(entries, ConfigEntry{c.Key, c.MaybeValue(), !own})
		}
	}
	slices.SortFunc(entries, func(a, b ConfigEntry) int { return cmp.Compare(a.Name, b.Name) })
	return entries, nil
}

// AlterTopicConfig sets some of a topic's settings, returns others to their defaults, and leaves the rest.
func (a *Admin) AlterTopicConfig(ctx context.Context, topic string, set map[string]string, unset ...string) error {
	altered, err := a.kadm.AlterTopicConfigs(ctx, configChanges(set, unset), topic)
	return alterError("alter topic "+topic, altered, err)
}

func configChanges(set map[string]string, unset []string) (changes []kadm.AlterConfig) {
	for name, value := range set {
		changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: &value})
	}
	for _, name := range unset {
		changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: name})
	}
	return changes
}

func alterError(op string, altered kadm.AlterConfigsResponses, err error) error {
	for _, result := range altered {
		if result.Err != nil {
			return brokerError(op, result.Err, result.ErrMessage)
		}
	}
	return wrap(op, err)
}
