// Package groups coordinates consumer groups, on the classic protocol and on that of KIP-848.
//
// The agent that holds a group's slot keeps a working copy of it, with the timers and the requests that
// wait. Every change to the copy goes to the journal, and no client hears of one before it is there. So
// the state can answer describes and fence commits without the coordinator, and the next coordinator
// starts from it with no rebalance. Heartbeats that change nothing never leave memory.
package groups

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// MaxNameBytes caps ids and names, as Kafka's older request versions do by their encoding.
	MaxNameBytes = 1<<15 - 1
	// MaxMembers caps a group, counting those who have been given an id and have yet to join with it.
	// Past it, GROUP_MAX_SIZE_REACHED.
	MaxMembers = 5000
	// MaxMemberBytes caps what a member sends to join, and the assignment it is given. Past it,
	// MESSAGE_TOO_LARGE. Kafka allows this much for a whole group.
	MaxMemberBytes = 1 << 20
	// maxGroupBytes caps the members of a group together, so that one cannot use up state.MaxGroupBytes.
	// Past it, GROUP_MAX_SIZE_REACHED.
	maxGroupBytes = 32 << 20

	// expiryInterval is how often offsets are checked, and how long a group with neither members nor
	// offsets stays listed.
	expiryInterval = 10 * time.Minute

	// journalTimeout bounds a wait for etcd. After it clients are told to look for the coordinator again.
	journalTimeout = 5 * time.Second
	// pieceBytes is how much of a large update or commit goes in one command, with room left for names.
	pieceBytes = metadata.MaxCommandBytes / 2
	// stampedAtOnce keeps an entry that gives old offsets their records quick to apply.
	stampedAtOnce = 8
	// slotInterval is how soon a change of slots is acted on for groups that send no requests.
	slotInterval = 250 * time.Millisecond
)

// Journal is the part of metadata.Journal that groups need.
type Journal interface {
	AppendAll(ctx context.Context, commands ...state.Command) []metadata.Outcome
	Barrier(ctx context.Context) error
	View(read func(*state.State))
	Walk(read func(s *state.State, pause func()))
	Healthy() bool
	Holds(slot int) bool
	PlaceAgo(age time.Duration) uint64
}

// Config tunes a Coordinator.
type Config struct {
	// InitialDelay is how long the first rebalance of an empty classic group waits for more members.
	InitialDelay time.Duration
	// OffsetRetention says how long offsets outlive their use.
	OffsetRetention func() time.Duration
	Logger          *slog.Logger
}

// Client is the sender of a request.
type Client struct {
	ID, Host string
	// MayDescribe says which topics its regex may match.
	MayDescribe func(topic string) bool
	// Parked, if set, is called when a JoinGroup or SyncGroup is about to wait. All that the group keeps of it has been copied.
	Parked func()
}

// Coordinator serves the groups in the slots that this agent holds.
type Coordinator struct {
	journal     Journal
	config      Config
	commits     commitQueue
	invitations *rate.Limiter
	// orphaned is set when a group with members may be missing from groups.
	orphaned atomic.Bool

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex // taken after a group's, never before
	groups map[string]*group
}

// Start returns a coordinator that works until Close.
func Start(journal Journal, config Config) *Coordinator {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	c := &Coordinator{journal: journal, config: config, groups: map[string]*group{}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.invitations = rate.NewLimiter(invitationBytesPerSecond, invitationBurstBytes)
	c.commits.waiting = make(chan struct{}, 1)
	var held [state.Slots]bool
	c.running.Go(func() { c.every(slotInterval, func() { c.followSlots(&held) }) })
	swept := time.Now()
	c.running.Go(func() { c.every(slotInterval, func() { c.expireOffsets(&swept) }) })
	c.running.Go(c.appendCommits)
	var stamped bool
	c.running.Go(func() { c.every(slotInterval, func() { stamped = stamped || c.stampGroups() }) })
	return c
}

// Close answers the requests that wait, and stops. Members keep their seats for the next coordinator.
func (c *Coordinator) Close() {
	c.stop()
	c.dropForeign()
	c.running.Wait()
}

// Check returns the error code for a request about a group that this agent does not coordinate, or 0.
func (c *Coordinator) Check(group string) int16 {
	switch {
	case len(group) > MaxNameBytes:
		return kerr.InvalidGroupID.Code
	case c.ctx.Err() == nil && c.journal.Holds(state.SlotOf(group)):
		return 0
	case !c.journal.Healthy():
		return kerr.CoordinatorNotAvailable.Code
	}
	return kerr.NotCoordinator.Code
}

func (c *Coordinator) every(interval time.Duration, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			work()
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Coordinator) barrier(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, journalTimeout)
	defer cancel()
	return c.journal.Barrier(ctx)
}

func (c *Coordinator) append(commands ...state.Command) []metadata.Outcome {
	ctx, cancel := context.WithTimeout(c.ctx, journalTimeout)
	defer cancel()
	return c.journal.AppendAll(ctx, commands...)
}

// followSlots lets go of the groups in slots that were lost, and takes up those in slots that were
// won, whose members must time out even if none of them ever calls.
func (c *Coordinator) followSlots(held *[state.Slots]bool) {
	before := *held
	for slot := range held {
		held[slot] = c.journal.Holds(slot)
	}
	if orphaned := c.orphaned.Swap(false); !orphaned && *held == before {
		return
	}
	c.dropForeign()
	if c.barrier(c.ctx) != nil {
		c.orphaned.Store(true)
		return
	}
	var ids []string
	c.journal.Walk(func(s *state.State, pause func()) {
		for id, g := range s.Groups {
			if len(g.Members) > 0 && held[state.SlotOf(id)] {
				ids = append(ids, id)
			}
			pause()
		}
	})
	for _, id := range ids {
		if g := c.load(id); g != nil && g.lock() {
			g.unlock()
		}
	}
}

func (c *Coordinator) dropForeign() {
	c.mu.Lock()
	groups := slices.Collect(maps.Values(c.groups))
	c.mu.Unlock()
	for _, g := range groups {
		if g.lock() { // which drops it if it is no longer ours
			g.unlock()
		}
	}
}

func (c *Coordinator) expireOffsets(swept *time.Time) {
	retention := c.config.OffsetRetention()
	var strays bool
	c.journal.View(func(s *state.State) { strays = s.HasStrayOffsets() })
	if !strays && time.Since(*swept) < min(expiryInterval, retention/10) || !c.journal.Holds(0) {
		return
	}
	*swept = time.Now()
	expiry := &state.ExpireOffsets{
		Through:     c.journal.PlaceAgo(retention),
		BareThrough: c.journal.PlaceAgo(min(expiryInterval, retention)),
	}
	var due []state.Command
	c.journal.Walk(func(s *state.State, pause func()) { due = expiry.Commands(s, pause) })
	c.append(due...) // what fails is due again next time
}

// stampGroups shows in __consumer_offsets what was stored in format 1, and reports whether that is done.
func (c *Coordinator) stampGroups() bool {
	var shown bool
	c.journal.View(func(s *state.State) { shown = s.OffsetsTopic() != nil })
	if !shown || !c.journal.Holds(0) {
		return false
	}
	var due []state.Command
	c.journal.Walk(func(s *state.State, pause func()) { due = s.Unstamped(pause) })
	for some := range slices.Chunk(due, stampedAtOnce) {
		if outcomes := c.append(some...); outcomes[len(outcomes)-1].Err != nil {
			return false
		}
	}
	return true
}

// loaded returns the working copy of a group, if there is one.
func (c *Coordinator) loaded(id string) *group {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.groups[id]
}

// load returns the working copy of a group, made from the state if need be. It is nil after Close.
func (c *Coordinator) load(id string) *group {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.groups[id] == nil && c.ctx.Err() == nil {
		c.groups[id] = newGroup(c, id)
	}
	return c.groups[id]
}

// acquire returns the group, locked, or else an error code. One that does not exist has no members.
func (c *Coordinator) acquire(ctx context.Context, id string) (*group, int16) {
	if id == "" {
		return nil, kerr.InvalidGroupID.Code
	}
	for {
		if code := c.Check(id); code != 0 {
			return nil, code
		}
		g := c.loaded(id)
		if g == nil {
			if c.barrier(ctx) != nil { // or a member that the last coordinator let in would be unknown
				return nil, kerr.CoordinatorNotAvailable.Code
			}
			g = c.load(id)
		}
		if g != nil && g.lock() {
			return g, 0
		}
	}
}

// serve lets handle fill in a response and reply, at once or when the group has moved on. It returns an
// error code if there is no such reply; the response must then be left alone, as the group may hold it.
func (c *Coordinator) serve(ctx context.Context, id string, handle func(*group, reply)) int16 {
	return c.serveParked(ctx, id, nil, handle)
}

// serveParked is serve for a request that may wait for other members. See Client.Parked.
func (c *Coordinator) serveParked(ctx context.Context, id string, parked func(), handle func(*group, reply)) int16 {
	g, code := c.acquire(ctx, id)
	if code != 0 {
		return code
	}
	done := make(reply, 1)
	handle(g, done)
	g.unlock()
	if parked != nil {
		parked()
	}
	select {
	case code := <-done:
		return code
	case <-ctx.Done():
		return kerr.CoordinatorNotAvailable.Code
	}
}
