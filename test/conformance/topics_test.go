package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// createRequest takes each config as "name=value".
func createRequest(name string, partitions int32, configs ...string) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{TimeoutMillis: longWait, Topics: []kmsg.CreateTopicsRequestTopic{{
		Topic: name, NumPartitions: partitions, ReplicationFactor: 1,
		Configs: each(configs, func(config string) kmsg.CreateTopicsRequestTopicConfig {
			name, value, _ := strings.Cut(config, "=")
			return kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value}
		}),
	}}}
}

func (c conn) create(req *kmsg.CreateTopicsRequest) kmsg.CreateTopicsResponseTopic {
	c.Helper()
	return call[*kmsg.CreateTopicsResponse](c, req).Topics[0]
}

// topic creates one, and returns its partition 0.
func (c conn) topic(partitions int32, configs ...string) partition {
	c.Helper()
	name := unique()
	c.expect("create topic", c.create(createRequest(name, partitions, configs...)).ErrorCode, nil)
	return c.led(name, partitions)
}

// led waits for a topic's partitions: Kafka answers before they have leaders.
func (c conn) led(name string, partitions int32) partition {
	c.Helper()
	for i := range partitions {
		becomes(c, "a leader", func() int16 { return c.listOffset(partition{topic: name, index: i}, latest).ErrorCode }, 0)
	}
	topic := c.metadata(name).Topics[0]
	equal(c, "partitions", len(topic.Partitions), int(partitions))
	return partition{topic: name, id: topic.TopicID}
}

func (c conn) deleteTopic(name string) int16 {
	c.Helper()
	req := &kmsg.DeleteTopicsRequest{TimeoutMillis: longWait, TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}}
	return call[*kmsg.DeleteTopicsResponse](c, req).Topics[0].ErrorCode
}

func (c conn) gone(name string) {
	c.Helper()
	becomes(c, "the topic to go", func() int16 { return c.metadata(name).Topics[0].ErrorCode }, kerr.UnknownTopicOrPartition.Code)
}

func (c conn) grow(name string, count int32, validateOnly bool) int16 {
	c.Helper()
	req := &kmsg.CreatePartitionsRequest{TimeoutMillis: longWait, ValidateOnly: validateOnly, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: count}}}
	return call[*kmsg.CreatePartitionsResponse](c, req).Topics[0].ErrorCode
}

func (c conn) deleteRecords(p partition, before int64) kmsg.DeleteRecordsResponseTopicPartition {
	c.Helper()
	req := &kmsg.DeleteRecordsRequest{TimeoutMillis: longWait, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: p.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.index, Offset: before}}}}}
	return call[*kmsg.DeleteRecordsResponse](c, req).Topics[0].Partitions[0]
}

func TestVersionsOfCreateTopics(t *testing.T) {
	start(t).eachVersion(kmsg.CreateTopics, func(c conn, version int16) {
		req := createRequest(unique(), 2, "retention.ms=86400000")
		created := c.create(req)
		c.expect("create", created.ErrorCode, nil)
		p := c.led(created.Topic, 2)
		c.check("the answer has the topic's id", version < 7 || created.TopicID == p.id)
		if version >= 5 {
			equal(c, "partitions", created.NumPartitions, 2)
			c.check("the answer has the config", slices.ContainsFunc(created.Configs, func(config kmsg.CreateTopicsResponseTopicConfig) bool {
				return config.Name == "retention.ms" && *config.Value == "86400000" && config.Source == int8(kmsg.ConfigSourceDynamicTopicConfig)
			}))
		}
		c.expect("create again", c.create(req).ErrorCode, kerr.TopicAlreadyExists)
	})
}

func TestCreateTopicsChecksItsInput(t *testing.T) {
	c := start(t)
	type topic = kmsg.CreateTopicsRequestTopic
	assigned := []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Partition: 0, Replicas: []int32{c.node().NodeID}}}
	taken, self := c.topic(1).topic, assigned[0].Replicas
	assign := func(replicas []int32, partitions ...int32) func(*topic) {
		return func(t *topic) {
			t.NumPartitions, t.ReplicationFactor = -1, -1
			for _, p := range partitions {
				t.ReplicaAssignment = append(t.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: p, Replicas: replicas})
			}
		}
	}
	badSetting := createRequest("", 1, "retention.ms=soon").Topics[0].Configs
	for name, test := range map[string]struct {
		change func(*topic)
		want   *kerr.Error
	}{
		"defaults":              {func(t *topic) { t.NumPartitions, t.ReplicationFactor = -1, -1 }, nil},
		"longest name":          {func(t *topic) { t.Topic += strings.Repeat("x", 249-len(t.Topic)) }, nil},
		"assignment":            {func(t *topic) { t.NumPartitions, t.ReplicationFactor, t.ReplicaAssignment = -1, -1, assigned }, nil},
		"assignment and counts": {func(t *topic) { t.ReplicaAssignment = assigned }, kerr.InvalidRequest},
		"name too long":         {func(t *topic) { t.Topic = strings.Repeat("x", 250) }, kerr.InvalidTopicException},
		"no name":               {func(t *topic) { t.Topic = "" }, kerr.InvalidTopicException},
		"two dots":              {func(t *topic) { t.Topic = ".." }, kerr.InvalidTopicException},
		"slash":                 {func(t *topic) { t.Topic = "a/b" }, kerr.InvalidTopicException},
		"no partitions":         {func(t *topic) { t.NumPartitions = 0 }, kerr.InvalidPartitions},
		"no replicas":           {func(t *topic) { t.ReplicationFactor = 0 }, kerr.InvalidReplicationFactor},

		"taken, and no partitions":         {func(t *topic) { t.Topic, t.NumPartitions = taken, 0 }, kerr.TopicAlreadyExists},
		"taken, and no replicas":           {func(t *topic) { t.Topic, t.ReplicationFactor = taken, 0 }, kerr.TopicAlreadyExists},
		"taken, and a bad setting":         {func(t *topic) { t.Topic, t.Configs = taken, badSetting }, kerr.TopicAlreadyExists},
		"a bad setting, and no partitions": {func(t *topic) { t.Configs, t.NumPartitions = badSetting, 0 }, kerr.InvalidConfig},
		"assignment out of order":          {assign(self, 1, 0), nil},
		"assignment of partition 5 alone":  {assign(self, 5), kerr.InvalidReplicaAssignment},
		"assignment of a partition twice":  {assign(self, 0, 0), kerr.InvalidReplicaAssignment},
		"assignment to nobody":             {assign(nil, 0), kerr.InvalidReplicaAssignment},
		"assignment to a broker twice":     {assign(slices.Repeat(self, 2), 0), kerr.InvalidReplicaAssignment},
		// Users' files name the brokers that they had on Kafka.
		"assignment to an unknown broker": {assign([]int32{77}, 0), differs(kerr.InvalidReplicaAssignment, nil)},
		// The bucket does the replicating, and Connect asks for 3 however many brokers there are.
		"more replicas than brokers": {func(t *topic) { t.ReplicationFactor = 3 }, differs(kerr.InvalidReplicationFactor, nil)},
	} {
		c.run(name, func(c conn) {
			req := createRequest(unique(), 1)
			test.change(&req.Topics[0])
			for _, req.ValidateOnly = range []bool{true, false} { // had the first created it, the second would fail
				c.expect("create", c.create(req).ErrorCode, test.want)
			}
		})
	}
	twice := createRequest(unique(), 1)
	twice.Topics = append(twice.Topics, twice.Topics[0])
	c.expect("one name twice", c.create(twice).ErrorCode, kerr.InvalidRequest)
}

func TestVersionsOfDeleteTopics(t *testing.T) {
	// Not beside the others: Kafka 3 drops every empty group without offsets whenever a topic is deleted.
	dial(t).eachVersion(kmsg.DeleteTopics, func(c conn, _ int16) {
		p := c.topic(1)
		c.expect("delete", c.deleteTopic(p.topic), nil)
		c.gone(p.topic)
		c.expect("delete again", c.deleteTopic(p.topic), kerr.UnknownTopicOrPartition)
	})
}

func TestRecreatedTopicIsAnotherTopic(t *testing.T) {
	c := start(t)
	old := c.topic(1)
	c.write(old, values("old"))
	deleteByID := &kmsg.DeleteTopicsRequest{TimeoutMillis: longWait, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: old.id}}}
	deleted := call[*kmsg.DeleteTopicsResponse](c, deleteByID).Topics[0]
	c.expect("delete by id", deleted.ErrorCode, nil)
	equal(c, "name", deleted.Topic, &old.topic)
	c.gone(old.topic)

	c.expect("create", c.create(createRequest(old.topic, 2)).ErrorCode, nil)
	p := c.led(old.topic, 2)
	c.check("the id is new", p.id != old.id)
	c.write(p, values("new"))
	c.expect("fetch by the old id", c.fetch(old, 0).ErrorCode, kerr.UnknownTopicID)
	c.expect("delete by the old id", call[*kmsg.DeleteTopicsResponse](c, deleteByID).Topics[0].ErrorCode, kerr.UnknownTopicID)
	c.holds(p, readUncommitted, "0:new")
}

func TestVersionsOfCreatePartitions(t *testing.T) {
	start(t).eachVersion(kmsg.CreatePartitions, func(c conn, _ int16) {
		p := c.topic(2)
		c.expect("validate", c.grow(p.topic, 9, true), nil)
		c.expect("grow", c.grow(p.topic, 3, false), nil)
		c.led(p.topic, 3)
		equal(c, "first offset of the new partition", c.write(p.sibling(2), values("a")), 0)
		c.expect("the same count", c.grow(p.topic, 3, false), kerr.InvalidPartitions)
		c.expect("validate fewer", c.grow(p.topic, 1, true), kerr.InvalidPartitions)
		c.expect("an unknown topic", c.grow(unique(), 3, false), kerr.UnknownTopicOrPartition)
	})
}

func TestVersionsOfDeleteRecords(t *testing.T) {
	start(t).eachVersion(kmsg.DeleteRecords, func(c conn, _ int16) {
		p := c.topic(1)
		c.write(p, values("a", "b", "c"))
		equal(c, "new start, inside a batch", c.deleteRecords(p, 2).LowWatermark, 2)
		equal(c, "start, which never goes back", c.deleteRecords(p, 1).LowWatermark, 2)
		c.holds(p, readUncommitted, "2:c")
		c.expect("fetch below the start", c.fetch(p, 1).ErrorCode, kerr.OffsetOutOfRange)
		equal(c, "start in a fetch", c.fetch(p, 2).LogStartOffset, 2)
		equal(c, "start in a produce", c.produce(p, values("d").bytes()).LogStartOffset, 2)
		equal(c, "seek to a time before the start", c.offset(p, 0), 2)
		c.expect("past the end", c.deleteRecords(p, 5).ErrorCode, kerr.OffsetOutOfRange)
		c.expect("negative", c.deleteRecords(p, -2).ErrorCode, kerr.OffsetOutOfRange)
		c.expect("an unknown partition", c.deleteRecords(p.sibling(1), 0).ErrorCode, kerr.UnknownTopicOrPartition)
		equal(c, "start after deleting all", c.deleteRecords(p, latest).LowWatermark, 4)
		equal(c, "next offset", c.write(p, values("e")), 4)
	})
}

func TestDeleteRecordsNeedsTheDeletePolicy(t *testing.T) {
	c := start(t)
	c.expect("compact", c.deleteRecords(c.topic(1, "cleanup.policy=compact"), 0).ErrorCode, kerr.PolicyViolation)
	c.expect("both", c.deleteRecords(c.topic(1, "cleanup.policy=compact,delete"), 0).ErrorCode, nil)
}

func TestVersionsOfDescribeLogDirs(t *testing.T) {
	c := start(t)
	p := c.topic(2)
	c.write(p, values("a"))
	c.eachVersion(kmsg.DescribeLogDirs, func(c conn, _ int16) {
		used := func(topics []kmsg.DescribeLogDirsRequestTopic) map[int32]bool {
			used := map[int32]bool{}
			for _, dir := range call[*kmsg.DescribeLogDirsResponse](c, &kmsg.DescribeLogDirsRequest{Topics: topics}).Dirs {
				for _, topic := range dir.Topics {
					for _, part := range topic.Partitions {
						if topic.Topic == p.topic {
							used[part.Partition] = part.Size > 0
						}
					}
				}
			}
			return used
		}
		becomes(c, "all", func() map[int32]bool { return used(nil) }, map[int32]bool{0: true, 1: false})
		equal(c, "one", used([]kmsg.DescribeLogDirsRequestTopic{{Topic: p.topic, Partitions: []int32{0}}}), map[int32]bool{0: true})
	})
}

func TestCreatePartitionsChecksItsAssignment(t *testing.T) {
	c := start(t)
	p, self := c.topic(1), c.node().NodeID
	for _, replicas := range [][]int32{{}, {self, self}} {
		req := &kmsg.CreatePartitionsRequest{TimeoutMillis: longWait, Topics: []kmsg.CreatePartitionsRequestTopic{{
			Topic: p.topic, Count: 2, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: replicas}}}}}
		c.expect("grow", call[*kmsg.CreatePartitionsResponse](c, req).Topics[0].ErrorCode, kerr.InvalidReplicaAssignment)
	}
}
