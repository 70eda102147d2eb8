package topicconfig

import (
	"math"
	"strconv"
	"time"
)

// The settings in Cluster.
var (
	OffsetRetention = &Setting{
		ClusterName: "offsets.retention.minutes", Type: Int, Default: "10080", min: 1, max: int64(math.MaxInt64 / time.Minute),
		Flag: "--offsets-retention-ms", unit: time.Minute, Effect: "How long a group's unused offsets are kept."}
	ProducerExpiry = &Setting{
		ClusterName: "producer.id.expiration.ms", Type: Long, Default: "86400000", min: 1000, max: int64(math.MaxInt64 / time.Millisecond),
		Flag: "--producer-id-expiration-ms", unit: time.Millisecond, Effect: "How long an idle producer's sequences are remembered."}
	TransactionalIDExpiry = &Setting{
		ClusterName: "transactional.id.expiration.ms", Type: Long, Default: "604800000", min: 1000, max: int64(math.MaxInt64 / time.Millisecond),
		Flag: "--transactional-id-expiration-ms", unit: time.Millisecond, Effect: "How long an idle transactional id is remembered."}

	UndoGrace = &Setting{ClusterName: "millrace.undo.ms", Type: Long, Default: "3600000", max: 30 * 24 * 3600_000,
		Effect: "How long deleted topics and records can be [restored](operations.md#undo). 0 turns that off."}

	DeadLetterPrefix = &Setting{ClusterName: "errors.deadletterqueue.topic.name.prefix", Type: String, Default: "dlq.",
		Effect: "What the name of a share group's dead-letter topic must begin with."}
	DeadLetterCreation = &Setting{ClusterName: "errors.deadletterqueue.auto.create.topics.enable", Type: Bool, Default: "false",
		Effect: "Whether a dead-letter topic that is missing is created."}

	QuickRate = &Setting{ClusterName: "millrace.quick.bytes.per.second", Type: Int, Default: "4194304", max: 64 << 20,
		Effect: "How fast quick topics may write to etcd, in batches as producers send them. Each agent has an equal share."}
	QuickBurst = &Setting{ClusterName: "millrace.quick.burst.bytes", Type: Int, Default: "67108864", max: 256 << 20,
		Effect: "How much of that rate can be saved up; at most a sixteenth of etcd's quota."}
	QuickResting = &Setting{ClusterName: "millrace.quick.resting.bytes", Type: Int, Default: "134217728", max: 512 << 20,
		Effect: "How much may wait in etcd for the backup; at most a sixteenth of its quota."}
)

// Cluster lists the settings that only the cluster has, and so have no Name. They are kept with its defaults
// for topics, from format 2. A row here is all that the config API, the command line and the manual need.
var Cluster = []*Setting{OffsetRetention, ProducerExpiry, TransactionalIDExpiry, UndoGrace, DeadLetterPrefix, DeadLetterCreation, QuickRate, QuickBurst, QuickResting}

// Number returns the value of a setting of the cluster's, given those that were altered.
func (s *Setting) Number(altered map[string]string) int64 {
	n, _ := strconv.ParseInt(s.Value(nil, altered), 10, 64)
	return n
}

// Duration reads a normalized value of a setting that has a Flag.
func (s *Setting) Duration(value string) time.Duration {
	n, _ := strconv.ParseInt(value, 10, 64)
	return time.Duration(n) * s.unit
}

// DefaultDuration is Duration of the default.
func (s *Setting) DefaultDuration() time.Duration { return s.Duration(s.Default) }

// Text is the inverse of Duration.
func (s *Setting) Text(d time.Duration) string { return strconv.FormatInt(int64(d/s.unit), 10) }
