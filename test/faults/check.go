package faults

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"
)

// RecoveryLimit is how long after the faults a client may still be stuck.
const RecoveryLimit = 30 * time.Second

// doubtfulBeforeLoss is for how long before etcd is lost a refused write may be brought back, or a quick one not.
// It allows for faults that stall the backup.
const doubtfulBeforeLoss = 20 * time.Second

// Kind is a way to break a promise.
type Kind string

// The kinds that Check finds.
const (
	Lost        Kind = "lost record"
	Doubled     Kind = "doubled record"
	Reordered   Kind = "reordered records"
	Conflict    Kind = "two values at one offset"
	Phantom     Kind = "record that nobody sent"
	AbortedRead Kind = "aborted read"
	Torn        Kind = "torn transaction"
	Revived     Kind = "deleted key came back"
	Skipped     Kind = "skipped record"
	Backwards   Kind = "offset went backwards"
	FailedWrite Kind = "write after a definite failure"
	NotOnce     Kind = "input not output exactly once"
	Stuck       Kind = "stuck client"
)

// Violation is one broken promise.
type Violation struct {
	Kind   Kind
	Detail string
}

func (v Violation) String() string { return string(v.Kind) + ": " + v.Detail }

// identity tells records apart: a pipeline's output has the ID of its input.
type identity struct{ topic, id string }

func (r Record) identity() identity { return identity{r.Partition.Topic, r.ID} }

type keyIn struct {
	partition Partition
	key       string
}

type checker struct {
	*History
	violations []Violation

	sends map[identity]Send
	// reads is History.Reads, and the final logs as one more pass.
	reads     []Read
	logs      map[Partition][]Record
	final     map[identity]int64
	lastOfKey map[keyIn]int64
	// committed holds the transactions that were acknowledged, or of which read_committed gave a record.
	committed map[string]bool
	// lasting holds the transactions that a loss of etcd cannot have undone.
	lasting map[string]bool
	// deletedAt is the offset of each key's last tombstone that may have taken effect.
	deletedAt map[keyIn]int64
}

// Check returns every violation in a history.
func Check(h *History) []Violation {
	c := &checker{
		History: h, sends: map[identity]Send{}, reads: slices.Clone(h.Reads), logs: map[Partition][]Record{}, final: map[identity]int64{},
		lastOfKey: map[keyIn]int64{}, committed: map[string]bool{}, lasting: map[string]bool{}, deletedAt: map[keyIn]int64{},
	}
	c.index()
	c.checkPlaces()
	c.checkOrigins()
	c.checkSurvival()
	c.checkOrder()
	c.checkPasses()
	c.checkSubscriptions()
	c.checkSightings()
	c.checkPipelines()
	c.checkQueues()
	for client, took := range h.Recoveries {
		if took > RecoveryLimit {
			c.report(Stuck, "%s, %v after the faults ended", client, took.Round(time.Second))
		}
	}
	return c.violations
}

func (c *checker) report(kind Kind, format string, args ...any) {
	c.violations = append(c.violations, Violation{kind, fmt.Sprintf(format, args...)})
}

func (c *checker) index() {
	for _, s := range c.Sends {
		c.sends[s.identity()] = s
	}
	for _, r := range c.Final {
		c.logs[r.Partition] = append(c.logs[r.Partition], r)
		c.final[r.identity()], c.lastOfKey[keyIn{r.Partition, r.Key}] = r.Offset, r.Offset
		c.reads = append(c.reads, Read{Record: r, Reader: "the final read", Committed: true})
	}
	for id, outcome := range c.Transactions {
		c.committed[id] = outcome == Done
	}
	for _, r := range c.reads {
		if id := c.sends[r.identity()].Transaction; r.Committed && c.Transactions[id] == Unknown {
			c.committed[id] = true
		}
	}
	for _, s := range c.Sends {
		if s.Transaction != "" && s.Outcome == Done && (c.stays(s.Record) || !c.undone(s.Record)) {
			c.lasting[s.Transaction] = true
		}
	}
	for _, s := range c.Sends {
		if k := (keyIn{s.Partition, s.Key}); s.Sum == 0 && s.Outcome == Done && c.Transactions[s.Transaction] != Failed {
			c.deletedAt[k] = max(c.deletedAt[k], c.latest(s.Record))
		}
	}
	for _, r := range c.reads { // its producer may never have been answered
		if k := (keyIn{r.Partition, r.Key}); r.Sum == 0 && (r.Committed || c.sends[r.identity()].Transaction == "") {
			c.deletedAt[k] = max(c.deletedAt[k], c.latest(r.Record))
		}
	}
}

// latest is the highest offset that a record can have, once recoveries have moved it.
func (c *checker) latest(r Record) int64 {
	for _, g := range c.Gaps {
		if g.Partition == r.Partition && g.From <= r.Offset && r.Offset < g.To {
			return g.Moved - 1
		}
	}
	return r.Offset
}

func (c *checker) moved(r Record) bool { return c.latest(r) != r.Offset }

// undone reports whether a record may have gone with etcd: one of the last on a quick topic.
func (c *checker) undone(r Record) bool {
	s, sent := c.sends[r.identity()] // a pipeline's output is not
	ended := cmp.Or(s.Ended, s.Began+RecoveryLimit)
	return slices.ContainsFunc(c.Undone, func(u Undone) bool { return u.Partition == r.Partition && u.From <= r.Offset && r.Offset < u.To }) &&
		(!sent || c.lostDuring(Span{s.Began, ended + doubtfulBeforeLoss}) && !c.lasting[s.Transaction] && (s.Transaction != "" || c.moved(r)) &&
			!slices.ContainsFunc(c.Slow[r.Partition.Topic], func(slow Span) bool { return slow.Began < s.Began && ended < slow.Ended }))
}

func (c *checker) lostDuring(s Span) bool {
	return slices.ContainsFunc(c.Losses, func(loss Span) bool { return s.Began < loss.Ended && loss.Began < s.Ended })
}

// checkPlaces wants one record at an offset, and one offset for a record, besides any in a gap.
func (c *checker) checkPlaces() {
	type place struct {
		partition Partition
		offset    int64
	}
	byPlace, byIdentity := map[place]Record{}, map[identity]Record{}
	see := func(r Record, mayRepeat bool) {
		at := place{r.Partition, r.Offset}
		if other, seen := byPlace[at]; seen && other != r {
			c.report(Conflict, "%v and %v", other, r)
		}
		byPlace[at] = r
		if mayRepeat || c.moved(r) || c.undone(r) {
			return
		}
		if other, seen := byIdentity[r.identity()]; seen && at != (place{other.Partition, other.Offset}) {
			c.report(Doubled, "%v and %v", other, r)
		}
		byIdentity[r.identity()] = r
	}
	for _, r := range c.Final {
		if c.moved(r) {
			c.report(Conflict, "%v lies in a gap", r)
		}
	}
	for _, s := range c.Sends {
		if s.Outcome == Done {
			see(s.Record, false)
		}
	}
	for _, r := range c.reads {
		// A pipeline writes a record again after an abort.
		see(r.Record, !r.Committed && c.Pipelines[r.Partition.Topic] != "")
	}
}

// checkOrigins wants each record that was read to come from a send that may be seen.
func (c *checker) checkOrigins() {
	for _, r := range c.reads {
		input := c.Pipelines[r.Partition.Topic]
		s, sent := c.sends[identity{cmp.Or(input, r.Partition.Topic), r.ID}]
		switch {
		case !sent || s.Key != r.Key || s.Sum != r.Sum || input == "" && s.Partition != r.Partition:
			c.report(Phantom, "%s read %v", r.Reader, r.Record)
		case s.Outcome == Failed && !c.lostDuring(Span{s.Began, s.Ended + doubtfulBeforeLoss}):
			c.report(FailedWrite, "%s read %v", r.Reader, r.Record)
		case r.Committed && c.Transactions[s.Transaction] == Failed:
			c.report(AbortedRead, "%s read %v of %s", r.Reader, r.Record, s.Transaction)
		}
	}
}

// checkSurvival wants all that was acknowledged or read to be in the final logs, unless it had to go.
func (c *checker) checkSurvival() {
	for _, s := range c.Sends {
		if s.Outcome != Done || s.Transaction != "" && !c.committed[s.Transaction] || c.stays(s.Record) || c.undone(s.Record) {
			continue
		}
		switch {
		case c.mayBeGone(s.Record):
		case s.Transaction != "":
			c.report(Torn, "%s is committed without %v", s.Transaction, s.Record)
		default:
			c.report(Lost, "%v was acknowledged", s.Record)
		}
		if last, kept := c.lastOfKey[keyIn{s.Partition, s.Key}]; s.Sum == 0 && kept && last < s.Offset {
			c.report(Revived, "the tombstone %v has gone, and offset %d has not", s.Record, last)
		}
	}
	for _, r := range c.Reads {
		mustStay := r.Committed || c.Pipelines[r.Partition.Topic] == "" && c.sends[r.identity()].Transaction == ""
		if mustStay && !c.stays(r.Record) && !c.mayBeGone(r.Record) && !c.undone(r.Record) {
			c.report(Lost, "%v was read by %s", r.Record, r.Reader)
		}
	}
}

func (c *checker) stays(r Record) bool {
	_, found := c.final[r.identity()]
	return found
}

func (c *checker) mayBeGone(r Record) bool {
	k := keyIn{r.Partition, r.Key}
	deletedAt, deleted := c.deletedAt[k]
	return r.Offset < c.Starts[r.Partition.String()] ||
		c.Compacted[r.Partition.Topic] && (c.lastOfKey[k] > r.Offset || deleted && deletedAt >= r.Offset)
}

// checkOrder wants a producer's acknowledged records to lie in the order in which it sent them.
func (c *checker) checkOrder() {
	last := map[keyIn]Record{}
	for _, s := range c.Sends {
		now, stays := c.final[s.identity()]
		if s.Outcome != Done || s.Unordered || c.moved(s.Record) && !stays {
			continue
		}
		if c.moved(s.Record) {
			s.Offset = now
		}
		k := keyIn{s.Partition, s.Producer}
		if before, ok := last[k]; ok && before.Offset > s.Offset {
			c.report(Reordered, "%v was sent before %v", before, s.Record)
		}
		last[k] = s.Record
	}
}

// checkPasses wants a consumer to move forwards, and over nothing that is still there at the end.
func (c *checker) checkPasses() {
	type pass struct {
		reader    string
		number    int
		partition Partition
	}
	last := map[pass]int64{}
	for _, r := range c.reads {
		p := pass{r.Reader, r.Pass, r.Partition}
		before, begun := last[p]
		if last[p] = r.Offset; !begun {
			continue
		}
		log := c.logs[r.Partition]
		next := sort.Search(len(log), func(i int) bool { return log[i].Offset > before })
		if r.Offset <= before {
			c.report(Backwards, "%s read %v after offset %d", r.Reader, r.Record, before)
		} else if next < len(log) && log[next].Offset < r.Offset {
			c.report(Skipped, "%s went from offset %d to %d, past %v", r.Reader, before, r.Offset, log[next])
		}
	}
}

// checkSubscriptions finds what fell between two members of a group.
func (c *checker) checkSubscriptions() {
	for reader, topics := range c.Subscriptions {
		seen := map[identity]bool{}
		for _, r := range c.Reads {
			if r.Reader == reader {
				seen[r.identity()] = true
			}
		}
		for _, r := range c.Final {
			if !seen[r.identity()] && slices.Contains(topics, r.Partition.Topic) {
				c.report(Skipped, "%s never read %v", reader, r)
			}
		}
	}
}

// checkSightings wants each reported offset to be at least any that was known before it was asked for.
func (c *checker) checkSightings() {
	series := map[keyIn][]Sighting{}
	all := slices.Clone(c.Sightings)
	for _, s := range c.Sends {
		if s.Outcome == Done {
			all = append(all, Sighting{Span: s.Span, Of: EndOffset, Partition: s.Partition, Offset: s.Offset + 1, Written: true})
		}
	}
	for _, s := range all {
		series[keyIn{s.Partition, s.Of}] = append(series[keyIn{s.Partition, s.Of}], s)
	}
	for _, sightings := range series {
		for _, s := range sightings {
			if s.Written {
				continue
			}
			above := slices.IndexFunc(sightings, func(o Sighting) bool {
				return !o.Stray && o.Ended < s.Began && o.Offset > s.Offset && (!s.InEtcdAlone || !c.lostDuring(Span{o.Began, s.Ended}))
			})
			if above >= 0 && !slices.ContainsFunc(sightings, func(o Sighting) bool { return o.Stray && o.Offset == s.Offset }) {
				c.report(Backwards, "%s of %s was %d at %v, and %d at %v", s.Of, s.Partition, sightings[above].Offset, sightings[above].Ended, s.Offset, s.Began)
			}
		}
	}
}

func (c *checker) checkPipelines() {
	copies := map[identity]int{}
	for _, r := range c.Final {
		copies[r.identity()]++
	}
	for output, input := range c.Pipelines {
		for _, r := range c.Final {
			if n := copies[identity{output, r.ID}]; r.Partition.Topic == input && n != 1 {
				c.report(NotOnce, "%s has %d copies of %v", output, n, r)
			}
		}
	}
}
