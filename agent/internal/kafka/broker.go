// Package kafka answers Kafka's requests, with a file for each, named by its API key, and one table of
// them in requests.go. It knows nothing of sockets: a handler gets a Call, and through that its Client.
package kafka

import (
	"context"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/agent/internal/cost"
	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/agent/internal/health"
	"github.com/millrace/millrace/agent/internal/intake"
	"github.com/millrace/millrace/agent/internal/lag"
	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/agent/internal/registry"
	"github.com/millrace/millrace/agent/internal/settings"
	"github.com/millrace/millrace/agent/internal/share"
	"github.com/millrace/millrace/agent/internal/tables"
	"github.com/millrace/millrace/metadata"
)

const (
	// MaxProduceBytes caps a Produce request, like Kafka's socket.request.max.bytes.
	MaxProduceBytes = 100 << 20
	// answerMemory bounds Broker.Answers, and answerReserve of it is for small ones.
	answerMemory, answerReserve = 32 << 20, 8 << 20
	// WarningInterval keeps clients that misbehave again and again from flooding the log.
	WarningInterval = 5 * time.Second
)

// Config is what handlers work with. No field may be left out.
type Config struct {
	Journal *metadata.Journal
	Slots   *metadata.Slots
	Intake  *intake.Intake
	Reader  *fetch.Reader
	Groups  *groups.Coordinator
	Share   *share.Service
	Meter   *cost.Meter
	Tables  *tables.Worker
	Lag     *lag.Watcher
	Health  *health.Checker
	Schemas *registry.Registry
	Guard   *auth.Guard
	Quotas  *quota.Limiter
	Metrics *metrics.Metrics
	Logger  *slog.Logger
	// AwaitBucket returns once the bucket holds all that this agent has applied.
	AwaitBucket func(context.Context) error
	// BeforeEnd must succeed before anything is appended that may end a transactional id's transaction.
	BeforeEnd func(ctx context.Context, transactionalID string) error

	BufferMemory          int64
	ZoneSubnets           map[netip.Prefix]string
	DefaultPartitions     int32
	SharedEtcd, Dev       bool
	AutoCreateTopics      bool
	MaxTransactionTimeout time.Duration

	// Handlers only show the rest.
	MaxIdle                                  time.Duration
	MaxConnections, MaxConnectionsPerAddress int
	InitialRebalanceDelay                    time.Duration
	Settings                                 *settings.Keeper
}

// Broker is what the requests of all clients share.
type Broker struct {
	Config
	requests map[kmsg.Key]API
	// Answers is the last budget that a request draws on, for an answer that is larger than it was charged for so far.
	Answers *budget.Budget
	// rewritten is for batches that were converted or recompressed, which may be far larger than they came.
	rewritten         *budget.Budget
	fetchSessionBytes atomic.Int64
	heldBack          heldBackList
	// rosters is by listener.
	rosters []atomic.Pointer[listenerRoster]
}

// New returns a broker. It starts nothing, so it needs no closing.
func New(config Config) *Broker {
	return &Broker{
		Config: config, requests: Requests(), Answers: budget.NewWithReserve(answerMemory, answerReserve), rewritten: budget.New(config.BufferMemory / 4),
		rosters: make([]atomic.Pointer[listenerRoster], len(config.Guard.Listeners)),
	}
}

// API returns what is served of a kind of request.
func (b *Broker) API(key kmsg.Key) (api API, served bool) {
	api, served = b.requests[key]
	return api, served && (api.From == 0 || api.From <= b.Journal.Format()) // most need not take the state's lock
}
