package compaction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	// appendTimeout bounds the wait for a command. What fails is planned afresh.
	appendTimeout = 30 * time.Second
	// complaintInterval keeps an outage from filling the log.
	complaintInterval = time.Minute
	// complaintsPerInterval is how many partitions and objects the log names in that time.
	complaintsPerInterval = 10
	// ageSealBurst is how many seals by age an agent may save up.
	ageSealBurst = 100
)

// ErrOvertaken means that another agent, or retention, got there first. It is no fault.
var ErrOvertaken = errors.New("overtaken by other work")

// Journal is what a Worker needs of a metadata.Journal.
type Journal interface {
	backup.Journal
	Walk(func(s *state.State, pause func()))
	PlaceAgo(time.Duration) uint64
	NewObject(context.Context, state.ObjectKind) (state.ObjectID, func(), error)
}

// copier is the part of upkeep that moves records' bytes. A Worker is its own, except in simulations at scale.
type copier interface {
	pack(ctx context.Context, refs []extent.Ref, level uint8, waveBytes int64) error
	writeSegment(ctx context.Context, refs []extent.Ref, aborted []segment.AbortedTxn) error
}

// Worker does one agent's share of the upkeep.
type Worker struct {
	// Backup is written by Run, and says what may be deleted.
	Backup *backup.Writer

	journal Journal
	bucket  objectstore.Bucket
	copier  copier
	config  Config
	log     *slog.Logger
	now     func() time.Time

	ageSeals *rate.Limiter
	stats    counters
	burstAt  atomic.Pointer[time.Time]

	// passing is the partition that key compaction is at work on, or nil.
	passing atomic.Pointer[state.PartitionID]

	// swept belongs to the collector's goroutine.
	swept time.Time

	// endsGraceEarly belongs to Expire's.
	endsGraceEarly bool

	// rechecked belongs to Recheck's.
	rechecked time.Time

	// Each belongs to its step.
	sealAgenda, rewriteAgenda, indexAgenda, retentionAgenda agenda

	sealFailures, rewriteFailures, indexFailures failures
	complaints                                   *rate.Limiter

	mu sync.Mutex
	// unshared holds when this agent found damage that it could not note in the state.
	unshared map[state.ObjectID]time.Time
}

// New returns a Worker, which does nothing before Run, or before one of its steps is called.
func New(journal Journal, bucket objectstore.Bucket, config Config) *Worker {
	now := config.Now
	if config.Clock != nil {
		now = func() time.Time { return config.Clock.ReadClock().Now }
	}
	w := &Worker{
		Backup:  backup.NewWriter(journal, bucket, config.BackupInterval, now),
		journal: journal, bucket: bucket, config: config, log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), now: now,
		ageSeals: rate.NewLimiter(rate.Limit(config.AgeSealsPerSecond), ageSealBurst), unshared: map[state.ObjectID]time.Time{},
		sealFailures: failures{step: "seal"}, rewriteFailures: failures{step: "rewrite"}, indexFailures: failures{step: "index"},
		complaints: rate.NewLimiter(rate.Every(complaintInterval/complaintsPerInterval), complaintsPerInterval),
	}
	w.copier, w.rewriteAgenda.sealedOnly, w.indexAgenda.sealedOnly = w, true, true
	// The first search for orphans comes early, or agents that live for less than its interval would never make one.
	w.swept = now().Add(-config.OrphanAge * 5 / 6)
	return w
}

// Run works until ctx ends. Each step has a goroutine, so that a long one cannot hold up another.
func (w *Worker) Run(ctx context.Context) {
	var steps sync.WaitGroup
	for name, step := range map[string]func(context.Context) error{
		"merge": w.Merge, "seal": w.Seal, "retention": w.Expire, "rewrite of segments": w.RewriteSegments, "garbage collection": w.Collect,
		"recheck of damaged objects": w.Recheck, "index": w.Index,
	} {
		steps.Go(func() { w.repeat(ctx, name, w.config.Interval, step) })
	}
	w.repeat(ctx, "backup", backup.PromptInterval, w.Backup.WriteIfDue)
	steps.Wait()
}

func (w *Worker) repeat(ctx context.Context, name string, interval time.Duration, step func(context.Context) error) {
	complaints := rate.Sometimes{Interval: complaintInterval}
	for wait.For(ctx, interval) {
		err := step(ctx)
		if err == nil || errors.Is(err, ErrOvertaken) || ctx.Err() != nil {
			continue
		}
		w.stats.failures.Add(1)
		complaints.Do(func() { w.log.Warn("upkeep failed, and will be tried again", "step", name, "error", err) })
	}
}

func (w *Worker) nowMs() int64 { return w.now().UnixMilli() }

// within reports whether less than d has passed since then. A clock that was set back ends the wait.
func (w *Worker) within(then time.Time, d time.Duration) bool {
	passed := w.now().Sub(then)
	return passed >= 0 && passed < d
}

func (w *Worker) heldSlots() (slots []int) {
	for slot := range state.Slots {
		if w.journal.Holds(slot) {
			slots = append(slots, slot)
		}
	}
	return slots
}

// runJobs runs jobs in order, a few at a time, and returns the first error. No job's failure stops another.
func (w *Worker) runJobs(ctx context.Context, atOnce int, jobs []func(context.Context) error) error {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, job := range jobs {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error { return job(ctx) })
	}
	return group.Wait()
}

// commit appends commands, and returns ErrOvertaken if the state refused any part of them.
func (w *Worker) commit(ctx context.Context, commands ...state.Command) (err error) {
	ctx, cancel := context.WithTimeout(ctx, appendTimeout)
	defer cancel()
	for _, outcome := range w.journal.AppendAll(ctx, commands...) {
		if outcome.Err != nil {
			return outcome.Err
		}
		if refusal := outcome.FirstRefusal(); refusal != "" {
			err = fmt.Errorf("%w: %s", ErrOvertaken, refusal)
		}
	}
	return err
}
