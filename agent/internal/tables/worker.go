// Package tables keeps topics' Iceberg tables up to date. The holder of a table's slot reads the topic as a consumer would, and
// commits each version through the journal.
package tables

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/agent/internal/registry"
	"github.com/millrace/millrace/internal/table"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/internal/wait"
	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	lookInterval = 250 * time.Millisecond
	// tablesAtOnce may be on their way, most of it waiting. One for every coresPerDraft holds rows in memory, and up to maxDrafts.
	tablesAtOnce, coresPerDraft, maxDrafts = 16, 4, 4
	// turnTimeout ends a turn whose bucket or etcd hangs.
	turnTimeout = 15 * time.Minute
	// The wait after a failure doubles from firstBackoff up to maxBackoff.
	firstBackoff, maxBackoff = time.Second, time.Minute
	// sweepInterval is the pause between searches for orphans in a table that changes.
	sweepInterval = 6 * time.Hour
)

// Config is what a Worker works with.
type Config struct {
	Journal *metadata.Journal
	Slots   *metadata.Slots
	Reader  *fetch.Reader
	Schemas *registry.Registry
	Bucket  objectstore.Bucket
	Store   table.Store
	// CatalogURL is where this agent serves the catalog, if it does.
	CatalogURL string
	// Yielding returns what a draft calls to give way to clients.
	Yielding func() func(ctx context.Context, bytes int) error
	// FirstSweep is how long after taking a table over the agent first searches it for orphans.
	FirstSweep time.Duration
	Logger     *slog.Logger
}

// Worker does one agent's share.
type Worker struct {
	Config
	drafts *semaphore.Weighted

	mu sync.Mutex
	// duties is by the table's number.
	duties map[uint32]*duty
}

// duty is what this agent remembers of a table that it holds. The worker's lock guards busy and failure, and a turn has the rest.
type duty struct {
	busy     bool
	failure  error
	failures int
	// No turn begins before nextAt, nor reads before readAt, nor looks at every partition again while the journal is still at idlePlace.
	nextAt, readAt, sweepAt time.Time
	idlePlace               uint64
	swept                   int64
	// tidied makes reading and tidying take turns while both are due.
	tidied bool
	// first is where the next read begins among the partitions, so that none starves.
	first int
}

// New returns a worker, which does nothing before Run.
func New(config Config) *Worker {
	return &Worker{Config: config, drafts: semaphore.NewWeighted(int64(min(max(runtime.GOMAXPROCS(0)/coresPerDraft, 1), maxDrafts))), duties: map[uint32]*duty{}}
}

// Table returns one's files.
func (w *Worker) Table(folder string) table.Table {
	return table.Table{Bucket: w.Bucket, Folder: folder, BucketURL: w.Store.URL}
}

// Run works until ctx ends.
func (w *Worker) Run(ctx context.Context) {
	var turns sync.WaitGroup
	defer turns.Wait()
	for room := make(chan struct{}, tablesAtOnce); wait.For(ctx, lookInterval); {
		for number, d := range w.due() {
			room <- struct{}{}
			turns.Go(func() {
				defer func() { <-room }()
				w.note(ctx, d, w.turn(ctx, number, d))
			})
		}
	}
}

func (w *Worker) due() map[uint32]*duty {
	held := map[uint32]bool{}
	w.Journal.Walk(func(s *state.State, pause func()) {
		for number, t := range s.Tables {
			held[number] = w.Slots.Holds(t.Slot())
			pause()
		}
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	now, due := time.Now(), map[uint32]*duty{}
	for number, d := range w.duties {
		if !held[number] && !d.busy {
			delete(w.duties, number)
		}
	}
	for number, mine := range held {
		if mine && w.duties[number] == nil {
			w.duties[number] = &duty{sweepAt: now.Add(w.FirstSweep)}
		}
		if d := w.duties[number]; mine && !d.busy && !now.Before(d.nextAt) {
			d.busy, due[number] = true, d
		}
	}
	return due
}

func (w *Worker) note(ctx context.Context, d *duty, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if d.busy = false; err == nil || ctx.Err() != nil || errors.Is(err, errOvertaken) || errors.Is(err, metadata.ErrNotHolder) {
		d.failure, d.failures = nil, 0
		return
	}
	if d.failure == nil {
		w.Logger.Warn("a table cannot be written, and will be tried again", "cause", err)
	}
	d.failure, d.failures, d.nextAt = err, d.failures+1, time.Now().Add(min(firstBackoff<<min(d.failures, 16), maxBackoff))
}

// Failures returns why some of this agent's tables keep failing.
func (w *Worker) Failures() (causes []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, d := range w.duties {
		if d.failure != nil && d.failures > 2 {
			causes = append(causes, d.failure.Error())
		}
	}
	slices.Sort(causes)
	return causes
}

var errOvertaken = errors.New("another agent got there first")

// job is a table as a turn found it.
type job struct {
	state.Table
	files table.Table
	// settings are its topic's, or zero if that is gone. Table is off unless the table is being written.
	settings topicconfig.Values
}

func (j *job) head() table.Version { return table.Version{Number: j.Head.Version, Nonce: j.Head.Nonce} }

func (w *Worker) look(number uint32) (j *job) {
	w.Journal.View(func(s *state.State) {
		if t := s.Tables[number]; t != nil {
			j = &job{Table: *t, files: w.Table(t.Folder), settings: settingsOf(s, t)}
		}
	})
	return j
}

// turn does what is due for a table, a commit at most.
func (w *Worker) turn(ctx context.Context, number uint32, d *duty) (err error) {
	ctx, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	j := w.look(number)
	if j == nil {
		return nil
	}
	defer func() {
		if bug := recover(); bug != nil { // a reader of damaged Parquet must not take the agent down
			err = fmt.Errorf("a file is damaged, or this is a bug: %v", bug)
		}
		if err != nil {
			err = fmt.Errorf("table %s: %w", j.Name, err)
		}
	}()
	clock := w.Journal.ReadClock()
	dropThroughMs := int64(math.MinInt64)
	if j.settings.TableRetentionMs >= 0 && clock.Trust != wallclock.Doubted {
		dropThroughMs = clock.Now.UnixMilli() - j.settings.TableRetentionMs
	}
	untidy, tidied := j.Head.TidyAtMs <= clock.Now.UnixMilli() || j.Head.OldestMs <= dropThroughMs, d.tidied
	switch {
	case j.Dropping:
		return w.drop(ctx, j)
	case j.Shown < j.Head.Version:
		return w.publish(ctx, j)
	case j.Head.Version == 0 || (tidied || !untidy) && !time.Now().Before(d.readAt) && w.hasNews(j, d):
		d.tidied = false
		return w.commit(ctx, j, func(draft *table.Draft, command *state.CommitTable) error { return w.read(ctx, j, d, draft, command) })
	case untidy:
		d.tidied = true
		return w.commit(ctx, j, func(draft *table.Draft, _ *state.CommitTable) error { return draft.Tidy(ctx, dropThroughMs) })
	case d.swept != j.Shown && time.Now().After(d.sweepAt):
		d.swept, d.sweepAt = j.Shown, time.Now().Add(sweepInterval)
		return cmp.Or(j.files.Sweep(ctx, j.head()), j.files.Publish(ctx, j.head())) // an agent that woke late may have put the hint back
	}
	d.nextAt = time.Now().Add(time.Second / 2)
	return nil
}

// commit writes a version and publishes it.
func (w *Worker) commit(ctx context.Context, j *job, fill func(*table.Draft, *state.CommitTable) error) error {
	epoch, err := w.Slots.Own(ctx, j.Slot())
	if err != nil {
		return err
	}
	// A folder must not be written to before its table is sure to outlast etcd.
	if err := w.awaitBackup(ctx, j.Born.Place); err != nil {
		return err
	}
	if now := w.look(j.Number); now == nil || now.Head != j.Head { // the last holder's commit came just before the claim
		return errOvertaken
	}
	command := &state.CommitTable{Table: j.Number, Reached: map[int32]int64{}}
	if command.Head, err = w.draft(ctx, j, func(draft *table.Draft) error { return fill(draft, command) }); err != nil {
		return err
	}
	if err := w.append(ctx, &state.Fenced{Slot: j.Slot(), Epoch: epoch, Command: command}); err != nil {
		return err
	}
	if j = w.look(j.Number); j == nil || j.Dropping {
		return nil
	}
	return w.publish(ctx, j)
}

func (w *Worker) draft(ctx context.Context, j *job, fill func(*table.Draft) error) (head state.TableHead, err error) {
	if err := w.drafts.Acquire(ctx, 1); err != nil {
		return head, err
	}
	defer w.drafts.Release(1)
	draft, err := j.files.Begin(ctx, j.head(), w.Journal.Now().UnixMilli())
	if err != nil {
		return head, err
	}
	defer draft.Abandon()
	draft.Yield = w.Yielding()
	if err := fill(draft); err != nil {
		return head, err
	}
	o, err := draft.Finish(ctx)
	return state.TableHead{Version: o.Version.Number, Nonce: o.Version.Nonce, Rows: o.Rows, ErrorRows: o.ErrorRows, Bytes: o.Bytes, Files: o.Files, TidyAtMs: o.TidyAtMs, OldestMs: o.OldestMs}, err
}

// publish waits for the backup, so that no recovery can take back what a reader has seen.
func (w *Worker) publish(ctx context.Context, j *job) error {
	if err := w.awaitBackup(ctx, j.Committed.Place); err != nil {
		return err
	}
	if err := j.files.Publish(ctx, j.head()); err != nil {
		return err
	}
	return w.append(ctx, &state.ShowTable{Table: j.Number, Version: j.Head.Version})
}

func (w *Worker) drop(ctx context.Context, j *job) error {
	if err := w.awaitBackup(ctx, j.Committed.Place); err != nil {
		return err
	}
	if err := j.files.Drop(ctx); err != nil {
		return err
	}
	return w.append(ctx, &state.ForgetTable{Table: j.Number})
}

// awaitBackup costs nothing, since the backup comes round within seconds.
func (w *Worker) awaitBackup(ctx context.Context, place uint64) error {
	for {
		reached, raised := w.Journal.InBucket().Place()
		if reached >= place {
			return nil
		}
		select {
		case <-raised:
		case <-ctx.Done():
			return fmt.Errorf("waiting for the backup: %w", ctx.Err())
		}
	}
}

func (w *Worker) append(ctx context.Context, command state.Command) error {
	result, err := w.Journal.Append(ctx, command)
	if err == nil && result.Refusal != "" {
		return errOvertaken
	}
	return err
}
