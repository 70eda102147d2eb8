package metadata

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/metadata/state"
)

// DefaultSessionTTL lets clients go on within 7 s of an agent's death; Kafka Streams gives up at 10.
const DefaultSessionTTL = 4 * time.Second

// ErrClosed is what Err returns after Close.
var ErrClosed = errors.New("the journal is closed")

// Config tunes a Journal. Zero fields take their defaults.
type Config struct {
	// SessionTTL is how long a silent agent keeps its session and its partition leases.
	SessionTTL time.Duration
	// Clock may have heard the store already. Open tells it the journal's time.
	Clock  *wallclock.Clock
	Logger *slog.Logger
}

// Journal is one agent's copy of the state, and its way to change it. Its session fences its appends.
// Slots, Housekeeper and Expiry work beside it, and stop when it does.
type Journal struct {
	etcd    *Etcd
	config  Config
	log     *slog.Logger
	cluster cluster

	ctx   context.Context
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup

	// mu guards state, and what changes with it.
	mu     sync.RWMutex
	state  *state.State
	tail   tail
	places places
	size   journalSize
	// lastEntries holds the last entry of each writer who has one after the checkpoint.
	lastEntries lastEntries
	// freezing is held by whoever makes a checkpoint.
	freezing sync.Mutex
	// longestHold is the longest that an entry has waited for mu, or held it.
	longestHold longest

	// advanced announces that state has moved on.
	advanced announcer

	queue       queue
	barriers    barriers
	subscribers subscribers
	follower    follower
	luggage     luggageCache
	inBucket    Watermark
	announced   atomic.Uint64 // the place that BackedUp last put in etcd

	session  atomic.Pointer[session]
	onReturn atomic.Pointer[func(context.Context) error]
	// sessionChanged announces that it has begun or ended.
	sessionChanged announcer
	// rosterStale receives when the roster may have changed, asked when a joining agent may have a question,
	// and full when etcd has refused a write for want of space.
	rosterStale, asked, full chan struct{}
	// counted receives at a census.
	counted map[CensusTopic]chan struct{}
	// refused is set from then until etcd takes writes again, and crowded while it is past FullAtQuotaPercent.
	refused, crowded atomic.Bool

	appends, appendedBytes, reloads, divergences atomic.Int64
}

// Open loads the state and follows the journal. Nothing can be appended before Enter.
func Open(ctx context.Context, etcd *Etcd, config Config) (*Journal, error) {
	config.SessionTTL, config.Clock = cmp.Or(config.SessionTTL, DefaultSessionTTL), cmp.Or(config.Clock, new(wallclock.Clock))
	j := &Journal{
		etcd: etcd, config: config, log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		rosterStale: make(chan struct{}, 1), asked: make(chan struct{}, 1), full: make(chan struct{}, 1),
		counted: map[CensusTopic]chan struct{}{CostCensus: make(chan struct{}, 1), HealthCensus: make(chan struct{}, 1)},
	}
	j.queue.waiting, j.queue.entryBytes = make(chan struct{}, 1), MaxCommandBytes
	j.luggage.turn, j.luggage.byKey = make(chan struct{}, 1), map[state.LuggageKey][]byte{}
	j.barriers.wanted = make(chan struct{}, 1)

	l, err := etcd.load(ctx, nil)
	if err != nil {
		return nil, err
	}
	j.cluster = l.cluster
	j.inBucket.Raise(max(l.cluster.Base, l.backedUp))
	if err := j.adopt(l, 0); err != nil {
		return nil, err
	}
	config.Clock.Resume(j.lastTime(l))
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
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.state.Count
}

// Format is the cluster's, as far as this agent has applied. It only rises.
func (j *Journal) Format() format.Version {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.state.Format
}

// Advanced returns a channel that is closed when the next entry has been applied.
func (j *Journal) Advanced() <-chan struct{} { return j.advanced.next() }

// every calls work at each interval until the journal stops.
func (j *Journal) every(interval time.Duration, work func()) {
	for wait.For(j.ctx, interval) {
		work()
	}
}

// Stats are a journal's counters and sizes, for metrics.
type Stats struct {
	Appends, AppendedBytes, Reloads int64
	// Divergences counts the times that this agent's digest was not another's.
	Divergences int64
	// JournalBytes is about what has been written since the checkpoint.
	JournalBytes, CheckpointBytes int64
	// LongestHold is the longest that a reader has kept an entry waiting, or an entry the readers.
	LongestHold time.Duration
}

// Stats returns the current figures.
func (j *Journal) Stats() Stats {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return Stats{
		Appends: j.appends.Load(), AppendedBytes: j.appendedBytes.Load(), Reloads: j.reloads.Load(), Divergences: j.divergences.Load(),
		JournalBytes: j.size.sinceCheckpoint, CheckpointBytes: j.size.checkpointBytes, LongestHold: time.Duration(j.longestHold.Load()),
	}
}
