// Package intake gathers the batches of all partitions in one buffer, uploads each flush of it as one
// object, and commits the objects to the journal in order. Those of quick topics go into etcd with their entry.
package intake

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/hedge"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// maxFlushesInFlight bounds the flushes between leaving the buffer and being committed.
	maxFlushesInFlight = 16
	// One flush is compressed at a time, on all cores, and one more for each coresPerEncoding. When the cores are
	// full, the queue so forms in the buffer, where light requests can pass it.
	coresPerEncoding = 4
	// maxFlushCommandBytes ends a flush while its command still fits a journal entry.
	maxFlushCommandBytes = metadata.MaxCommandBytes - 64<<10
	// holdTimeout is how long a flush waits for the cluster to take records again, and holdPause how often it looks.
	holdTimeout, holdPause = 5 * time.Second, 50 * time.Millisecond
)

// ErrHeld fails a write that the cluster had no room for. It is never stored.
var ErrHeld = errors.New("the cluster takes no records for now")

// ErrLaneFailed fails a write because an earlier one from its connection failed. It is never stored.
var ErrLaneFailed = errors.New("an earlier write on this connection failed")

// Journal is what intake needs of metadata.Journal.
type Journal interface {
	NewObject(ctx context.Context, kind state.ObjectKind) (id state.ObjectID, finish func(), err error)
	AppendAll(ctx context.Context, commands ...state.Command) []metadata.Outcome
	Barrier(ctx context.Context) error
	Count() uint64
	Format() format.Version
	Pressure() string
	Window() (batches int, held error)
	Provenance(context.Context, state.ObjectID) *state.Provenance
	InBucket() *metadata.Watermark
}

// Fence is what intake needs of backup.Lookout.
type Fence interface {
	Prepare()
	Confirm(ctx context.Context) error
}

// Bucket is what intake needs of objectstore.Bucket.
type Bucket interface {
	Put(ctx context.Context, name string, data []byte) error
}

// Config sets up an Intake.
type Config struct {
	Journal Journal
	Bucket  Bucket
	Fence   Fence
	// Quick is nil if no write is ever quick.
	Quick QuickJournal
	// Now is the time that objects are stamped with.
	Now func() time.Time
	// Linger is the time that earns one flush, and BatchSize the bytes at which one needs no earning.
	Linger    time.Duration
	BatchSize int64
	// Uploaded is given each object just before it is committed, and may keep it.
	Uploaded func(state.ObjectID, []byte)
	// Bursting, if set, is called at each flush of a burst, for which other work should make way.
	Bursting func()
	Metrics  *metrics.Metrics
	Logger   *slog.Logger
}

// Lane is one connection's writes. They are stored in order, and once one has failed so do all after
// it: otherwise they would overtake its retry.
type Lane struct {
	failed atomic.Bool
	// Intake.mu guards these: the last flush of the buffer that it wrote to, and its partitions and bytes of quick topics.
	last     *turn
	orders   map[state.PartitionID]*order
	appetite appetite
}

// Failed reports whether the connection must be closed once it has been answered.
func (l *Lane) Failed() bool { return l.failed.Load() }

// Outcome is what became of a write.
type Outcome struct {
	state.Written
	Err error
}

// Write is one batch for one partition.
type Write struct {
	Topic     *segment.Topic
	Partition state.PartitionID
	Batch     record.Batch
	// TransactionalID is set for a transactional batch, and AddsPartition under transaction version 2.
	TransactionalID string
	AddsPartition   bool
	// DeadLetters is set if the batch is to be written only as those records are given up. It is never Quick.
	DeadLetters *state.DeadLetters
	// Copied is set if Batch is a run of batches that keep their offsets, and fits a chunk. It is never Quick.
	Copied bool
	// Quick is set if its topic is acknowledged from etcd. Seen is a place that had been applied when that was looked up.
	Quick bool
	Seen  uint64

	// Outcome is set before the write's group is done. An Err that is not metadata.ErrOutcomeUnknown
	// means that the batch will never be given an offset.
	Outcome Outcome

	group  *group
	order  *order
	detour detour
}

func (w *Write) finish() {
	if w.Batch = nil; w.group.left.Add(-1) == 0 {
		w.group.done()
	}
}

// group is the writes of one call to Add. They may span flushes.
type group struct {
	lane  *Lane
	bytes int64
	left  atomic.Int32
	done  func()
}

// Intake is an agent's write path.
type Intake struct {
	Config
	ctx     context.Context
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	uploads hedge.Hedger

	mu sync.Mutex
	// buffer holds the flushes that have not begun. All but the last are full.
	buffer []*flush
	// encoding counts those of the flushes in flight that have yet to be compressed.
	inFlight, encoding int
	closed             bool
	// queue holds writes to quick topics, and those that must not overtake them.
	queue      []*Write
	queueBytes int
	gate       gate
	// window is the most that batchesInFlight may be: the writes of the flushes that have begun.
	window          int
	batchesInFlight atomic.Int64

	// skipped is the last flush that failed since one was committed, and doubted the last object that cast
	// doubt on those before it. They belong to the committer.
	skipped, doubted state.ObjectID

	// effort belongs to the goroutine that begins flushes.
	effort effort

	failures rate.Sometimes

	changed, queueChanged chan struct{}
	begun                 chan *flush
}

// New starts an intake.
func New(config Config) *Intake {
	in := &Intake{Config: config, changed: make(chan struct{}, 1), queueChanged: make(chan struct{}, 1), begun: make(chan *flush, maxFlushesInFlight)}
	in.window, _ = in.Journal.Window()
	in.uploads.Go, in.uploads.Hedged = in.tasks.Go, config.Metrics.Hedges.Inc
	in.ctx, in.cancel = context.WithCancel(context.Background())
	in.failures.Interval, in.gate.in = failureLogInterval, in
	if in.Quick != nil {
		in.gate.refresh()
		in.tasks.Go(in.flushQuickly)
	}
	in.tasks.Go(in.flushWhenDue)
	in.tasks.Go(in.commitInOrder)
	return in
}

// Add puts one or more writes in the buffer, and calls done when all have their outcomes. Their batches
// are not read after that. done must not block. The caller bounds the bytes that it has waiting.
func (in *Intake) Add(lane *Lane, writes []*Write, done func()) {
	g, now := &group{lane: lane, done: done}, time.Now()
	g.left.Store(int32(len(writes)))
	for _, w := range writes {
		g.bytes += int64(len(w.Batch))
	}
	in.mu.Lock()
	if in.closed || lane.Failed() {
		in.mu.Unlock()
		lane.failed.Store(true)
		for _, w := range writes {
			w.Outcome.Err = ErrLaneFailed
		}
		done()
		return
	}
	var queued, buffered bool
	for _, w := range writes {
		if w.group = g; in.Quick != nil && in.enqueue(w, now) {
			queued = true
		} else {
			in.addToBuffer(w)
			buffered = true
		}
	}
	in.mu.Unlock()
	if queued {
		signal(in.queueChanged)
	}
	if buffered {
		in.wake()
	}
}

// addToBuffer is called with in.mu held.
func (in *Intake) addToBuffer(w *Write) {
	f := in.flushFor(w.group)
	f.add(w)
	if w.group.lane.last = f.turn; w.order != nil {
		w.order.behind = f.turn
	}
	if w.detour != "" {
		in.Metrics.QuickBytes.WithLabelValues("bucket", string(w.detour)).Add(float64(len(w.Batch)))
	}
}

// flushFor lets a request pass what others have piled up, but never what its own lane has. A full flush has room
// for half as much again, and a request must leave as much of that as it takes, so the lightest always find some.
func (in *Intake) flushFor(g *group) *flush {
	own := slices.IndexFunc(in.buffer, func(f *flush) bool { return f.turn == g.lane.last })
	for _, f := range in.buffer[max(own, 0):max(len(in.buffer)-1, 0)] {
		if f.bytes+2*g.bytes <= in.BatchSize+in.BatchSize/2 && !in.wide(f) {
			return f
		}
	}
	if len(in.buffer) == 0 || in.full(in.buffer[len(in.buffer)-1]) {
		in.buffer = append(in.buffer, newFlush())
	}
	return in.buffer[len(in.buffer)-1]
}

func (in *Intake) full(f *flush) bool { return f.bytes >= in.BatchSize || in.wide(f) }

func (in *Intake) wide(f *flush) bool {
	return f.commandBytes >= maxFlushCommandBytes || len(f.writes) >= in.window
}

func (in *Intake) wake() { signal(in.changed) }

func signal(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}

// Close fails the writes that are not done, and returns when all have been answered.
func (in *Intake) Close() {
	in.mu.Lock()
	in.closed = true
	in.mu.Unlock()
	in.cancel()
	in.wake()
	signal(in.queueChanged)
	in.tasks.Wait()
}

// flushWhenDue begins each flush as soon as the pace allows.
func (in *Intake) flushWhenDue() {
	defer close(in.begun)
	p := newPace(in.Linger, time.Now())
	timer := time.NewTimer(0)
	defer timer.Stop()
	var slowedBy string
	for {
		if pressure := in.Journal.Pressure(); pressure != slowedBy {
			if slowedBy = pressure; pressure != "" {
				in.Logger.Warn("slowing producers down to one flush a second, or to none", "cause", pressure)
			}
		}
		f, wait, over := in.takeDue(p, slowedBy != "")
		switch {
		case over:
			return
		case f != nil:
			in.begin(f)
			continue
		case wait > 0:
			timer.Reset(wait)
		}
		select {
		case <-in.changed:
		case <-timer.C:
		}
	}
}

// takeDue returns the next flush if it is due, or else how long until it is; zero if that is not up to the clock.
func (in *Intake) takeDue(p *pace, slowed bool) (f *flush, wait time.Duration, over bool) {
	// In this order, whatever no longer counts as in flight is counted by the journal.
	inFlight := int(in.batchesInFlight.Load())
	window, held := in.Journal.Window()
	in.mu.Lock()
	defer in.mu.Unlock()
	in.window = window
	if len(in.buffer) == 1 && len(in.buffer[0].writes) == 0 && in.Journal.InBucket().Reached(in.buffer[0].carries) {
		in.buffer = nil // another's flush, or the backup, has done its job
	}
	if len(in.buffer) == 0 || in.inFlight == maxFlushesInFlight || in.encoding > runtime.GOMAXPROCS(0)/coresPerEncoding {
		return nil, 0, in.closed && len(in.buffer) == 0
	}
	f, now := in.buffer[0], time.Now()
	if held != nil && len(f.writes) > 0 && !in.Journal.InBucket().Reached(f.carries) {
		f = in.overtake() // what frees space may wait for it
	}
	switch wait := p.wait(now, demand{bytes: f.bytes, full: in.full(f), busy: in.inFlight > 0, slowed: slowed}); {
	case held != nil && len(f.writes) > 0:
		if now.Sub(f.opened) < holdTimeout && !in.closed {
			return nil, holdPause, false
		}
		f.err = fmt.Errorf("%w: %w", ErrHeld, held)
	case inFlight > 0 && inFlight+len(f.writes) > window:
		return nil, 0, false
	case wait > 0 && !in.closed:
		return nil, wait, false
	default:
		p.spend(now, f.bytes)
	}
	in.buffer[0] = nil
	in.buffer = in.buffer[1:]
	in.inFlight, in.encoding = in.inFlight+1, in.encoding+1
	in.batchesInFlight.Add(int64(len(f.writes)))
	return f, 0, false
}

// overtake puts an empty flush first, to carry what the first was to.
func (in *Intake) overtake() *flush {
	empty := newFlush()
	empty.carries, in.buffer[0].carries = in.buffer[0].carries, 0
	in.buffer = slices.Insert(in.buffer, 0, empty)
	return empty
}
