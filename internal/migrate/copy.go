package migrate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/internal/parallel"
	"github.com/millrace/millrace/internal/wait"
)

const (
	// A round follows the last after roundInterval, or after leastPause if a partition waits for it. Where a round
	// takes long, those are restShare times its length, and once its length.
	roundInterval, leastPause, restShare = 2 * time.Second, 50 * time.Millisecond, 4
	// refusalPause is how long a partition rests after a trouble that lasts.
	refusalPause = 30 * time.Second
	// complainAfter is how long a trouble may take to pass before an operator hears of it.
	complainAfter = 15 * time.Second
	// patience is how long a copy that is to end goes on without any progress.
	patience = 2 * time.Minute
)

// Progress is how far a copy has come.
type Progress struct {
	Topics int `json:"topics"`
	// Offsets are those that the source has, and Lag is how many of them are not here yet.
	Offsets int64 `json:"offsets"`
	Lag     int64 `json:"lag"`
	// Bytes were written by this run.
	Bytes int64 `json:"bytes"`
}

// copier keeps the copies in step with the source. It works in rounds: each looks at both clusters, and does what is missing.
type copier struct {
	*Migration
	untilEnd bool
	tasks    sync.WaitGroup
	room     *semaphore.Weighted
	wanted   chan struct{}

	mu         sync.Mutex
	partitions map[partitionKey]*partition
	pumps      map[int32]*pump
	bytes      int64
	// copies are the topics that the last round found sound.
	copies []*topic

	// troubledSince belongs to the rounds.
	troubledSince map[string]time.Time
}

// Copy copies until ctx ends or, with untilEnd, until it has what the source had at first. It then returns what it
// had to leave. watch is given a function that tells the progress.
func (m *Migration) Copy(ctx context.Context, untilEnd bool, watch func(func() Progress)) ([]Failure, error) {
	copies, troubles, err := m.copy(ctx, untilEnd, watch)
	if err != nil {
		return nil, err
	}
	maps.Copy(troubles, m.followToEnd(ctx, copies, false))
	return failuresOf(troubles), ctx.Err()
}

func failuresOf(troubles map[string]error) []Failure {
	failures := []Failure{}
	for _, subject := range slices.Sorted(maps.Keys(troubles)) {
		failures = append(failures, Failure{subject, troubles[subject].Error()})
	}
	return failures
}

// copy returns the topics that reached their end, and the troubles of the others.
func (m *Migration) copy(ctx context.Context, untilEnd bool, watch func(func() Progress)) ([]*topic, map[string]error, error) {
	c := &copier{
		Migration: m, untilEnd: untilEnd, room: semaphore.NewWeighted(bytesInFlight), wanted: make(chan struct{}, 1),
		partitions: map[partitionKey]*partition{}, pumps: map[int32]*pump{}, troubledSince: map[string]time.Time{},
	}
	watch(c.progress)
	ctx, cancel := context.WithCancel(ctx)
	defer c.tasks.Wait()
	defer cancel()
	c.tasks.Go(func() { m.follow(ctx, c.soundCopies) })
	for movedAt, moved := time.Now(), int64(0); ; {
		began := time.Now()
		troubles, done, err := c.round(ctx)
		if now := m.moved.Load(); now != moved {
			movedAt, moved = time.Now(), now
		}
		stuck := time.Since(movedAt) > patience
		switch {
		case ctx.Err() != nil:
			return nil, nil, ctx.Err()
		case untilEnd && err != nil && (stuck || lasting(err)):
			return nil, nil, err
		case untilEnd && err == nil && (done || stuck):
			copies := c.leaveOutUnfinished(troubles)
			return copies, troubles, nil
		}
		c.complain(troubles, err)
		took := time.Since(began)
		pause := leastPause
		if len(c.troubledSince) > 0 {
			pause = retryPause
		}
		wait.For(ctx, max(pause, took))
		select {
		case <-c.wanted:
		case <-time.After(max(roundInterval, restShare*took)):
		case <-ctx.Done():
		}
	}
}

func (c *copier) wake() { signal(c.wanted) }

func signal(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

func (c *copier) soundCopies() []*topic {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.copies
}

// leaveOutUnfinished returns the copies that have reached their targets, and gives the others a trouble.
func (c *copier) leaveOutUnfinished(troubles map[string]error) []*topic {
	return slices.DeleteFunc(slices.Clone(c.soundCopies()), func(t *topic) bool {
		if !c.reached(t) {
			troubles[t.name] = cmp.Or(troubles[t.name], fmt.Errorf("the source has given nothing for %s, though it has more", patience))
		}
		return troubles[t.name] != nil
	})
}

// complain passes on the troubles that last, and those that have been slow to pass.
func (c *copier) complain(troubles map[string]error, err error) {
	if err != nil {
		troubles = map[string]error{"all topics": err}
	}
	for subject := range c.troubledSince {
		if troubles[subject] == nil && err == nil {
			delete(c.troubledSince, subject)
			c.report(subject, nil)
		}
	}
	for subject, trouble := range troubles {
		c.troubledSince[subject] = cmp.Or(c.troubledSince[subject], time.Now())
		if lasting(trouble) || time.Since(c.troubledSince[subject]) > complainAfter {
			c.report(subject, trouble)
		}
	}
}

// round returns each topic's trouble, and whether all have either reached their targets or cannot.
func (c *copier) round(ctx context.Context) (troubles map[string]error, done bool, err error) {
	// Only for a partition that was at rest before the survey does that show where it ends.
	busy := map[*partition]bool{}
	c.mu.Lock()
	for _, part := range c.partitions {
		busy[part] = part.users > 0
	}
	c.mu.Unlock()
	topics, err := c.survey(ctx)
	if err == nil {
		err = c.checkChosen(topics)
	}
	if err != nil {
		return nil, false, err
	}
	errs, settled := make([]error, len(topics)), make([]bool, len(topics))
	parallel.Each(len(topics), atOnce, func(_, i int) { settled[i], errs[i] = c.tend(ctx, topics[i], busy) })

	troubles, done = map[string]error{}, true
	var copies []*topic
	kept := map[[16]byte]bool{}
	for i, t := range topics {
		if errs[i] != nil {
			troubles[t.name] = errs[i]
		}
		if kept[t.id] = t.stage == Copying || t.stage == New; t.stage == Copying && !lasting(errs[i]) {
			copies = append(copies, t)
		}
		done = done && (lasting(errs[i]) || errs[i] == nil && (t.stage == Finished || settled[i] && c.reached(t)))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.copies = copies
	for key, part := range c.partitions {
		if !kept[key.copyID] {
			part.stopped = true
			delete(c.partitions, key)
		}
	}
	return troubles, done, nil
}

// reached reports whether the survey found a topic's copy at its targets.
func (c *copier) reached(t *topic) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for index := range t.source.logs {
		if _, here := t.logs(index); c.partitions[partitionKey{t.id, int32(index)}] == nil || here.end < c.partitions[partitionKey{t.id, int32(index)}].target {
			return false
		}
	}
	return true
}

// tend does the next thing that a topic needs. It is settled if it needs nothing but records.
func (c *copier) tend(ctx context.Context, t *topic, busy map[*partition]bool) (settled bool, err error) {
	switch {
	case t.err != nil || t.stage == Finished:
		return false, t.err
	case t.stage == New:
		err = c.create(ctx, t, false)
	case len(t.here.logs) < len(t.source.logs):
		err = c.grow(ctx, t)
	default:
		return true, worse(c.followSettings(ctx, t), c.tendPartitions(ctx, t, busy))
	}
	if err == nil {
		c.moved.Add(1)
		c.wake()
	}
	return false, err
}

func (c *copier) progress() Progress {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := Progress{Topics: len(c.copies), Bytes: c.bytes}
	for _, part := range c.partitions {
		p.Offsets += max(part.stable, part.stored) - part.start
		p.Lag += max(0, part.stable-max(part.stored, part.start))
	}
	return p
}
