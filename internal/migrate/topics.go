package migrate

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/internal/topicconfig"
)

// create makes a topic's copy, or only asks whether it could. The source's settings follow; nothing expires meanwhile.
func (m *Migration) create(ctx context.Context, t *topic, onlyAsk bool) error {
	asked := kmsg.CreateTopicsRequestTopic{Topic: t.name, NumPartitions: int32(len(t.source.logs)), ReplicationFactor: -1}
	if t.here != nil { // an empty one, which gives way
		for name, config := range t.here.settings {
			if isOwn(config) {
				asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: config.Value})
			}
		}
	}
	return m.here.beginCopy(ctx, asked, t.id, m.source.id, onlyAsk)
}

func (c *cluster) beginCopy(ctx context.Context, asked kmsg.CreateTopicsRequestTopic, id [16]byte, source string, onlyAsk bool) error {
	request := &kmsg.CreateTopicsRequest{
		Topics: []kmsg.CreateTopicsRequestTopic{asked}, TimeoutMillis: requestTimeoutMs, ValidateOnly: onlyAsk,
		UnknownTags: tagged.Copy.Mark(append(id[:], source...)),
	}
	response, err := request.RequestWith(ctx, c.anyone())
	if err == nil {
		err = answered(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage)
	}
	return c.fault("create it", err)
}

func (m *Migration) grow(ctx context.Context, t *topic) error {
	request := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: t.name, Count: int32(len(t.source.logs))}}, TimeoutMillis: requestTimeoutMs}
	response, err := request.RequestWith(ctx, m.here.client)
	if err == nil {
		err = answered(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage)
	}
	return m.here.fault("add partitions to it", err)
}

// followStarts raises the starts of a copy's partitions.
func (m *Migration) followStarts(ctx context.Context, topic string, starts map[int32]int64) error {
	if len(starts) == 0 {
		return nil
	}
	asked := kmsg.DeleteRecordsRequestTopic{Topic: topic}
	for index, start := range starts {
		asked.Partitions = append(asked.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: index, Offset: start})
	}
	request := &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{asked}, TimeoutMillis: requestTimeoutMs, UnknownTags: tagged.Copy.Mark(nil)}
	response, err := request.RequestWith(ctx, m.here.anyone())
	if err == nil {
		for _, p := range response.Topics[0].Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return m.here.fault("move its start", err)
}

func isOwn(config kadm.Config) bool { return config.Source == kmsg.ConfigSourceDynamicTopicConfig }

const olderTimestampLimit = "message.timestamp.difference.max.ms"

var (
	// Kafka's own defaults for these suit its disks, and not a bucket.
	sizedForDisks = []string{"segment.bytes", "segment.ms"}
	// These say how the source runs, and not what the topic is.
	staysOnSource = []string{topicconfig.CopyOf, topicconfig.AckAfter, "leader.replication.throttled.replicas", "follower.replication.throttled.replicas"}
)

// carriedSettings returns the values that a topic is to have here, and the names of its own settings that are left behind.
func carriedSettings(source map[string]kadm.Config) (carried map[string]kadm.Config, left []string, err error) {
	source, carried = maps.Clone(source), map[string]kadm.Config{}
	// Before Kafka 4 one limit stood for both, where those were not set.
	if limit, has := source[olderTimestampLimit]; has && source[topicconfig.AckAfter].Value == nil {
		for _, name := range []string{"message.timestamp.before.max.ms", "message.timestamp.after.max.ms"} {
			if newer, has := source[name]; !has || newer.Source == kmsg.ConfigSourceDefaultConfig {
				source[name] = limit
			}
		}
		delete(source, olderTimestampLimit)
	}
	for _, name := range slices.Sorted(maps.Keys(source)) {
		config, setting := source[name], topicconfig.Named(name)
		if setting == nil || config.Value == nil || slices.Contains(staysOnSource, name) {
			if isOwn(config) && name != topicconfig.CopyOf {
				left = append(left, name)
			}
			continue
		}
		if setting.Effect == "" && !isOwn(config) || config.Source == kmsg.ConfigSourceDefaultConfig && slices.Contains(sizedForDisks, name) {
			continue
		}
		switch value, wrong := setting.Normalize(*config.Value); {
		case wrong == nil:
			carried[name] = kadm.Config{Key: name, Value: &value, Source: config.Source}
		case setting.Effect == "":
			left = append(left, name)
		default:
			err = cmp.Or(err, refusef("Millrace cannot take its %s: %w; change that on the source", name, wrong))
		}
	}
	return carried, left, err
}

// followSettings sets what the source's topic sets itself, and what it inherits wherever the copy would inherit something else.
func (m *Migration) followSettings(ctx context.Context, t *topic) error {
	carried, _, err := carriedSettings(t.source.settings)
	var changes []kadm.AlterConfig
	for name, config := range carried {
		here, shown := t.here.settings[name]
		if !shown {
			here.Value = &topicconfig.Named(name).Default
		}
		if here.MaybeValue() != *config.Value || isOwn(config) && !isOwn(here) {
			changes = append(changes, kadm.AlterConfig{Name: name, Value: config.Value})
		}
	}
	if err != nil || len(changes) == 0 {
		return err
	}
	altered, err := kadm.FirstE(m.here.admin.AlterTopicConfigs(ctx, changes, t.name))
	if code, refused := altered.Err.(*kerr.Error); refused { //nolint:errorlint // kadm does not wrap it
		err = answered(code.Code, &altered.ErrMessage)
	}
	return m.here.fault("change its settings", err)
}
