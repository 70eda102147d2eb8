package sdk

import (
	"context"
	"log/slog"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// retryBackoff is the first wait after a failure, and maxRetryBackoff the longest: Kafka's defaults.
	retryBackoff    = 100 * time.Millisecond
	maxRetryBackoff = time.Second
	// maxDialWait bounds a connection attempt, as Kafka's socket.connection.setup.timeout.ms does.
	maxDialWait = 10 * time.Second
)

type config struct {
	given map[string]bool // the settings that the user named

	brokers        []string
	clientID, zone string
	requestTimeout time.Duration
	maxIdle        time.Duration
	retries        int
	security       security
	logger         *slog.Logger

	acks               AckLevel
	codec              Codec
	batchSize          int
	linger             time.Duration
	bufferMemory       int
	maxRequestSize     int
	deliveryTimeout    time.Duration
	idempotent, sticky bool
	transactionalID    string
	transactionTimeout time.Duration

	topics             []string
	partitions         []TopicPartition
	group              string
	start              *Position
	untilEnd           bool
	reset              ResetPolicy
	sessionTimeout     time.Duration
	heartbeatInterval  time.Duration
	maxPollInterval    time.Duration
	maxPollRecords     int
	autoCommit         bool
	autoCommitInterval time.Duration
	fetchMaxBytes      int
	partitionMaxBytes  int
	isolation          IsolationLevel

	onAssigned, onRevoked, onLost func([]TopicPartition)
	onDecodeError                 func(*DecodeError) error

	connection []kgo.Opt // what every client needs, made from the above
}

// newConfig starts from Kafka's defaults, except for the sizes: an
// acknowledgement takes an upload, so each request should carry a lot.
func newConfig(options []Option) (*config, error) {
	c := &config{
		given:          map[string]bool{},
		brokers:        []string{"127.0.0.1:9092"},
		clientID:       "millrace-go",
		requestTimeout: 30 * time.Second,
		maxIdle:        9 * time.Minute,
		retries:        math.MaxInt32,
		logger:         slog.New(slog.DiscardHandler),

		acks:               AckAll,
		codec:              Uncompressed,
		batchSize:          1_000_000,
		linger:             5 * time.Millisecond,
		bufferMemory:       64 << 20,
		maxRequestSize:     8 << 20,
		deliveryTimeout:    2 * time.Minute,
		idempotent:         true,
		transactionTimeout: time.Minute,

		reset:              ResetLatest,
		sessionTimeout:     45 * time.Second,
		heartbeatInterval:  3 * time.Second,
		maxPollInterval:    5 * time.Minute,
		maxPollRecords:     500,
		autoCommit:         true,
		autoCommitInterval: 5 * time.Second,
		fetchMaxBytes:      50 << 20,
		partitionMaxBytes:  4 << 20,
		isolation:          ReadUncommitted,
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
		kgo.DialTimeout(min(maxDialWait, c.requestTimeout)),
		kgo.RequestTimeoutOverhead(c.requestTimeout),
		kgo.RetryTimeout(c.requestTimeout),
		kgo.RequestRetries(c.retries),
		kgo.RetryBackoffFn(backoff),
		kgo.ConnIdleTimeout(c.maxIdle),
		kgo.MetadataMinAge(retryBackoff),
		kgo.DisableClientMetrics(),
		kgo.WithLogger(slogAdapter{c.logger}),
	)
	return c, nil
}

func (c *config) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(append(append([]kgo.Opt{}, c.connection...), options...)...)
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
	case c.group == "" && c.autoCommit && c.given["enable.auto.commit"]:
		return configError("enable.auto.commit=true needs a group.id")
	}
	if c.start != nil && *c.start != Latest() && !c.given["auto.offset.reset"] {
		c.reset = ResetEarliest
	}
	return nil
}

func backoff(failures int) time.Duration {
	return min(retryBackoff<<min(max(failures-1, 0), 10), maxRetryBackoff)
}

// retry repeats attempt while it fails with a retriable error, within retries and request.timeout.ms.
func (c *config) retry(ctx context.Context, attempt func() error) error {
	deadline := time.Now().Add(c.requestTimeout)
	for failures := 1; ; failures++ {
		err := attempt()
		if !isAny(err, ErrRetriable) || isAny(err, ErrNetwork, ErrRebalanced) || failures > c.retries || time.Now().After(deadline) {
			return err // franz-go has retried network errors already
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(backoff(failures)):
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
