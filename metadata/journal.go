package metadata

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/metadata/state"
)

// Defaults of Config.
const (
	// DefaultSessionTTL lets clients go on within 7 s of an agent's death; Kafka Streams gives up at 10.
	DefaultSessionTTL = 4 * time.Second
	// DefaultQuotaBytes is etcd's own default.
	DefaultQuotaBytes = 2 << 30
	// DefaultCheckpointBytes keeps the journal that a starting agent replays short.
	DefaultCheckpointBytes = 4 << 20
	// DefaultProducerExpiry and DefaultTransactionalIDExpiry are Kafka's.
	DefaultProducerExpiry        = 24 * time.Hour
	DefaultTransactionalIDExpiry = 7 * 24 * time.Hour
)

// ErrClosed is what Err returns after Close.
var ErrClosed = errors.New("the journal is closed")

// Config tunes a Journal. Zero fields take their defaults.
type Config struct {
	// SessionTTL is how long a silent agent keeps its session and its partition leases.
	SessionTTL time.Duration
	// SharedEtcd leaves etcd's history, defragmentation and alarms to whoever runs it.
	SharedEtcd bool
	// QuotaBytes is etcd's quota, for versions before 3.6, which do not tell.
	QuotaBytes int64
	// CheckpointBytes is the least journal that is worth a checkpoint.
	CheckpointBytes int64
	// ProducerExpiry and TransactionalIDExpiry are how long idle ones are remembered.
	ProducerExpiry, TransactionalIDExpiry time.Duration
	Logger                                *slog.Logger
}

// Journal is one agent's copy of the state, and its way to change it.
type Journal struct {
	etcd    *Etcd
	config  Config
	log     *slog.Logger
	cluster cluster

	ctx   context.Context
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup

	// mu guards state, and what changes with it.
	mu       sync.RWMutex
	state    *state.State
	advanced chan struct{} // closed and replaced whenever state moves on
	tail     tail
	places   places
	size     journalSize

	queue       queue
	barriers    barriers
	subscribers subscribers
	membership  membership
	space       space

	// revision is the etcd revision up to which the follower has applied.
	revision atomic.Int64
	// distrust tells the follower to drop its watch and read the journal afresh.
	distrust chan struct{}

	appends, appendedBytes, reloads atomic.Int64
}

// Open loads the state and follows the journal. Nothing can be appended before Join.
func Open(ctx context.Context, etcd *Etcd, config Config) (*Journal, error) {
	config.SessionTTL = cmp.Or(config.SessionTTL, DefaultSessionTTL)
	config.QuotaBytes = cmp.Or(config.QuotaBytes, DefaultQuotaBytes)
	config.CheckpointBytes = cmp.Or(config.CheckpointBytes, DefaultCheckpointBytes)
	config.ProducerExpiry = cmp.Or(config.ProducerExpiry, DefaultProducerExpiry)
	config.TransactionalIDExpiry = cmp.Or(config.TransactionalIDExpiry, DefaultTransactionalIDExpiry)
	j := &Journal{
		etcd: etcd, config: config, log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		advanced: make(chan struct{}), distrust: make(chan struct{}, 1),
	}
	j.queue.waiting = make(chan struct{}, 1)
	j.barriers.wanted = make(chan struct{}, 1)
	j.space.full = make(chan struct{}, 1)
	j.membership.init()

	l, err := etcd.load(ctx, nil)
	if err != nil {
		return nil, err
	}
	j.cluster = l.cluster
	if err := j.adopt(l); err != nil {
		return nil, err
	}
	j.ctx, j.stop = context.WithCancelCause(context.Background())
	j.tasks.Go(j.follow)
	j.tasks.Go(j.serveBarriers)
	j.tasks.Go(j.monitor)
	return j, nil
}

// Close ends the session, which frees its leases at once, and stops all work. It leaves the client open.
func (j *Journal) Close() {
	j.stop(ErrClosed)
	j.tasks.Wait()
}

// Done is closed when the journal has stopped: on Close, or because it cannot go on safely.
func (j *Journal) Done() <-chan struct{} { return j.ctx.Done() }

// Err says why the journal stopped, or is nil.
func (j *Journal) Err() error { return context.Cause(j.ctx) }

// Halt stops the journal for a reason found outside it, such as a nameplate that has moved on.
func (j *Journal) Halt(reason error) { j.stop(reason) }

// Nameplate names the cluster.
func (j *Journal) Nameplate() Nameplate { return j.cluster.Nameplate }

// Etcd returns the keys that the journal lies in.
func (j *Journal) Etcd() *Etcd { return j.etcd }

// View calls read with the state as this agent last applied it. That may be stale: see Barrier.
// Entries wait meanwhile, so read must be quick. It must not keep the state or call the Journal.
func (j *Journal) View(read func(*state.State)) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	read(j.state)
}

// Count is the number of entries applied.
func (j *Journal) Count() uint64 {
	count, _ := j.Progress()
	return count
}

// Progress returns the number of entries applied, and a channel that is closed when that rises.
func (j *Journal) Progress() (uint64, <-chan struct{}) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.state.Count, j.advanced
}

// every calls work at each interval until the journal stops.
func (j *Journal) every(interval time.Duration, work func()) {
	for pause(j.ctx, interval) {
		work()
	}
}

// signal wakes whoever waits on a channel with room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Stats are a journal's counters and sizes, for metrics.
type Stats struct {
	Appends, AppendedBytes, Reloads int64
	// JournalBytes is about what has been written since the checkpoint.
	JournalBytes, CheckpointBytes int64
	EtcdBytes, EtcdQuotaBytes     int64
}

// Stats returns the current figures.
func (j *Journal) Stats() Stats {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return Stats{
		Appends: j.appends.Load(), AppendedBytes: j.appendedBytes.Load(), Reloads: j.reloads.Load(),
		JournalBytes: j.size.sinceCheckpoint, CheckpointBytes: j.size.checkpointBytes,
		EtcdBytes: j.space.used.Load(), EtcdQuotaBytes: j.quota(),
	}
}

// Snapshot reads a copy of the state from etcd, which is the caller's own.
func (j *Journal) Snapshot(ctx context.Context) (*state.State, error) { return j.Etcd().Snapshot(ctx) }
