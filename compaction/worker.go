package compaction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	// appendTimeout bounds the wait for a command. What fails is planned afresh.
	appendTimeout = 30 * time.Second
	// quarantine is how long work keeps away from an object that is damaged or missing, so that the rest goes on.
	quarantine = 10 * time.Minute
	// complaintInterval keeps an outage from filling the log.
	complaintInterval = time.Minute
	// ageSealBurst is how many seals by age an agent may save up.
	ageSealBurst = 100
)

// ErrOvertaken means that another agent, or retention, got there first. It is no fault.
var ErrOvertaken = errors.New("overtaken by other work")

// Journal is what a Worker needs of a metadata.Journal.
type Journal interface {
	backup.Journal
	PlaceAgo(time.Duration) uint64
	NewObject(context.Context, state.ObjectKind) (state.ObjectID, func(), error)
	AppendAll(context.Context, ...state.Command) []metadata.Outcome
}

// Worker does one agent's share of the upkeep.
type Worker struct {
	// Backup is written by Run, and says what may be deleted.
	Backup *backup.Writer

	journal Journal
	bucket  objectstore.Bucket
	config  Config
	log     *slog.Logger
	now     func() time.Time

	ageSeals *rate.Limiter
	stats    counters

	// sweptMs belongs to the collector's goroutine.
	sweptMs int64

	mu      sync.Mutex
	avoided map[state.ObjectID]time.Time // until when
}

// New returns a Worker, which does nothing before Run, or before one of its steps is called.
func New(journal Journal, bucket objectstore.Bucket, config Config) *Worker {
	now := config.Now
	if now == nil {
		now = wallclock.Now
	}
	w := &Worker{
		Backup:  backup.NewWriter(journal, bucket, config.BackupInterval, now),
		journal: journal, bucket: bucket, config: config, log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), now: now,
		ageSeals: rate.NewLimiter(rate.Limit(config.AgeSealsPerSecond), ageSealBurst), avoided: map[state.ObjectID]time.Time{},
	}
	// The first search for orphans comes early, or agents that live for less than its interval would never make one.
	w.sweptMs = w.nowMs() - config.OrphanAge.Milliseconds()*5/6
	return w
}

// Run works until ctx ends. Each step has a goroutine, so that a long one cannot hold up another.
func (w *Worker) Run(ctx context.Context) {
	var steps sync.WaitGroup
	for name, step := range map[string]func(context.Context) error{
		"merge": w.Merge, "seal": w.Seal, "retention": w.Expire, "rewrite of segments": w.RewriteSegments, "garbage collection": w.Collect,
	} {
		steps.Go(func() { w.repeat(ctx, name, w.config.Interval, step) })
	}
	w.repeat(ctx, "backup", backup.PromptInterval, w.Backup.WriteIfDue)
	steps.Wait()
}

func (w *Worker) repeat(ctx context.Context, name string, interval time.Duration, step func(context.Context) error) {
	complaints := rate.Sometimes{Interval: complaintInterval}
	for sleep(ctx, interval) {
		err := step(ctx)
		if err == nil || errors.Is(err, ErrOvertaken) || ctx.Err() != nil {
			continue
		}
		w.stats.failures.Add(1)
		complaints.Do(func() { w.log.Warn("upkeep failed, and will be tried again", "step", name, "error", err) })
	}
}

func (w *Worker) nowMs() int64 { return w.now().UnixMilli() }

// runJobs runs jobs in order, a few at a time. It gives up at a fault that the others would meet too.
func (w *Worker) runJobs(ctx context.Context, atOnce int, jobs []func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, job := range jobs {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error { return w.excuse(job(ctx)) })
	}
	return group.Wait()
}

// excuse returns nil for an error that concerns only its own job.
func (w *Worker) excuse(err error) error {
	if errors.Is(err, ErrOvertaken) {
		return nil
	}
	var fault extent.ObjectError
	if !errors.As(err, &fault) || !extent.Unreadable(err) {
		return err
	}
	live := false
	w.journal.View(func(s *state.State) { live = s.Objects[fault.Object] != nil })
	if live {
		w.stats.failures.Add(1)
		w.log.Error("an object cannot be read, and upkeep goes on around it: run `millrace verify`", "error", err)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.avoided[fault.Object] = w.now().Add(quarantine)
	}
	return nil
}

// avoidedObjects returns those that are in quarantine.
func (w *Worker) avoidedObjects() map[state.ObjectID]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	avoided := map[state.ObjectID]bool{}
	for id, until := range w.avoided {
		if w.now().Before(until) {
			avoided[id] = true
		} else {
			delete(w.avoided, id)
		}
	}
	return avoided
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

// sleep waits for d, and reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
