package sdk

import (
	"crypto/tls"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Option configures a [Producer], a [Consumer] or an [Admin]. Later options
// override earlier ones. Each client ignores the options of the others, so one
// list can serve all three.
type Option func(*config) error

// Settings takes settings under Kafka's names, such as "linger.ms".
func Settings(settings map[string]string) Option {
	return func(c *config) error {
		for _, name := range slices.Sorted(maps.Keys(settings)) {
			if err := c.set(name, settings[name]); err != nil {
				return err
			}
		}
		return nil
	}
}

func setting(name, value string) Option {
	return func(c *config) error { return c.set(name, value) }
}
func intSetting(name string, n int) Option { return setting(name, strconv.Itoa(n)) }
func millisSetting(name string, d time.Duration) Option {
	return setting(name, strconv.FormatInt(d.Milliseconds(), 10))
}

func direct(apply func(*config)) Option {
	return func(c *config) error { apply(c); return nil }
}

// Brokers sets bootstrap.servers. The default is 127.0.0.1:9092.
func Brokers(addrs ...string) Option { return setting("bootstrap.servers", strings.Join(addrs, ",")) }

// ClientID sets client.id.
func ClientID(id string) Option { return setting("client.id", id) }

// Zone sets client.rack: Millrace then keeps the client's traffic in that zone.
func Zone(zone string) Option { return setting("client.rack", zone) }

// RequestTimeout sets request.timeout.ms.
func RequestTimeout(d time.Duration) Option { return millisSetting("request.timeout.ms", d) }

// ConnectionsMaxIdle sets connections.max.idle.ms.
func ConnectionsMaxIdle(d time.Duration) Option { return millisSetting("connections.max.idle.ms", d) }

// Retries sets retries.
func Retries(n int) Option { return intSetting("retries", n) }

// Logger receives what the client handles by itself: as warnings, retries, dead letters, failed automatic
// commits, lost records and topics made again; at debug level, connections and rebalances. The default is silence.
func Logger(logger *slog.Logger) Option { return direct(func(c *config) { c.logger = logger }) }

// TLS encrypts connections. A nil cfg trusts the system's certificate authorities.
func TLS(cfg *tls.Config) Option {
	return direct(func(c *config) { c.security.useTLS, c.security.baseTLS = true, cfg })
}

// Mechanism is a value of sasl.mechanism.
type Mechanism string

// The SASL mechanisms.
const (
	Plain       Mechanism = "PLAIN"
	ScramSHA256 Mechanism = "SCRAM-SHA-256"
	ScramSHA512 Mechanism = "SCRAM-SHA-512"
	// OAuthBearer is chosen by [ClientCredentials] and [BearerToken].
	OAuthBearer Mechanism = "OAUTHBEARER"
)

// SASL logs in with a user name and a password.
func SASL(mechanism Mechanism, user, password string) Option {
	return func(c *config) error {
		c.security.useSASL, c.security.user, c.security.password = true, user, password
		return c.set("sasl.mechanism", string(mechanism))
	}
}

// AckLevel is a value of acks.
type AckLevel string

// What a producer waits for. On Millrace, AckLeader is as durable as AckAll.
const (
	AckAll    AckLevel = "all"
	AckLeader AckLevel = "1"
	AckNone   AckLevel = "0"
)

// Acks sets acks.
func Acks(level AckLevel) Option { return setting("acks", string(level)) }

// Codec is a value of compression.type.
type Codec string

// The compression codecs.
const (
	Uncompressed Codec = "none"
	Gzip         Codec = "gzip"
	Snappy       Codec = "snappy"
	LZ4          Codec = "lz4"
	Zstd         Codec = "zstd"
)

// Compression sets compression.type.
func Compression(codec Codec) Option { return setting("compression.type", string(codec)) }

// BatchSize sets batch.size.
func BatchSize(bytes int) Option { return intSetting("batch.size", bytes) }

// Linger sets linger.ms.
func Linger(d time.Duration) Option { return millisSetting("linger.ms", d) }

// BufferMemory sets buffer.memory.
func BufferMemory(bytes int) Option { return intSetting("buffer.memory", bytes) }

// MaxRequestSize sets max.request.size.
func MaxRequestSize(bytes int) Option { return intSetting("max.request.size", bytes) }

// DeliveryTimeout sets delivery.timeout.ms.
func DeliveryTimeout(d time.Duration) Option { return millisSetting("delivery.timeout.ms", d) }

// Idempotence sets enable.idempotence.
func Idempotence(on bool) Option { return setting("enable.idempotence", strconv.FormatBool(on)) }

// TransactionalID sets transactional.id. Such a producer sends only through [Producer.Transact].
func TransactionalID(id string) Option { return setting("transactional.id", id) }

// TransactionTimeout sets transaction.timeout.ms.
func TransactionTimeout(d time.Duration) Option { return millisSetting("transaction.timeout.ms", d) }

// StickyPartitioning sends records without a key to one partition until its
// batch leaves, instead of round-robin.
func StickyPartitioning() Option { return direct(func(c *config) { c.sticky = true }) }

// Topics names the topics to consume: a share of their partitions in a [Group], or else all.
func Topics(topics ...string) Option {
	return direct(func(c *config) { c.topics = slices.Concat(c.topics, topics) })
}

// Partitions names partitions to consume outside any group. Repeat it for several topics.
func Partitions(topic string, partitions ...int32) Option {
	return direct(func(c *config) {
		for _, partition := range partitions {
			c.partitions = append(c.partitions, TopicPartition{topic, partition})
		}
	})
}

// Group sets group.id. The empty string means no group.
func Group(id string) Option { return setting("group.id", id) }

// StartAt says where to begin in a partition that has no committed offset.
// Unless it is [Latest], it also makes earliest the default of auto.offset.reset.
func StartAt(position Position) Option { return direct(func(c *config) { c.start = &position }) }

// UntilEnd stops a consumer at the end that each partition had when the consumer took it up.
func UntilEnd() Option { return direct(func(c *config) { c.untilEnd = true }) }

// ResetPolicy is a value of auto.offset.reset.
type ResetPolicy string

// Where a consumer goes when it has no offset, or one that is out of range.
const (
	ResetEarliest ResetPolicy = "earliest"
	ResetLatest   ResetPolicy = "latest"
	ResetNone     ResetPolicy = "none"
)

// AutoOffsetReset sets auto.offset.reset.
func AutoOffsetReset(policy ResetPolicy) Option { return setting("auto.offset.reset", string(policy)) }

// SessionTimeout sets session.timeout.ms.
func SessionTimeout(d time.Duration) Option { return millisSetting("session.timeout.ms", d) }

// HeartbeatInterval sets heartbeat.interval.ms.
func HeartbeatInterval(d time.Duration) Option { return millisSetting("heartbeat.interval.ms", d) }

// MaxPollInterval sets max.poll.interval.ms.
func MaxPollInterval(d time.Duration) Option { return millisSetting("max.poll.interval.ms", d) }

// MaxPollRecords sets max.poll.records.
func MaxPollRecords(n int) Option { return intSetting("max.poll.records", n) }

// AutoCommit sets enable.auto.commit.
func AutoCommit(on bool) Option { return setting("enable.auto.commit", strconv.FormatBool(on)) }

// AutoCommitInterval sets auto.commit.interval.ms.
func AutoCommitInterval(d time.Duration) Option { return millisSetting("auto.commit.interval.ms", d) }

// FetchMaxBytes sets fetch.max.bytes.
func FetchMaxBytes(bytes int) Option { return intSetting("fetch.max.bytes", bytes) }

// IsolationLevel is a value of isolation.level.
type IsolationLevel string

// ReadCommitted hides the records of open and aborted transactions; ReadUncommitted shows them.
const (
	ReadUncommitted IsolationLevel = "read_uncommitted"
	ReadCommitted   IsolationLevel = "read_committed"
)

// Isolation sets isolation.level.
func Isolation(level IsolationLevel) Option { return setting("isolation.level", string(level)) }

// AcquireMode is a value of share.acquire.mode.
type AcquireMode string

// With BatchOptimized, the default, a [ShareConsumer] locks whole batches, and the next while it works.
// With RecordLimit it locks only what a poll returns, which suits work that takes long.
const (
	BatchOptimized AcquireMode = "batch_optimized"
	RecordLimit    AcquireMode = "record_limit"
)

// Acquire sets share.acquire.mode.
func Acquire(mode AcquireMode) Option { return setting("share.acquire.mode", string(mode)) }

// OnAssigned is called with the partitions that a group member gains, before any
// is read: the place to [Consumer.Seek]. Rebalance callbacks never run while
// polled records are being handled, except by [Workers] in other partitions,
// and must not poll or close the consumer.
func OnAssigned(fn func([]TopicPartition)) Option {
	return direct(func(c *config) { c.onAssigned = fn })
}

// OnRevoked is called with the partitions that a member is about to give up,
// also on Close: the last chance to [Consumer.Commit].
func OnRevoked(fn func([]TopicPartition)) Option { return direct(func(c *config) { c.onRevoked = fn }) }

// OnLost is called with partitions that the group has already taken away.
// It is too late to commit them.
func OnLost(fn func([]TopicPartition)) Option { return direct(func(c *config) { c.onLost = fn }) }

// OnDecodeError takes the records that do not decode, which would otherwise be
// returned as errors. If fn returns nil the consumer moves on. If not, that
// error is returned and the record stays next in line.
func OnDecodeError(fn func(*DecodeError) error) Option {
	return direct(func(c *config) { c.onDecodeError = fn })
}
