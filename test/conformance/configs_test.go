package conformance

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func (p partition) resource() resource { return resource{kmsg.ConfigResourceTypeTopic, p.topic} }

var clusterDefaults = resource{kmsg.ConfigResourceTypeBroker, ""}

func (c conn) describeConfigs(r resource, names ...string) kmsg.DescribeConfigsResponseResource {
	c.Helper()
	req := &kmsg.DescribeConfigsRequest{IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name, ConfigNames: names}}}
	return call[*kmsg.DescribeConfigsResponse](c, req).Resources[0]
}

// configIs waits for a config to be "value SOURCE".
func (c conn) configIs(r resource, name, want string) {
	c.Helper()
	becomes(c, name, func() []string {
		return each(c.describeConfigs(r, name).Configs, func(config kmsg.DescribeConfigsResponseResourceConfig) string {
			return fmt.Sprint(*config.Value, " ", config.Source)
		})
	}, []string{want})
}

// alter takes changes such as "SET name=value" and "DELETE name".
func (c conn) alter(r resource, validateOnly bool, changes ...string) kmsg.IncrementalAlterConfigsResponseResource {
	c.Helper()
	configs := each(changes, func(change string) (config kmsg.IncrementalAlterConfigsRequestResourceConfig) {
		op, setting, _ := strings.Cut(change, " ")
		rig.Must(c, config.Op.UnmarshalText([]byte(op)))
		name, value, hasValue := strings.Cut(setting, "=")
		if config.Name = name; hasValue {
			config.Value = &value
		}
		return config
	})
	req := &kmsg.IncrementalAlterConfigsRequest{ValidateOnly: validateOnly,
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name, Configs: configs}}}
	return call[*kmsg.IncrementalAlterConfigsResponse](c, req).Resources[0]
}

func TestVersionsOfDescribeConfigs(t *testing.T) {
	c := start(t)
	topic := c.topic(1, "max.message.bytes=5000").resource()
	c.eachVersion(kmsg.DescribeConfigs, func(c conn, version int16) {
		configs := map[string]kmsg.DescribeConfigsResponseResourceConfig{}
		for _, config := range c.describeConfigs(topic).Configs {
			configs[config.Name] = config
		}
		set, unset := configs["max.message.bytes"], configs["cleanup.policy"]
		equal(c, "values", []*string{set.Value, unset.Value}, []*string{new("5000"), new("delete")})
		if version > 0 {
			equal(c, "sources", []kmsg.ConfigSource{set.Source, unset.Source}, []kmsg.ConfigSource{kmsg.ConfigSourceDynamicTopicConfig, kmsg.ConfigSourceDefaultConfig})
			equal(c, "synonyms", set.ConfigSynonyms, []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
				{Name: "max.message.bytes", Value: new("5000"), Source: kmsg.ConfigSourceDynamicTopicConfig},
				{Name: "message.max.bytes", Value: new("1048588"), Source: kmsg.ConfigSourceDefaultConfig},
			})
		} else if onMillrace { // Kafka 3.9 leaves the flag unset
			c.check("only the default is marked as one", unset.IsDefault && !set.IsDefault)
		}
		c.check("types are there", version < 3 || set.ConfigType == kmsg.ConfigTypeInt && unset.ConfigType == kmsg.ConfigTypeList)
		equal(c, "configs asked for by name", len(c.describeConfigs(topic, "retention.ms", "no.such.config").Configs), 1)
		c.expect("an unknown topic", c.describeConfigs(partition{topic: unique()}.resource()).ErrorCode, kerr.UnknownTopicOrPartition)
	})
}

func TestTopicDefaultsAreKafkas(t *testing.T) {
	c := start(t)
	topic := c.topic(1).resource()
	for name, value := range map[string]string{"cleanup.policy": "delete", "compression.type": "producer", "retention.ms": "604800000",
		"retention.bytes": "-1", "max.message.bytes": "1048588", "message.timestamp.type": "CreateTime", "delete.retention.ms": "86400000",
		"min.compaction.lag.ms": "0", "min.cleanable.dirty.ratio": "0.5"} {
		c.configIs(topic, name, value+" DEFAULT_CONFIG")
	}
}

func TestEveryKafkaTopicConfigIsAcceptedAndKept(t *testing.T) {
	c := start(t)
	configs := strings.Fields(`cleanup.policy=compact,delete compression.type=zstd compression.gzip.level=3 compression.lz4.level=3
		compression.zstd.level=5 delete.retention.ms=1 file.delete.delay.ms=1 flush.messages=1 flush.ms=1 index.interval.bytes=100
		follower.replication.throttled.replicas=* leader.replication.throttled.replicas=0:1 local.retention.bytes=-2 local.retention.ms=-2
		max.compaction.lag.ms=9000 min.compaction.lag.ms=1 max.message.bytes=100 message.timestamp.after.max.ms=1
		message.timestamp.before.max.ms=1 message.timestamp.type=LogAppendTime min.cleanable.dirty.ratio=0.25 min.insync.replicas=2
		preallocate=false remote.storage.enable=false remote.log.copy.disable=false remote.log.delete.on.disable=false retention.bytes=-1
		retention.ms=9223372036854775807 segment.bytes=52428800 segment.index.bytes=4096 segment.jitter.ms=1 segment.ms=600000
		unclean.leader.election.enable=true`)
	topic := c.topic(1, configs...).resource()
	for _, config := range configs {
		name, value, _ := strings.Cut(config, "=")
		c.configIs(topic, name, value+" DYNAMIC_TOPIC_CONFIG")
	}
}

func TestBadConfigsAreRefusedWithTheReason(t *testing.T) {
	c := start(t)
	topic := c.topic(1).resource()
	for _, config := range []string{"no.such.config=1", "retention.ms=soon", "retention.ms=-2", "retention.ms=9223372036854775808",
		"cleanup.policy=shred", "compression.type=brotli", "max.message.bytes=-1", "max.message.bytes=2147483648",
		"message.timestamp.type=Now", "min.cleanable.dirty.ratio=1.5", "min.insync.replicas=0", "preallocate=maybe", "segment.ms=0"} {
		c.run(config, func(c conn) {
			c.expect("create", c.create(createRequest(unique(), 1, config)).ErrorCode, kerr.InvalidConfig)
			c.expect("validate", c.alter(topic, true, "SET "+config).ErrorCode, kerr.InvalidConfig)
			answer := c.alter(topic, false, "SET retention.bytes=1", "SET "+config)
			c.expect("alter", answer.ErrorCode, kerr.InvalidConfig)
			name, _, _ := strings.Cut(config, "=")
			c.check("the message names the config", answer.ErrorMessage != nil && strings.Contains(*answer.ErrorMessage, name))
		})
	}
	c.configIs(topic, "retention.bytes", "-1 DEFAULT_CONFIG")
}

func TestVersionsOfIncrementalAlterConfigs(t *testing.T) {
	start(t).eachVersion(kmsg.IncrementalAlterConfigs, func(c conn, _ int16) {
		topic := c.topic(1, "retention.ms=86400000").resource()
		c.expect("validate", c.alter(topic, true, "SET retention.ms=1").ErrorCode, nil)
		for _, step := range [][2]string{
			{"APPEND cleanup.policy=compact", "delete,compact DYNAMIC_TOPIC_CONFIG"},
			{"APPEND cleanup.policy=compact", "delete,compact DYNAMIC_TOPIC_CONFIG"},
			{"SUBTRACT cleanup.policy=delete", "compact DYNAMIC_TOPIC_CONFIG"},
			{"SET cleanup.policy=delete", "delete DYNAMIC_TOPIC_CONFIG"},
			{"DELETE cleanup.policy", "delete DEFAULT_CONFIG"},
		} {
			c.expect(step[0], c.alter(topic, false, step[0]).ErrorCode, nil)
			c.configIs(topic, "cleanup.policy", step[1])
		}
		c.configIs(topic, "retention.ms", "86400000 DYNAMIC_TOPIC_CONFIG")
		c.expect("append to what is no list", c.alter(topic, false, "APPEND retention.ms=1").ErrorCode, kerr.InvalidConfig)
		c.expect("one name twice", c.alter(topic, false, "SET retention.ms=1", "DELETE retention.ms").ErrorCode, kerr.InvalidRequest)
		c.expect("set to null", c.alter(topic, false, "SET retention.ms").ErrorCode, kerr.InvalidRequest)
		c.expect("an unknown topic", c.alter(partition{topic: unique()}.resource(), false, "SET retention.ms=1").ErrorCode, kerr.UnknownTopicOrPartition)
	})
}

func TestVersionsOfAlterConfigs(t *testing.T) {
	start(t).eachVersion(kmsg.AlterConfigs, func(c conn, _ int16) {
		p := c.topic(1, "retention.ms=86400000")
		replace := func(validateOnly bool, limit string) int16 {
			req := &kmsg.AlterConfigsRequest{ValidateOnly: validateOnly, Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic,
				ResourceName: p.topic, Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "max.message.bytes", Value: &limit}}}}}
			return call[*kmsg.AlterConfigsResponse](c, req).Resources[0].ErrorCode
		}
		c.expect("alter", replace(false, "100"), nil)
		c.expect("validate", replace(true, "9000"), nil)
		c.expect("a bad value", replace(false, "big"), kerr.InvalidConfig)
		c.configIs(p.resource(), "max.message.bytes", "100 DYNAMIC_TOPIC_CONFIG")
		c.configIs(p.resource(), "retention.ms", "604800000 DEFAULT_CONFIG") // what is not named is dropped
		c.limitApplies(p, 100)
	})
}

func (c conn) limitApplies(p partition, limit int) {
	c.Helper()
	large := values(strings.Repeat("x", limit)).bytes()
	becomes(c, "the limit to apply", func() int16 { return c.produce(p, large).ErrorCode }, kerr.MessageTooLarge.Code)
}

func TestBrokerConfigsThatToolsRead(t *testing.T) {
	c := start(t)
	node := resource{kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(c.node().NodeID))}
	names := []string{"default.replication.factor", "num.partitions", "delete.topic.enable", "auto.create.topics.enable", "message.max.bytes"}
	if onMillrace { // Kafka 4 dropped it, but without it kafka-ui assumes release 1.0
		names = append(names, "inter.broker.protocol.version")
	}
	for _, name := range names {
		configs := c.describeConfigs(node, name).Configs
		c.check(name+" has a value", len(configs) == 1 && configs[0].Value != nil)
	}
}

// Not beside the others, whose topics it would affect.
func TestClusterWideDefaults(t *testing.T) {
	c := dial(t)
	plain, own := c.topic(1), c.topic(1, "max.message.bytes=9000")
	c.expect("a bad value", c.alter(clusterDefaults, false, "SET message.max.bytes=big").ErrorCode, differs(kerr.InvalidRequest, kerr.InvalidConfig)) // one error for every bad config
	c.expect("set", c.alter(clusterDefaults, false, "SET message.max.bytes=5000").ErrorCode, nil)
	defer func() {
		c.expect("delete", c.alter(clusterDefaults, false, "DELETE message.max.bytes").ErrorCode, nil)
		c.configIs(plain.resource(), "max.message.bytes", "1048588 DEFAULT_CONFIG")
	}()
	c.configIs(clusterDefaults, "message.max.bytes", "5000 DYNAMIC_DEFAULT_BROKER_CONFIG")
	c.configIs(plain.resource(), "max.message.bytes", "5000 DYNAMIC_DEFAULT_BROKER_CONFIG")
	c.limitApplies(plain, 5000)
	c.write(own, values(strings.Repeat("x", 5000)))
}

func TestItIsTheResultOfAnEditThatIsChecked(t *testing.T) {
	c := start(t)
	r := c.topic(1, "cleanup.policy=compact,delete").resource()
	c.expect("subtract", c.alter(r, false, "subtract cleanup.policy=nonsense").ErrorCode, nil)
	c.configIs(r, "cleanup.policy", "compact,delete DYNAMIC_TOPIC_CONFIG")
	c.expect("subtract", c.alter(r, false, "subtract cleanup.policy=nonsense,delete").ErrorCode, nil)
	c.configIs(r, "cleanup.policy", "compact DYNAMIC_TOPIC_CONFIG")
	c.expect("append", c.alter(r, false, "append cleanup.policy=nonsense").ErrorCode, kerr.InvalidConfig)
	c.expect("delete", c.alter(r, false, "delete nonsense").ErrorCode, nil)
}
