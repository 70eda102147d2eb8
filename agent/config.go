package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// Config sets up an agent. Start from DefaultConfig or DevConfig, since zero is seldom a sensible
// value. Errors name a field by its flag; docs/configuration.md describes each.
type Config struct {
	// DataDir, if set, holds an etcd that runs in this process, and the bucket unless Store is set.
	DataDir string
	Etcd    EtcdConfig

	// Store is the bucket's URL: s3://, minio:// or file://; gs:// and azblob:// too, if the program imports their packages.
	Store string
	// StoreOptions holds the bucket's credentials, CA and encryption, if the defaults will not do.
	StoreOptions objectstore.Options
	// WrapBucket, if set, goes around the opened bucket, for instance to inject faults.
	WrapBucket func(objectstore.Bucket) objectstore.Bucket

	// Listen holds a host:port for each Kafka listener. Port 0 picks a free one. Each may have its protocol
	// before it, as in "SASL_SSL://0.0.0.0:9094". Otherwise Security decides.
	Listen []string
	// Advertise holds what each listener's clients are told to connect to. It defaults to Listen.
	Advertise []string
	// AdvertiseWait is how long the first of those may take to lead to this agent, once no other agent has it. Until then
	// the others keep the slots. Zero takes them at once, whoever has the address.
	AdvertiseWait time.Duration
	// HTTP is the host:port of health checks, metrics and the console. Empty turns them off.
	// With "http://" before it they stay without TLS, although there is a certificate.
	HTTP string
	// HTTPHosts are more host names under which the console answers when there is no authentication.
	HTTPHosts []string
	// ConsoleWrites lets the console change things, as far as its user's ACLs allow.
	ConsoleWrites bool
	// Pprof adds Go's profiles to that, under /debug/pprof/.
	Pprof bool

	// Zone is where this agent runs. ZoneSubnets gives the zones of clients whose ids name none.
	Zone        string
	ZoneSubnets map[netip.Prefix]string

	// Linger is the time that earns one upload, and BatchSize the bytes that need no earning.
	Linger    time.Duration
	BatchSize int64
	// BufferMemory bounds the records on their way in, and CacheSize those kept for consumers.
	BufferMemory, CacheSize int64

	AutoCreateTopics  bool
	DefaultPartitions int32
	// AckAfter is the default of the topic setting millrace.ack.after: "bucket", which empty means too, or "etcd".
	// It is a cluster setting, which one agent cannot weaken.
	AckAfter string
	// InitialRebalanceDelay is how long a new group waits for more members.
	InitialRebalanceDelay time.Duration
	// OffsetRetention is how long a group's offsets outlive their use. It, ProducerExpiry and TransactionalIDExpiry
	// are cluster settings, which one agent cannot shorten.
	OffsetRetention time.Duration
	// MaxTransactionTimeout caps a producer's transaction.timeout.ms.
	MaxTransactionTimeout time.Duration
	// ProducerExpiry and TransactionalIDExpiry are how long idle ones are remembered.
	ProducerExpiry, TransactionalIDExpiry time.Duration

	// MaxIdle is how long a connection may be silent.
	MaxIdle                                  time.Duration
	MaxConnections, MaxConnectionsPerAddress int

	Security SecurityConfig
	// AuditTopicDays, unless it is zero, sends the audit trail to the topic __millrace_audit too, and keeps it there so long.
	AuditTopicDays int

	// Logger may be nil, for silence.
	Logger *slog.Logger
}

// EtcdConfig says how to reach etcd.
type EtcdConfig struct {
	URLs []string
	// Prefix lets several clusters share one etcd.
	Prefix                    string
	CAFile, CertFile, KeyFile string
	User, Password            string
	// Shared leaves etcd's history, defragmentation and alarms to whoever runs it.
	Shared bool
	// QuotaBytes is etcd's quota, for versions before 3.6, which do not tell.
	QuotaBytes int64
}

// DefaultConfig returns the settings of `millrace agent`. Etcd.URLs and Store remain to be set.
func DefaultConfig() Config {
	return Config{
		Etcd:   EtcdConfig{Prefix: metadata.DefaultPrefix, QuotaBytes: metadata.DefaultQuotaBytes},
		Listen: []string{"127.0.0.1:9092"}, HTTP: "127.0.0.1:8080",
		AdvertiseWait: 45 * time.Second, // Kubernetes caches a name for 30 s
		Linger:        100 * time.Millisecond, BatchSize: 8 << 20, BufferMemory: 128 << 20, CacheSize: 256 << 20,
		AutoCreateTopics: true, DefaultPartitions: 1, AckAfter: topicconfig.AfterBucket,
		InitialRebalanceDelay: 3 * time.Second, OffsetRetention: topicconfig.OffsetRetention.DefaultDuration(), MaxTransactionTimeout: 15 * time.Minute,
		ProducerExpiry: topicconfig.ProducerExpiry.DefaultDuration(), TransactionalIDExpiry: topicconfig.TransactionalIDExpiry.DefaultDuration(),
		MaxIdle: 9 * time.Minute, MaxConnections: 20_000, MaxConnectionsPerAddress: 10_000,
	}
}

// DevConfig returns the settings of `millrace dev`: etcd and the bucket both lie in dir, and waits are short.
func DevConfig(dir string) Config {
	c := DefaultConfig()
	c.DataDir, c.Linger, c.InitialRebalanceDelay, c.ConsoleWrites = dir, 2*time.Millisecond, 0, true
	return c
}

// The bounds of the sizes in a Config.
const (
	minBatchSize, maxBatchSize = 1 << 10, 256 << 20
	minMemory                  = 1 << 20
	// maxLinger leaves a flush time to be stored within the 30 s that clients wait by default.
	maxLinger = 5 * time.Second
)

// Check says what Start would find wrong with the settings themselves.
func (c *Config) Check() error {
	return firstError(
		within("--batch-size", c.BatchSize, minBatchSize, maxBatchSize),
		within("--buffer-memory", c.BufferMemory, minMemory, math.MaxInt64),
		within("--cache-size", c.CacheSize, minMemory, math.MaxInt64),
		within("--linger-ms", c.Linger, 0, maxLinger),
		within("--advertise-wait-ms", c.AdvertiseWait, 0, time.Hour),
		within("--default-partitions", c.DefaultPartitions, 1, state.MaxPartitions),
		within("--group-initial-rebalance-delay-ms", c.InitialRebalanceDelay, 0, time.Hour),
		within("--offsets-retention-ms", c.OffsetRetention, time.Second, math.MaxInt64),
		within("--transaction-max-timeout-ms", c.MaxTransactionTimeout, time.Millisecond, math.MaxInt32*time.Millisecond),
		within("--producer-id-expiration-ms", c.ProducerExpiry, time.Second, math.MaxInt64),
		within("--transactional-id-expiration-ms", c.TransactionalIDExpiry, time.Second, math.MaxInt64),
		within("--connections-max-idle-ms", c.MaxIdle, time.Millisecond, math.MaxInt64),
		within("--max-connections", c.MaxConnections, 1, math.MaxInt),
		within("--max-connections-per-address", c.MaxConnectionsPerAddress, 1, math.MaxInt),
		unless(slices.Contains([]string{"", topicconfig.AfterBucket, topicconfig.AfterEtcd}, c.AckAfter), fmt.Sprintf("--ack-after is %q: make it bucket or etcd", c.AckAfter)),
		unless(c.AckAfter != topicconfig.AfterEtcd || !c.Etcd.Shared, "--ack-after etcd would put records in an etcd that others use too: give the cluster its own, and drop --etcd-shared"),
		unless(len(c.Listen) > 0, "no listener: pass --listen HOST:PORT"),
		unless(len(c.Advertise) == 0 || len(c.Advertise) == len(c.Listen), "--advertise needs one address for each of --listen, in the same order"),
		unless(c.DataDir == "" || len(c.Etcd.URLs) == 0, "a data directory has its own etcd: give either that or etcd's URLs"),
		unless(c.DataDir != "" || c.Store != "", "no bucket given: pass --store s3://BUCKET/PREFIX, minio://HOST:PORT/BUCKET or file:///DIR"),
		within("--audit-topic-days", c.AuditTopicDays, 0, maxAuditDays),
		c.checkProtocols(),
		c.checkSecurity(),
	)
}

func within[T ~int | ~int32 | ~int64](flag string, value, least, most T) error {
	switch {
	case value < least:
		return fmt.Errorf("%s is %v: make it at least %v", flag, value, least)
	case value > most:
		return fmt.Errorf("%s is %v: make it at most %v", flag, value, most)
	}
	return nil
}

func unless(ok bool, message string) error {
	if ok {
		return nil
	}
	return errors.New(message)
}

func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}
