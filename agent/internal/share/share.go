// Package share hands a partition's records out to the members of a share group (KIP-932).
//
// Who holds which record is in the state, and changes only by commands, so any agent may serve any member and
// none can hand out what another has. An agent keeps only share sessions, and what its own fetches are about to ask for.
package share

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/agent/internal/intake"
	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// journalTimeout bounds a wait for etcd.
	journalTimeout = 10 * time.Second
	// warningInterval keeps a dead-letter topic that is missing from flooding the log.
	warningInterval = 30 * time.Second
)

// Journal is what share groups need of metadata.Journal and metadata.Slots.
type Journal interface {
	AppendAll(ctx context.Context, commands ...state.Command) []metadata.Outcome
	Barrier(ctx context.Context) error
	View(read func(*state.State))
	Subscribe([]state.PartitionID) (changed <-chan struct{}, cancel func())
	Holds(slot int) bool
	AgeMs(s *state.State, place uint64) int64
	Now() time.Time
}

// Config sets up a Service.
type Config struct {
	Journal Journal
	Reader  *fetch.Reader
	Intake  *intake.Intake
	// These are for a dead-letter topic that is created.
	DefaultPartitions int32
	NewTopicID        func() state.TopicID

	Metrics *metrics.Metrics
	Logger  *slog.Logger
}

// Service serves the share consumers of one agent, and looks after the queues in its slots.
type Service struct {
	Config
	ctx      context.Context
	stop     context.CancelFunc
	tasks    sync.WaitGroup
	warnings rate.Sometimes

	mu       sync.Mutex
	closed   bool
	sessions map[sessionKey]*Session
	// sessionBytes is their weight.
	sessionBytes int
	desks        map[state.QueueID]*desk
	// posting holds the queues whose dead letters are on their way, or failed just now.
	posting map[state.QueueID]bool
	posters int
	// ending counts the sessions whose records are yet to be released.
	ending sync.WaitGroup
}

// Start returns a service that works until Close.
func Start(config Config) *Service {
	v := &Service{Config: config, sessions: map[sessionKey]*Session{}, desks: map[state.QueueID]*desk{}, posting: map[state.QueueID]bool{}}
	v.ctx, v.stop = context.WithCancel(context.Background())
	v.warnings.Interval = warningInterval
	v.tasks.Go(v.keepUp)
	return v
}

// Close releases the records of all sessions, so that other members need not wait for the locks, and stops.
// No request may be under way.
func (v *Service) Close() {
	const releaseTimeout = 2 * time.Second
	v.mu.Lock()
	v.closed = true
	for _, s := range v.sessions {
		v.end(s)
	}
	v.mu.Unlock()
	defer time.AfterFunc(releaseTimeout, v.stop).Stop()
	v.ending.Wait()
	v.stop()
	v.tasks.Wait()
}

// Settings returns a group's.
func (v *Service) Settings(group string) (settings topicconfig.GroupValues) {
	v.Journal.View(func(s *state.State) { settings = s.GroupConfigs[group] })
	return settings
}

func (v *Service) append(ctx context.Context, commands ...state.Command) []metadata.Outcome {
	if len(commands) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, journalTimeout)
	defer cancel()
	return v.Journal.AppendAll(ctx, commands...)
}
