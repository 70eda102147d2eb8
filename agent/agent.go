// Package agent runs a Millrace broker in this process:
//
//	config := agent.DevConfig(dir)
//	config.Listen, config.HTTP = []string{"127.0.0.1:0"}, ""
//	a, err := agent.Start(ctx, config)
//	if err != nil { ... }
//	defer a.Close()
//	// point a Kafka client at a.Addr()
package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/cost"
	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/agent/internal/health"
	"github.com/millrace/millrace/agent/internal/intake"
	"github.com/millrace/millrace/agent/internal/kafka"
	"github.com/millrace/millrace/agent/internal/lag"
	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/agent/internal/quota"
	"github.com/millrace/millrace/agent/internal/registry"
	"github.com/millrace/millrace/agent/internal/server"
	"github.com/millrace/millrace/agent/internal/settings"
	"github.com/millrace/millrace/agent/internal/share"
	"github.com/millrace/millrace/agent/internal/tables"
	"github.com/millrace/millrace/compaction"
	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/buildinfo"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/tlsfiles"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/metadata"
)

const (
	// handOverTimeout is how long a stopping agent waits for others to take its leases.
	handOverTimeout = 3 * time.Second
	// answerTimeout is how long it then has to answer the requests that it has read. Together they stay
	// within the 30 s after which schedulers send SIGKILL.
	answerTimeout = 15 * time.Second
)

// Agent is a running broker.
type Agent struct {
	config  Config
	log     *slog.Logger
	metrics *metrics.Metrics

	listeners          []net.Listener
	addresses          []string
	httpListener       net.Listener
	maxHTTPConnections int
	kafkaTLS           []*tls.Config
	httpTLS            *tls.Config

	// disk is that of the data directory, if there is one.
	disk *datadir.Disk

	clock       wallclock.Clock
	nameplate   backup.Nameplate
	journal     *metadata.Journal
	slots       *metadata.Slots
	standby     *standby
	housekeeper *metadata.Housekeeper
	hurrier     *backup.Hurrier
	lookout     *backup.Lookout
	intake      *intake.Intake
	issuer      *auth.Issuer
	guard       *auth.Guard
	quotas      *quota.Limiter
	reader      *fetch.Reader
	meter       *cost.Meter
	groups      *groups.Coordinator
	schemas     *registry.Registry
	broker      *kafka.Broker
	server      *server.Server
	settings    *settings.Keeper
	upkeep      *compaction.Worker
	tables      *tables.Worker
	probe       bucketProbe
	lag         *lag.Watcher
	health      *health.Checker
	mishaps     []*mishap
	// firstExpiry is that of the certificates, as they were last read.
	firstExpiry atomic.Pointer[tlsfiles.Expiry]

	// closers undo the steps of Start, and run in reverse.
	closers  []func()
	stopping atomic.Bool
	closing  sync.Once
	done     chan struct{}
	err      error
}

// Start returns once the agent is serving, or with an error that names cause and remedy in one line.
// ctx bounds only the start.
func Start(ctx context.Context, config Config) (*Agent, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	a := &Agent{config: config, log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), metrics: metrics.New(), done: make(chan struct{})}
	// What fails quickest comes first, and nothing is written before all else has been checked.
	for _, step := range []func(context.Context) error{a.claim, a.findIssuer, a.openBucket, a.openJournal, a.join, a.startUpkeep, a.startMeter, a.watchCertificates, a.keepSettings, a.serveKafka, a.awaitAddress, a.serveHTTP} {
		if err := step(ctx); err != nil {
			a.undo()
			return nil, err
		}
	}
	go func() {
		<-a.journal.Done()
		_ = a.Close()
	}()
	return a, nil
}

// Addr is the host:port that clients of the first listener connect to.
func (a *Agent) Addr() string { return a.addresses[0] }

// Addrs is Addr for each listener.
func (a *Agent) Addrs() []string { return slices.Clone(a.addresses) }

// HTTPAddr is the host:port that the HTTP routes listen on, or empty if they are off.
func (a *Agent) HTTPAddr() string {
	if a.httpListener == nil {
		return ""
	}
	return a.httpListener.Addr().String()
}

// Done is closed when the agent has stopped: after Close, or by itself because going on could lose
// data, as when etcd has been emptied. Close then says why.
func (a *Agent) Done() <-chan struct{} { return a.done }

// Close hands the agent's leases over, answers the requests that it has read, and stops it.
// It returns an error only if the agent had stopped by itself. It may be called more than once.
func (a *Agent) Close() error {
	a.closing.Do(func() {
		a.stopping.Store(true)
		a.undo()
		if err := a.journal.Err(); !errors.Is(err, metadata.ErrClosed) {
			a.err = err
		}
		close(a.done)
	})
	return a.err
}

func (a *Agent) onClose(closer func()) { a.closers = append(a.closers, closer) }

func (a *Agent) undo() {
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
}

// claim takes what the agent needs of this machine.
func (a *Agent) claim(context.Context) (err error) {
	c := &a.config
	c.MaxConnections, a.maxHTTPConnections = connectionLimits(c.MaxConnections)
	if err := a.loadTLS(); err != nil {
		return err
	}
	if err := a.lockDataDir(); err != nil {
		return err
	}
	for i, entry := range c.Listen {
		_, address := splitListen(entry)
		listener, err := listen(address, "--listen")
		if err != nil {
			return err
		}
		a.onClose(func() { _ = listener.Close() })
		told, err := c.advertised(i, listener.Addr().(*net.TCPAddr).Port)
		if err != nil {
			return err
		}
		a.listeners, a.addresses = append(a.listeners, listener), append(a.addresses, told)
	}
	if c.HTTP != "" {
		if a.httpListener, err = listen(c.httpAddress(), "--http"); err == nil {
			a.onClose(func() { _ = a.httpListener.Close() })
		}
	}
	return err
}

func (a *Agent) join(ctx context.Context) error {
	c := &a.config
	var protocols []string
	for _, p := range c.protocols() {
		protocols = append(protocols, string(p))
	}
	a.slots = metadata.NewSlots(a.journal, metadata.Member{
		NodeID: metadata.NodeIDFor(a.Addr()), Addresses: a.addresses, Protocols: protocols, Zone: c.Zone, Version: buildinfo.Version(), Flags: c.clusterFlags().Shown(),
	})
	house := metadata.HousekeeperConfig{SharedEtcd: c.Etcd.Shared, QuotaBytes: c.Etcd.QuotaBytes, CheckpointBytes: checkpointBytes}
	if a.disk != nil {
		house.DiskFull = a.disk.Full
	}
	a.housekeeper = metadata.StartHousekeeper(a.slots, house)
	for _, step := range []func(context.Context) error{a.admit, a.finalizeDev, a.takeSlots} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return a.makeGuard(ctx)
}

// member is the journal with what works beside it, for the parts that ask for some methods of each.
type member struct {
	*metadata.Journal
	*metadata.Slots
	*metadata.Housekeeper
}

func (a *Agent) member() member { return member{a.journal, a.slots, a.housekeeper} }

func (a *Agent) serveKafka(context.Context) error {
	c := &a.config
	a.reader = fetch.New(fetch.Config{Journal: a.journal, Bucket: a.nameplate.Bucket, CacheBytes: c.CacheSize, Metrics: a.metrics, Logger: a.log})
	a.onClose(a.reader.Close)
	a.intake = intake.New(intake.Config{
		Bursting: a.upkeep.MakeWay,
		Journal:  a.member(), Bucket: a.nameplate.Bucket, Fence: a.lookout, Quick: a.quickJournal(), Now: a.clock.Now, Linger: c.Linger, BatchSize: c.BatchSize,
		Uploaded: a.reader.Keep, Metrics: a.metrics, Logger: a.log,
	})
	a.onClose(a.intake.Close)
	a.keepAudit()
	inForce := a.settings.InForce
	metadata.Expiry{Slots: a.slots, BeforeEnd: a.beforeEnd, Producers: inForce(topicconfig.ProducerExpiry), TransactionalIDs: inForce(topicconfig.TransactionalIDExpiry)}.Start()
	a.groups = groups.Start(a.member(), groups.Config{InitialDelay: c.InitialRebalanceDelay, OffsetRetention: inForce(topicconfig.OffsetRetention), Logger: a.log})
	shares := share.Start(share.Config{
		Journal: a.member(), Reader: a.reader, Intake: a.intake, DefaultPartitions: c.DefaultPartitions, NewTopicID: admin.NewTopicID, Metrics: a.metrics, Logger: a.log,
	})
	a.onClose(shares.Close)
	a.schemas = registry.New(registry.Config{Journal: a.journal, Bucket: a.nameplate.Bucket, Guard: a.guard, AwaitBucket: a.awaitBucket})
	a.quotas = quota.New(a.journal, a.metrics.Registry)
	a.startTables()
	a.makeHealth()
	a.broker = kafka.New(kafka.Config{
		Journal: a.journal, Slots: a.slots, Intake: a.intake, Reader: a.reader, Groups: a.groups, Share: shares, Guard: a.guard, Metrics: a.metrics, Logger: a.log,
		Quotas: a.quotas, Schemas: a.schemas, Meter: a.meter, Tables: a.tables, Lag: a.lag, Health: a.health, AwaitBucket: a.awaitBucket, BeforeEnd: a.beforeEnd,
		BufferMemory: c.BufferMemory, ZoneSubnets: c.ZoneSubnets, DefaultPartitions: c.DefaultPartitions, AutoCreateTopics: c.AutoCreateTopics,
		MaxIdle: c.MaxIdle, MaxConnections: c.MaxConnections, MaxConnectionsPerAddress: c.MaxConnectionsPerAddress,
		MaxTransactionTimeout: c.MaxTransactionTimeout, InitialRebalanceDelay: c.InitialRebalanceDelay, Settings: a.settings, SharedEtcd: c.Etcd.Shared, Dev: c.DataDir != "" || hastyTables,
	})
	a.onClose(inBackground(a.lag.Run, a.health.Answer, a.watchMishaps))
	a.server = server.New(server.Config{
		Broker: a.broker, Guard: a.guard, Metrics: a.metrics, Logger: a.log, TLS: a.kafkaTLS, Records: a.reader,
		BufferMemory: c.BufferMemory, MaxIdle: c.MaxIdle, MaxConnections: c.MaxConnections, MaxConnectionsPerAddress: c.MaxConnectionsPerAddress,
	})
	a.onClose(a.drain)
	a.registerMetrics()
	for i, listener := range a.listeners {
		if g := a.guard; g.Listeners[i].Open() && g.Rules().Allows(auth.Caller{User: auth.Anonymous}, kmsg.ACLOperationAlter, kmsg.ACLResourceTypeCluster, auth.ClusterName) {
			a.warnIfExposed(listener, "anyone who can reach it can read, write and delete all data")
		}
		a.server.Serve(listener, i)
	}
	return nil
}

func (a *Agent) warnIfExposed(listener net.Listener, consequence string) {
	if !isLoopback(listener) {
		a.log.Warn("NO AUTHENTICATION on a listener beyond loopback: "+consequence+". Add --sasl; see docs/security.md", "listener", listener.Addr().String())
	}
}

// drain first has Metadata name other agents, so that clients have somewhere to go when they are cut off.
func (a *Agent) drain() {
	handOver, cancel := context.WithTimeout(context.Background(), handOverTimeout)
	defer cancel()
	if err := a.slots.Drain(handOver); err != nil && a.journal.Err() == nil {
		a.log.Warn("stopping without a hand-over", "cause", err)
	}
	answering, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	a.server.Drain()
	a.groups.Close() // or a JoinGroup that waits would hold its connection open
	a.server.Shutdown(answering)
}
