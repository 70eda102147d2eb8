package groups

import (
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// reply ends a request's wait: with 0 if its response has been filled in, or else with an error code.
type reply chan int16

// answer is a reply that is held back until the journal has every change made before it.
type answer struct {
	to   reply
	code int16
}

// member is the working copy of one. Its slices and maps are shared with the state and with updates
// on their way there, so they are replaced, never changed.
type member struct {
	state.GroupMember
	id     string
	weight int
	// expires ends its session. owes, if set, is when it is put out for not having sent its SyncGroup or
	// given partitions back.
	expires, owes time.Time

	joining *joinWait
	syncing *syncWait
}

// group is the working copy of one.
type group struct {
	c  *Coordinator
	id string

	mu sync.Mutex
	state.GroupHeader
	members   map[string]*member
	instances map[string]*member
	weight    int
	classic
	incremental

	// version and saved are as of the last update that the journal took, and changed names the members
	// that the next one must carry.
	version uint64
	saved   state.GroupHeader
	changed map[string]struct{}
	answers []answer

	restored, saving, dropped bool

	timer  *time.Timer
	wakeAt time.Time
}

func newGroup(c *Coordinator, id string) *group {
	return &group{c: c, id: id, members: map[string]*member{}, instances: map[string]*member{}, changed: map[string]struct{}{},
		classic:     classic{invited: map[string]time.Time{}, supporters: map[string]int{}},
		incremental: incremental{owners: map[state.PartitionID]*member{}}}
}

// lock reports false, and leaves the group unlocked, if this copy is no longer the one to use.
func (g *group) lock() bool {
	g.mu.Lock()
	if code := g.c.Check(g.id); code != 0 {
		g.drop(code)
	} else if !g.restored && !g.dropped {
		g.restore()
	} else if !g.saving && g.storedVersion() != g.version { // deleted, or updated by another coordinator
		g.drop(kerr.NotCoordinator.Code)
	}
	if g.dropped {
		g.mu.Unlock()
		return false
	}
	return true
}

// unlock starts saving what has changed, or, if nothing has, sends the answers.
func (g *group) unlock() {
	defer g.mu.Unlock()
	switch {
	case g.saving || g.dropped:
	case len(g.changed) > 0 || g.GroupHeader != g.saved:
		g.saving = true
		update, answers := g.takeUpdate(), g.answers
		g.answers = nil
		g.c.running.Go(func() { g.save(update, answers) })
	default:
		send(g.answers, 0)
		g.answers = nil
		if len(g.members)+len(g.invited) == 0 {
			g.drop(0)
		}
	}
}

func (g *group) storedVersion() (version uint64) {
	g.c.journal.View(func(s *state.State) {
		if stored := s.Groups[g.id]; stored != nil {
			version = stored.Version
		}
	})
	return version
}

func (g *group) settings() (settings topicconfig.GroupValues) {
	g.c.journal.View(func(s *state.State) { settings = s.GroupConfigs[g.id] })
	return settings
}

// restore fills the copy from the state. Every member's time starts afresh.
func (g *group) restore() {
	var members map[string]*state.GroupMember
	g.c.journal.View(func(s *state.State) {
		if stored := s.Groups[g.id]; stored != nil {
			g.GroupHeader, g.version, members = stored.GroupHeader, stored.Version, maps.Clone(stored.Members)
		}
	})
	for id, stored := range members {
		m := &member{id: id}
		g.set(m, *stored)
		g.keepAlive(m)
		if len(m.Revoking) > 0 {
			m.owes = g.after(millis(m.RebalanceTimeoutMs))
		}
	}
	clear(g.changed)
	g.saved, g.restored = g.GroupHeader, true
	g.resumeRebalance()
}

func (g *group) takeUpdate() *state.UpdateGroup {
	update := &state.UpdateGroup{Group: g.id, Follows: g.version, Header: g.GroupHeader, Members: map[string]*state.GroupMember{}}
	for id := range g.changed {
		update.Members[id] = nil
		if m := g.members[id]; m != nil {
			update.Members[id] = new(m.GroupMember)
		}
	}
	clear(g.changed)
	return update
}

// save appends an update. Changes that are made meanwhile share the next one.
func (g *group) save(update *state.UpdateGroup, answers []answer) {
	outcomes := g.c.append(update.Split(pieceBytes)...)
	outcome := outcomes[len(outcomes)-1]
	g.mu.Lock()
	defer g.unlock()
	g.saving = false
	if outcome.Err == nil && outcome.Refusal == "" {
		g.version, g.saved = update.Answer(outcome.Result), update.Header
		send(answers, 0)
		return
	}
	// The copy is ahead of the journal, and may stay so. Clients try again, on one that is made anew.
	g.c.config.Logger.Warn("a change to a group was not stored", "group", g.id, "refusal", outcome.Refusal, "error", outcome.Err)
	code := kerr.CoordinatorNotAvailable.Code
	if outcome.Refusal == state.OverCap && update.Follows == 0 { // for members of old, an error that they can retry
		code = kerr.GroupMaxSizeReached.Code
	}
	send(answers, code)
	g.drop(code)
}

// send sends each answer, or failure instead if that is not 0.
func send(answers []answer, failure int16) {
	for _, a := range answers {
		if failure != 0 {
			a.code = failure
		}
		a.to <- a.code
	}
}

func (g *group) answer(to reply, code int16) { g.answers = append(g.answers, answer{to, code}) }

// drop ends this copy, and gives code to the requests that wait.
func (g *group) drop(code int16) {
	if g.dropped {
		return
	}
	g.dropped = true
	for _, m := range g.members {
		g.endWaits(m, code)
	}
	send(g.answers, code)
	g.answers = nil
	if g.timer != nil {
		g.timer.Stop()
	}
	g.c.mu.Lock()
	delete(g.c.groups, g.id)
	g.c.mu.Unlock()
	if code != 0 {
		g.c.orphaned.Store(true)
	}
}

// set is the one way to add or change a member, so that the indexes and the journal keep up.
func (g *group) set(m *member, to state.GroupMember) {
	g.index(m, -1)
	m.GroupMember, m.weight = to, to.Weight(m.id)
	g.index(m, +1)
}

func (g *group) remove(m *member, reason string) {
	g.c.config.Logger.Info("a member left its group", "group", g.id, "member", m.id, "reason", reason)
	g.endWaits(m, kerr.UnknownMemberID.Code)
	g.index(m, -1)
}

// index enters a member in the group's tables, with sign +1, or takes it out, with -1.
func (g *group) index(m *member, sign int) {
	g.changed[m.id] = struct{}{}
	g.weight += sign * m.weight
	enter(g.members, m.id, m, sign)
	if m.InstanceID != "" {
		enter(g.instances, m.InstanceID, m, sign)
	}
	for _, p := range m.Protocols {
		if g.supporters[p.Name] += sign; g.supporters[p.Name] == 0 {
			delete(g.supporters, p.Name)
		}
	}
	for _, held := range []map[state.PartitionID]int32{m.Assigned, m.Revoking} {
		for id := range held {
			enter(g.owners, id, m, sign)
		}
	}
}

func enter[K comparable](table map[K]*member, key K, m *member, sign int) {
	if sign > 0 {
		table[key] = m
	} else {
		delete(table, key)
	}
}

// admits checks the limits for a member that is to become to. It is nil if it is new.
func (g *group) admits(m *member, to *state.GroupMember) int16 {
	weight, count := to.Weight(""), len(g.members)+len(g.invited)+1
	if m != nil {
		weight, count = weight-m.Weight(""), 0
	}
	if count > MaxMembers || weight > 0 && g.weight+weight > maxGroupBytes {
		return kerr.GroupMaxSizeReached.Code
	}
	return 0
}

// find returns the member that a request names, or else an error code.
func (g *group) find(id string, instance *string) (*member, int16) {
	m := g.members[id]
	if instance != nil && *instance != "" {
		if m = g.instances[*instance]; m != nil && m.id != id {
			return nil, kerr.FencedInstanceID.Code
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID.Code
	}
	return m, 0
}

// inOrder yields the members by id. They may be changed or removed meanwhile.
func (g *group) inOrder() iter.Seq[*member] {
	return func(yield func(*member) bool) {
		for _, id := range slices.Sorted(maps.Keys(g.members)) {
			if m := g.members[id]; m != nil && !yield(m) {
				return
			}
		}
	}
}

func (g *group) keepAlive(m *member) { m.expires = g.after(millis(m.SessionTimeoutMs)) }

// after returns a deadline, and sees to it that the group is woken by then.
func (g *group) after(d time.Duration) time.Time {
	deadline := time.Now().Add(d)
	g.passed(deadline, time.Time{})
	return deadline
}

// passed reports whether a deadline is set and has come. If it is still to come, the group is woken by then.
func (g *group) passed(deadline, now time.Time) bool {
	if deadline.IsZero() || !deadline.After(now) {
		return !deadline.IsZero()
	}
	if g.wakeAt.IsZero() || deadline.Before(g.wakeAt) {
		if g.timer != nil {
			g.timer.Stop()
		}
		g.wakeAt, g.timer = deadline, time.AfterFunc(time.Until(deadline), g.wake)
	}
	return false
}

// wake acts on the deadlines that have come.
func (g *group) wake() {
	if !g.lock() {
		return
	}
	defer g.unlock()
	now, before := time.Now(), len(g.members)
	g.wakeAt = time.Time{}
	for _, m := range g.members {
		switch {
		case m.joining != nil || m.syncing != nil: // it waits for us, not we for it
		case g.passed(m.expires, now):
			g.remove(m, "its session timed out")
		case g.passed(m.owes, now):
			g.remove(m, "it did not finish a rebalance in time")
		}
	}
	if len(g.members) < before {
		g.membersLeft()
	}
	g.wakeRebalance(now)
}

func (g *group) membersLeft() {
	if g.Incremental {
		g.Generation++
	} else {
		g.rebalance()
	}
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// OrNull is for the fields that Kafka sends as null where the state has "".
func OrNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// mostVoted breaks ties by name. It returns "" if there are no votes.
func mostVoted(votes map[string]int) (winner string) {
	most := 0
	for name, count := range votes {
		if count > most || count == most && name < winner {
			winner, most = name, count
		}
	}
	return winner
}
