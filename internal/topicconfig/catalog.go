// Package topicconfig knows Kafka's topic settings: their names, defaults and valid values, and the
// cluster-wide setting that each falls back on. It also knows those that only the cluster has, and those of groups.
package topicconfig

import (
	"math"
	"strconv"
	"time"
)

// Type is a setting's type, numbered as in DescribeConfigs.
type Type int8

// The types that topic settings have.
const (
	Bool   Type = 1
	String Type = 2
	Int    Type = 3
	Long   Type = 5
	Double Type = 6
	List   Type = 7
)

// Setting is one setting of topics, or of the cluster alone.
type Setting struct {
	Name string
	// ClusterName is the cluster-wide setting that stands in if the topic does not set it. It may be empty.
	ClusterName string
	Type        Type
	Default     string
	// Effect says what the setting does here. It is empty for one that is kept but does nothing.
	Effect string
	// Retired marks a setting that Kafka 4 has dropped. It is accepted, and shown only where it is set.
	Retired bool
	// Flag is the agent's flag for one in Cluster that is a time, counted in unit.
	Flag string

	unit     time.Duration
	min, max int64
	choices  []string
	check    func(string) error
}

// AckAfter is the setting that makes a topic quick, and the others are its values.
const AckAfter, AfterBucket, AfterEtcd = "millrace.ack.after", "bucket", "etcd"

// SchemaCheck is the setting that has values checked against the registry, and the others are its values.
const SchemaCheck, CheckOff, CheckID, CheckContent = "millrace.schema.check", "off", "id", "content"

// Table is the setting that makes a topic a table, and the others are its values.
const Table, TableOff, TableRaw, TableJSON, TableSchema = "millrace.table", "off", "raw", "json", "schema"

// TableCommit and TableRetention are the other settings of a table.
const TableCommit, TableRetention = Table + ".commit.ms", Table + ".retention.ms"

// TakesDeadLetters is the setting by which a topic opts in to them.
const TakesDeadLetters = "errors.deadletterqueue.group.enable"

// CopyOf is the setting that a topic has while it is being copied.
const CopyOf = "millrace.copy.of"

var never = strconv.FormatInt(math.MaxInt64, 10)

// All lists every topic setting, by name.
var All = []Setting{
	{Name: "cleanup.policy", ClusterName: "log.cleanup.policy", Type: List, Default: "delete", choices: []string{"compact", "delete"},
		Effect: "`delete` applies retention; `compact` keeps each key's last record. A topic may have both."},
	{Name: "compression.gzip.level", ClusterName: "compression.gzip.level", Type: Int, Default: "-1", min: -1, max: 9,
		Effect: "The level when `compression.type` is `gzip`."},
	{Name: "compression.lz4.level", ClusterName: "compression.lz4.level", Type: Int, Default: "9", min: 1, max: 17,
		Effect: "The level when `compression.type` is `lz4`; the nearest that the encoder has."},
	{Name: "compression.type", ClusterName: "compression.type", Type: String, Default: "producer",
		choices: []string{"uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"},
		Effect:  "The codec that consumers get. `producer` keeps what the producer sent."},
	{Name: "compression.zstd.level", ClusterName: "compression.zstd.level", Type: Int, Default: "3", min: -131072, max: 22,
		Effect: "The level when `compression.type` is `zstd`; the nearest that the encoder has."},
	{Name: "delete.retention.ms", ClusterName: "log.cleaner.delete.retention.ms", Type: Long, Default: "86400000",
		Effect: "How long key compaction keeps a tombstone."},
	{Name: TakesDeadLetters, Type: Bool, Default: "false", Effect: "Whether share groups may write their [dead letters](queues.md#dead-letters) here."},
	{Name: "file.delete.delay.ms", ClusterName: "log.segment.delete.delay.ms", Type: Long, Default: "60000"},
	{Name: "flush.messages", ClusterName: "log.flush.interval.messages", Type: Long, Default: never, min: 1},
	{Name: "flush.ms", ClusterName: "log.flush.interval.ms", Type: Long, Default: never},
	{Name: "follower.replication.throttled.replicas", Type: List},
	{Name: "index.interval.bytes", ClusterName: "log.index.interval.bytes", Type: Int, Default: "4096"},
	{Name: "leader.replication.throttled.replicas", Type: List},
	{Name: "local.retention.bytes", ClusterName: "log.local.retention.bytes", Type: Long, Default: "-2", min: -2},
	{Name: "local.retention.ms", ClusterName: "log.local.retention.ms", Type: Long, Default: "-2", min: -2},
	{Name: "max.compaction.lag.ms", ClusterName: "log.cleaner.max.compaction.lag.ms", Type: Long, Default: never, min: 1,
		Effect: "The age at which a record is compacted whatever the dirty ratio. It must be sealed first: see `segment.ms`."},
	{Name: "max.message.bytes", ClusterName: "message.max.bytes", Type: Int, Default: "1048588",
		Effect: "The largest batch, after any compression."},
	{Name: "message.downconversion.enable", Type: Bool, Default: "true", Retired: true,
		Effect: "Whether Fetch versions 0 to 3 may read the topic."},
	{Name: "message.format.version", Type: String, Default: "3.0-IV1", Retired: true},
	{Name: "message.timestamp.after.max.ms", ClusterName: "log.message.timestamp.after.max.ms", Type: Long, Default: "3600000",
		Effect: "How far ahead of the agent's clock a record's time may be."},
	{Name: "message.timestamp.before.max.ms", ClusterName: "log.message.timestamp.before.max.ms", Type: Long, Default: never,
		Effect: "How far behind the agent's clock a record's time may be."},
	{Name: "message.timestamp.difference.max.ms", Type: Long, Default: never, Retired: true,
		Effect: "Stands in for either of the two settings above that the topic does not set."},
	{Name: "message.timestamp.type", ClusterName: "log.message.timestamp.type", Type: String, Default: "CreateTime",
		choices: []string{"CreateTime", "LogAppendTime"}, Effect: "Whether records keep the producer's time or get the agent's."},
	{Name: AckAfter, ClusterName: AckAfter, Type: String, Default: AfterBucket, choices: []string{AfterBucket, AfterEtcd},
		Effect: "Where a record must be before it is acknowledged. `etcd` makes a [quick topic](guarantees.md#quick-topics)."},
	{Name: SchemaCheck, Type: String, Default: CheckOff, choices: []string{CheckOff, CheckID, CheckContent},
		Effect: "`id` takes only values with an id of the subject `TOPIC-value`; `content` also [decodes them](schemas.md#checking-records)."},
	{Name: Table, Type: String, Default: TableOff, choices: []string{TableOff, TableRaw, TableJSON, TableSchema},
		Effect: "Whether the topic is also [an Iceberg table](tables.md), and how its values become columns."},
	{Name: TableCommit, Type: Long, Default: "60000", min: 1000, max: 3_600_000, Effect: "How often new records are added to the table; at least 10 s, or 1 s in `dev`."},
	{Name: TableRetention, Type: Long, Default: "-1", min: -1, Effect: "How long the table keeps rows, in whole days by their timestamps; -1 for ever."},
	{Name: CopyOf, Type: String, Effect: "The cluster that the topic is [being copied](migrate.md) from. Only `millrace migrate` sets and removes it."},
	{Name: "min.cleanable.dirty.ratio", ClusterName: "log.cleaner.min.cleanable.ratio", Type: Double, Default: "0.5",
		Effect: "The share of a partition that must be new before it is compacted again."},
	{Name: "min.compaction.lag.ms", ClusterName: "log.cleaner.min.compaction.lag.ms", Type: Long, Default: "0",
		Effect: "The age below which a record is not compacted."},
	{Name: "min.insync.replicas", ClusterName: "min.insync.replicas", Type: Int, Default: "1", min: 1},
	{Name: "preallocate", ClusterName: "log.preallocate", Type: Bool, Default: "false"},
	{Name: "remote.log.copy.disable", Type: Bool, Default: "false"},
	{Name: "remote.log.delete.on.disable", Type: Bool, Default: "false"},
	{Name: "remote.storage.enable", Type: Bool, Default: "false"},
	{Name: "retention.bytes", ClusterName: "log.retention.bytes", Type: Long, Default: "-1", min: math.MinInt64,
		Effect: "The size to which a partition is cut back, as consumers get it; -1 for no limit."},
	{Name: "retention.ms", ClusterName: "log.retention.ms", Type: Long, Default: "604800000", min: -1,
		Effect: "How long records are kept; -1 for ever."},
	{Name: "segment.bytes", ClusterName: "log.segment.bytes", Type: Int, Default: "134217728", min: 14,
		Effect: "The size at which a partition's data is sealed into a segment; taken to lie between 1 MiB and 1 GiB."},
	{Name: "segment.index.bytes", ClusterName: "log.index.size.max.bytes", Type: Int, Default: "10485760", min: 4},
	{Name: "segment.jitter.ms", ClusterName: "log.roll.jitter.ms", Type: Long, Default: "0"},
	{Name: "segment.ms", ClusterName: "log.roll.ms", Type: Long, Default: "21600000", min: 1,
		Effect: "The age at which a partition's data is sealed into a segment; at least 5 minutes for `agent`, and 1 s for `dev`."},
	{Name: "unclean.leader.election.enable", ClusterName: "unclean.leader.election.enable", Type: Bool, Default: "false"},
}

var byName, byClusterName = func() (map[string]*Setting, map[string]*Setting) {
	topic, cluster := map[string]*Setting{}, map[string]*Setting{}
	for i := range All {
		s := &All[i]
		topic[s.Name] = s
		if s.ClusterName != "" {
			cluster[s.ClusterName] = s
		}
	}
	for _, s := range Cluster {
		cluster[s.ClusterName] = s
	}
	return topic, cluster
}()

// Named returns the topic setting with this name, or nil.
func Named(name string) *Setting { return byName[name] }

// ClusterNamed returns the setting with this cluster-wide name, or nil.
func ClusterNamed(name string) *Setting { return byClusterName[name] }

// Value returns the setting's value, given the topic's own settings and the cluster's.
func (s *Setting) Value(topic, cluster map[string]string) string {
	if value, ok := topic[s.Name]; ok {
		return value
	}
	if value, ok := cluster[s.ClusterName]; ok {
		return value
	}
	return s.Default
}
