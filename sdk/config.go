package sdk

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// minMetadataAge lets franz-go learn of a change of leader at once.
const minMetadataAge = 100 * time.Millisecond

type config struct {
	given map[string]bool // the settings that the user named

	brokers                       []string
	clientID, zone                string
	requestTimeout                time.Duration
	maxIdle                       time.Duration
	retries                       int
	retryBackoff, maxRetryBackoff time.Duration
	metadataMaxAge                time.Duration
	dialTimeout                   time.Duration
	autoCreate                    bool // as given; otherwise producers create topics and consumers do not
	security                      security
	registry                      registry
	logger                        *slog.Logger

	acks                                  AckLevel
	codec                                 Codec
	level, gzipLevel, lz4Level, zstdLevel int // 0 is the codec's default
	batchSize                             int
	linger                                time.Duration
	bufferMemory                          int
	maxRequestSize                        int
	deliveryTimeout                       time.Duration
	idempotent, sticky                    bool
	transactionalID                       string
	transactionTimeout                    time.Duration

	topics             []string
	partitions         []TopicPartition
	group              string
	joining            joining
	start              *Position
	untilEnd           bool
	reset              ResetPolicy
	sessionTimeout     time.Duration
	heartbeatInterval  time.Duration
	maxPollInterval    time.Duration
	maxPollRecords     int
	autoCommit         bool
	autoCommitInterval time.Duration
	fetchMinBytes      int
	fetchMaxWait       time.Duration
	fetchMaxBytes      int
	partitionMaxBytes  int
	isolation          IsolationLevel
	acquireMode        AcquireMode
	acknowledgement    string

	workers     int
	ordering    Ordering
	policy      RetryPolicy
	deadLetters string

	onAssigned, onRevoked, onLost func([]TopicPartition)
	onDecodeError                 func(*DecodeError) error

	hooks      []kgo.Hook
	connection []kgo.Opt // what every client needs, made from the above
}

// newConfig starts from Kafka's defaults, except for the sizes: an
// acknowledgement takes an upload, so each request should carry a lot.
func newConfig(options []Option) (*config, error) {
	c := &config{
		given:           map[string]bool{},
		brokers:         []string{"127.0.0.1:9092"},
		clientID:        "millrace-go",
		requestTimeout:  30 * time.Second,
		maxIdle:         9 * time.Minute,
		retries:         math.MaxInt32,
		retryBackoff:    100 * time.Millisecond,
		maxRetryBackoff: time.Second,
		metadataMaxAge:  5 * time.Minute,
		dialTimeout:     10 * time.Second,
		logger:          slog.New(slog.DiscardHandler),

		acks:               AckAll,
		codec:              Uncompressed,
		batchSize:          1_000_000,
		linger:             5 * time.Millisecond,
		bufferMemory:       64 << 20,
		maxRequestSize:     8 << 20,
		deliveryTimeout:    2 * time.Minute,
		idempotent:         true,
		transactionTimeout: time.Minute,

		joining:            joining{protocol: ClassicProtocol, assignors: []Assignor{CooperativeSticky}},
		reset:              ResetLatest,
		sessionTimeout:     45 * time.Second,
		heartbeatInterval:  3 * time.Second,
		maxPollInterval:    5 * time.Minute,
		maxPollRecords:     500,
		autoCommit:         true,
		autoCommitInterval: 5 * time.Second,
		fetchMinBytes:      1,
		fetchMaxWait:       500 * time.Millisecond,
		fetchMaxBytes:      50 << 20,
		partitionMaxBytes:  4 << 20,
		isolation:          ReadUncommitted,
		workers:            1,
	}
	for _, option := range options {
		if err := option(c); err != nil {
			return nil, configError("%w", err)
		}
	}
	secure, err := c.security.options()
	if err != nil {
		return nil, configError("%w", err)
	}
	id := c.clientID
	if c.zone != "" {
		id += ",az=" + c.zone
	}
	c.connection = append(append(c.connection, secure...),
		kgo.SeedBrokers(c.brokers...),
		kgo.ClientID(id),
		kgo.Rack(c.zone),
		kgo.DialTimeout(min(c.dialTimeout, c.requestTimeout)),
		kgo.RequestTimeoutOverhead(c.requestTimeout),
		kgo.RetryTimeout(c.requestTimeout),
		kgo.RequestRetries(c.retries),
		kgo.RetryBackoffFn(c.backoff),
		kgo.ConnIdleTimeout(c.maxIdle),
		kgo.MetadataMinAge(minMetadataAge),
		kgo.MetadataMaxAge(c.metadataMaxAge),
		kgo.DisableClientMetrics(),
		kgo.WithLogger(slogAdapter{c.logger}),
	)
	return c, nil
}

func (c *config) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(slices.Concat(c.connection, options, []kgo.Opt{kgo.WithHooks(c.hooks...)})...)
	if err != nil {
		return nil, configError("%w", err)
	}
	return client, nil
}

func (c *config) checkProducer() error {
	conflict := ""
	if c.acks != AckAll {
		conflict = "acks=" + string(c.acks)
	} else if c.retries == 0 {
		conflict = "retries=0"
	}
	switch {
	case c.transactionalID != "" && !c.idempotent:
		return configError("transactional.id needs idempotence: remove enable.idempotence=false")
	case conflict != "" && c.transactionalID != "":
		return configError("transactional.id cannot be used with %s: remove one of them", conflict)
	case conflict != "" && c.idempotent && c.given["enable.idempotence"]:
		return configError("enable.idempotence=true cannot be used with %s: remove one of them", conflict)
	case conflict != "":
		c.idempotent = false // as in Kafka, the default gives way
	}
	if least := c.linger + c.requestTimeout; !c.given["delivery.timeout.ms"] {
		c.deliveryTimeout = max(c.deliveryTimeout, least)
	} else if c.deliveryTimeout < least {
		return configError("delivery.timeout.ms must be at least linger.ms plus request.timeout.ms, which is %d", least.Milliseconds())
	}
	return nil
}

func (c *config) checkConsumer() error {
	switch {
	case len(c.topics) == 0 && len(c.partitions) == 0:
		return configError("nothing to consume: give the option Topics or Partitions")
	case len(c.partitions) > 0 && c.group != "":
		return configError("Partitions cannot be used with group.id, since a group deals out the partitions: use Topics")
	case c.heartbeatInterval >= c.sessionTimeout:
		return configError("heartbeat.interval.ms (%d) must be below session.timeout.ms (%d)", c.heartbeatInterval.Milliseconds(), c.sessionTimeout.Milliseconds())
	case c.deadLetters != "" && (slices.Contains(c.topics, c.deadLetters) || byTopic(c.partitions)[c.deadLetters] != nil):
		return configError("DeadLetters names a topic that the consumer reads, so a bad record would go round for ever")
	case c.group == "" && c.autoCommit && c.given["enable.auto.commit"]:
		return configError("enable.auto.commit=true needs a group.id")
	}
	if c.start != nil && *c.start != Latest() && !c.given["auto.offset.reset"] {
		c.reset = ResetEarliest
	}
	return c.joining.check()
}

// drainTime is what workers get to finish a revoked partition, well before the group gives up on the member.
func (c *config) drainTime() time.Duration { return c.maxPollInterval / 2 }

func (c *config) backoff(failures int) time.Duration {
	return doubling(c.retryBackoff, c.maxRetryBackoff, failures)
}

// doubling is the wait after so many failures in a row.
func doubling(first, longest time.Duration, failures int) time.Duration {
	for ; failures > 1 && first < longest; failures-- {
		first += min(first, longest-first)
	}
	return min(first, longest)
}

// sleep reports whether it slept to the end.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// retry repeats attempt while it fails with a retriable error, within retries and request.timeout.ms.
func (c *config) retry(ctx context.Context, attempt func() error) error {
	deadline := time.Now().Add(c.requestTimeout)
	for failures := 1; ; failures++ {
		err := attempt()
		if !isAny(err, ErrRetriable) || isAny(err, ErrNetwork, ErrRebalanced) || failures > c.retries || time.Now().After(deadline) {
			return err // franz-go has retried network errors already
		}
		if !sleep(ctx, c.backoff(failures)) {
			return err
		}
	}
}

type slogAdapter struct{ logger *slog.Logger }

var slogLevels = [...]slog.Level{kgo.LogLevelError: slog.LevelError, kgo.LogLevelWarn: slog.LevelWarn, kgo.LogLevelInfo: slog.LevelDebug}

// Level stops short of franz-go's debug level, which costs time on every request.
func (a slogAdapter) Level() kgo.LogLevel {
	level := kgo.LogLevelInfo
	for level > kgo.LogLevelNone && !a.logger.Enabled(context.Background(), slogLevels[level]) {
		level--
	}
	return level
}

func (a slogAdapter) Log(level kgo.LogLevel, message string, pairs ...any) {
	if level <= kgo.LogLevelInfo {
		a.logger.Log(context.Background(), slogLevels[level], message, pairs...)
	}
}
