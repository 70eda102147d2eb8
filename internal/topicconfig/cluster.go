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
)

// Cluster lists the settings that only the cluster has, and so have no Name. They are kept with its defaults
// for topics, from format 2. A row here is all that the config API, the command line and the manual need.
var Cluster = []*Setting{OffsetRetention, ProducerExpiry, TransactionalIDExpiry}

// Duration reads a normalized value of a setting that has a Flag.
func (s *Setting) Duration(value string) time.Duration {
	n, _ := strconv.ParseInt(value, 10, 64)
	return time.Duration(n) * s.unit
}

// DefaultDuration is Duration of the default.
func (s *Setting) DefaultDuration() time.Duration { return s.Duration(s.Default) }

// Text is the inverse of Duration.
func (s *Setting) Text(d time.Duration) string { return strconv.FormatInt(int64(d/s.unit), 10) }
