// Package fetch is an agent's read path: it finds extents in the state, reads them through a cache,
// verifies them and patches their offsets.
package fetch

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

const (
	// maxConcurrentGets bounds the agent's reads from the bucket, and the memory that they hold.
	maxConcurrentGets = 16
	// readTimeout bounds the bucket's part in one request. Clients wait 30 s by default.
	readTimeout = 15 * time.Second
	// lookups is how often an offset is looked up again because its object had been replaced.
	lookups = 3
	// responseMemory bounds the records that wait to be written to all consumers.
	responseMemory = 64 << 20
	// A fetch of up to smallResponseBytes draws on smallResponseMemory instead, so that consumers at
	// the tail do not queue behind those that ask for much and read slowly.
	smallResponseBytes  = 256 << 10
	smallResponseMemory = 8 << 20
	// usualBatchBytes is about the default max.message.bytes, and the most that is set aside for a first batch.
	usualBatchBytes = 1 << 20
	// failureLogInterval keeps consumers that retry from flooding the log.
	failureLogInterval = 5 * time.Second
)

// ErrDamaged means that an object is missing or is not what was written. The error names it.
var ErrDamaged = segment.ErrDamaged

// Journal is what a Reader needs of a metadata.Journal.
type Journal interface {
	View(func(*state.State))
	Barrier(context.Context) error
	Luggage(context.Context, []state.RestingFlush) ([][]byte, error)
	Subscribe([]state.PartitionID) (grown <-chan struct{}, cancel func())
}

// Config sets up a Reader.
type Config struct {
	Journal    Journal
	Bucket     segment.Source
	CacheBytes int64
	Metrics    *metrics.Metrics
	Logger     *slog.Logger
}

// Reader reads records for all of an agent's consumers.
type Reader struct {
	Config
	// These are the memory of the records that Fetch has returned.
	responses, smallResponses, outsize *budget.Budget

	// stored holds bytes as the bucket has them, and inflated holds batches that were compressed there.
	// They are apart so that one reader of old data cannot push out all that was just uploaded.
	stored, inflated *cache
	gets             *budget.Budget
	ahead            chan struct{}

	ctx      context.Context
	cancel   context.CancelFunc
	tasks    sync.WaitGroup
	failures rate.Sometimes
}

// New returns a reader with an empty cache.
func New(config Config) *Reader {
	r := &Reader{
		Config: config, responses: budget.New(responseMemory), smallResponses: budget.New(smallResponseMemory), outsize: budget.New(outsizeMemory),
		gets: budget.New(maxConcurrentGets), ahead: make(chan struct{}, maxConcurrentGets/2),
		failures: rate.Sometimes{Interval: failureLogInterval},
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	spawn := func(ctx context.Context, load func(context.Context)) { r.tasks.Go(func() { load(r.onBehalfOf(ctx)) }) }
	r.stored, r.inflated = newCache(config.CacheBytes/2, spawn), newCache(config.CacheBytes/2, spawn)
	return r
}

// Close stops the loads that are under way. Nobody may be reading.
func (r *Reader) Close() {
	r.cancel()
	r.tasks.Wait()
}

// CachedBytes is the size of the cache.
func (r *Reader) CachedBytes() int64 { return r.stored.size() + r.inflated.size() }

// cached returns the bytes that a cache has or loads for k.
func (r *Reader) cached(ctx context.Context, c *cache, k key, load loader) ([]byte, error) {
	value, hit, err := c.get(ctx, k, load)
	if err != nil {
		return nil, err
	}
	if hit {
		r.Metrics.CacheHits.Inc()
	}
	return value.([]byte), nil
}

// source is the way to extents that goes through the cache. It implements extent.Source.
type source struct{ *Reader }

// retryMoved repeats read while it fails on an object that has gone, since compaction may have replaced that.
func (r *Reader) retryMoved(ctx context.Context, read func() error) (err error) {
	for range lookups {
		if err = read(); !errors.Is(err, objectstore.ErrNotFound) {
			return err
		}
		if err := r.Journal.Barrier(ctx); err != nil {
			return err
		}
	}
	return errors.Join(ErrDamaged, err)
}

func (r *Reader) report(err error) {
	switch {
	case errors.Is(err, ErrDamaged):
		r.Metrics.DamagedReads.Inc()
		r.failures.Do(func() {
			r.Logger.Error("an object is damaged or missing: restore it in the bucket, and run `millrace verify`", "cause", err)
		})
	case !errors.Is(err, context.Canceled):
		r.failures.Do(func() { r.Logger.Warn("cannot read records, so consumers are told to retry", "cause", err) })
	}
}

// Contended reports whether a fetch is waiting for the memory that other fetches' records hold.
func (r *Reader) Contended() bool {
	return budget.Budgets{r.responses, r.smallResponses, r.outsize}.Contended()
}
