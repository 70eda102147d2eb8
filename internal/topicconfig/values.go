package topicconfig

import (
	"cmp"
	"strconv"
	"strings"
)

// Values is the settings that have an effect, as they stand for one topic.
type Values struct {
	// Delete and Compact are the parts of cleanup.policy. Both wait while the topic is being copied.
	Delete, Compact bool
	// RetentionMs and RetentionBytes are negative for no limit.
	RetentionMs, RetentionBytes int64
	SegmentBytes, SegmentMs     int64

	DeleteRetentionMs                      int64
	MinCompactionLagMs, MaxCompactionLagMs int64
	MinCleanableDirtyRatio                 float64

	Compression                               string
	GzipLevel, LZ4Level, ZstdLevel            int
	MaxMessageBytes                           int
	LogAppendTime                             bool
	TimestampBeforeMaxMs, TimestampAfterMaxMs int64
	DownConversion                            bool
	SchemaCheck                               string

	Table                           string
	TableCommitMs, TableRetentionMs int64
}

var defaults = resolve(nil, nil)

// Resolve returns a topic's values, given its own settings and the cluster's. Both were normalized.
func Resolve(topic, cluster map[string]string) Values {
	if len(topic) == 0 && len(cluster) == 0 {
		return defaults
	}
	return resolve(topic, cluster)
}

// Quick reports whether a topic's records are acknowledged from etcd. The agents' flags count only if nothing is set.
func Quick(topic, cluster map[string]string, byFlags bool) bool {
	value := cmp.Or(topic[AckAfter], cluster[AckAfter])
	return value == AfterEtcd || value == "" && byFlags
}

func resolve(topic, cluster map[string]string) Values {
	text := func(name string) string { return byName[name].Value(topic, cluster) }
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(text(name), 10, 64)
		return n
	}
	timestampLimit := func(name string) int64 {
		const older = "message.timestamp.difference.max.ms"
		if topic[name] == "" && topic[older] != "" {
			return number(older)
		}
		return number(name)
	}
	ratio, _ := strconv.ParseFloat(text("min.cleanable.dirty.ratio"), 64)
	cleans := func(way string) bool { return topic[CopyOf] == "" && strings.Contains(text("cleanup.policy"), way) }
	return Values{
		Delete: cleans("delete"), Compact: cleans("compact"),
		RetentionMs: number("retention.ms"), RetentionBytes: number("retention.bytes"),
		SegmentBytes: number("segment.bytes"), SegmentMs: number("segment.ms"),
		DeleteRetentionMs:  number("delete.retention.ms"),
		MinCompactionLagMs: number("min.compaction.lag.ms"), MaxCompactionLagMs: number("max.compaction.lag.ms"),
		MinCleanableDirtyRatio: ratio,
		Compression:            text("compression.type"),
		GzipLevel:              int(number("compression.gzip.level")),
		LZ4Level:               int(number("compression.lz4.level")),
		ZstdLevel:              int(number("compression.zstd.level")),
		MaxMessageBytes:        int(number("max.message.bytes")),
		LogAppendTime:          text("message.timestamp.type") == "LogAppendTime",
		TimestampBeforeMaxMs:   timestampLimit("message.timestamp.before.max.ms"),
		TimestampAfterMaxMs:    timestampLimit("message.timestamp.after.max.ms"),
		DownConversion:         text("message.downconversion.enable") == "true",
		SchemaCheck:            text(SchemaCheck),
		Table:                  text(Table), TableCommitMs: number(TableCommit), TableRetentionMs: number(TableRetention),
	}
}
