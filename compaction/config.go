package compaction

import (
	"log/slog"
	"runtime"
	"time"

	"github.com/millrace/millrace/internal/wallclock"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// maxJobsAtOnce bounds memory, since each job holds up to 96 MiB.
	maxJobsAtOnce = 4
	// maxKeysInMemory makes a key map of about 30 MiB, and 10 more to sort it.
	maxKeysInMemory = 400_000
)

// Config sets the pace of a Worker. Start from AgentConfig or DevConfig. No value here can lose data.
type Config struct {
	// Interval is the pause between looks for work.
	Interval time.Duration
	// BackupInterval is the pause between copies of the journal's new entries to the bucket.
	BackupInterval time.Duration
	// MergeAge is how long a few intake objects wait for more to be merged with.
	MergeAge time.Duration
	// MinSegmentAge is the floor under segment.ms.
	MinSegmentAge time.Duration
	// AgeSealsPerSecond is one agent's budget for segments that are written before they are full.
	AgeSealsPerSecond float64
	// RewriteAfter is how long an object that is mostly dead waits to be rewritten, in case the rest dies too.
	RewriteAfter time.Duration
	// PurgeAfter is how long an object may keep any dead records.
	PurgeAfter time.Duration
	// GarbageGrace is how long a replaced object stays for reads that are under way.
	GarbageGrace time.Duration
	// OrphanAge is how old an orphan must be to go, and the pause between searches for them.
	OrphanAge time.Duration
	// JobsAtOnce is how many merges, and how many seals, go on side by side.
	JobsAtOnce int
	// KeysInMemory bounds key compaction's map. More keys are sorted in the bucket.
	KeysInMemory int
	// PageEntries is how many entries fill an index page, and at most state.PageEntries.
	PageEntries int

	// ShortOfSpace, if set, says when the grace in which deletions can be undone must end early.
	ShortOfSpace func() bool

	Logger *slog.Logger
	// Clock gives the time. If it is nil Now does, and is believed.
	Clock Clock
	Now   func() time.Time
}

// Clock is what a metadata.Journal knows of time.
type Clock interface {
	ReadClock() wallclock.Reading
	AgeMs(s *state.State, place uint64) int64
}

// AgentConfig is the pace for a bucket that bills each request.
func AgentConfig() Config {
	return Config{
		Interval: 2 * time.Second, BackupInterval: 3 * time.Second, MergeAge: 2 * time.Minute,
		MinSegmentAge: 5 * time.Minute, AgeSealsPerSecond: 1,
		RewriteAfter: 10 * time.Minute, PurgeAfter: 24 * time.Hour, GarbageGrace: 30 * time.Second, OrphanAge: time.Hour,
		JobsAtOnce: min(max(runtime.GOMAXPROCS(0)/4, 1), maxJobsAtOnce), KeysInMemory: maxKeysInMemory, PageEntries: state.PageEntries, Now: time.Now,
	}
}

// DevConfig is the pace for a developer who wants to see retention and compaction happen.
func DevConfig() Config {
	c := AgentConfig()
	c.Interval, c.BackupInterval, c.MinSegmentAge, c.AgeSealsPerSecond = 500*time.Millisecond, time.Second, time.Second, 50
	c.RewriteAfter, c.PurgeAfter, c.GarbageGrace = time.Minute, time.Hour, 2*time.Second
	return c
}
