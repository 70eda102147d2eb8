package faults

import (
	"slices"
	"time"
)

// LockTime is the share group's share.record.lock.duration.ms.
const LockTime = 4 * time.Second

// The kinds that a share group can show.
const (
	Unsettled   Kind = "neither accepted nor a dead letter"
	Redelivered Kind = "delivered after its acknowledgement"
	HeldByTwo   Kind = "held by two workers"
	WrongLetter Kind = "dead letter too many, or too few"
)

// Verdict is what a worker said of a record. The numbers are Kafka's.
type Verdict int8

// The verdicts that workers give.
const (
	Accept Verdict = 1 + iota
	Release
	Reject
)

// Delivery is one record that a share worker was given, and what it did with it.
type Delivery struct {
	Record
	Count int32
	// Fetch is the call that brought it, and Ack the one with the verdict, if there was any.
	Fetch, Ack Span
	Verdict    Verdict `json:",omitempty"`
	// Outcome is Failed if the worker was told that it does not hold the record.
	Outcome Outcome `json:",omitempty"`
}

// Letter is a dead letter in the final log.
type Letter struct {
	Partition Partition
	Offset    int64
}

// inTime reports whether the verdict was answered while the lock must have held.
func (d Delivery) inTime() bool {
	return d.Verdict != 0 && d.Outcome != Unknown && d.Ack.Ended-d.Fetch.Began < LockTime
}

// forgettable reports whether a loss of etcd may have undone, by some time, what was done at another.
func (c *checker) forgettable(done, by time.Duration) bool {
	return slices.ContainsFunc(c.Losses, func(loss Span) bool {
		return done > loss.Began-doubtfulBeforeLoss && done < loss.Ended && by > loss.Began
	})
}

func (c *checker) checkQueues() {
	type place struct {
		Partition
		offset int64
	}
	deliveries, letters := map[place][]Delivery{}, map[place][]Letter{}
	for _, d := range c.Deliveries {
		deliveries[place{d.Partition, d.Offset}] = append(deliveries[place{d.Partition, d.Offset}], d)
		if c.Transactions[c.sends[d.identity()].Transaction] == Failed {
			c.report(AbortedRead, "a share worker was given %s", d.Record)
		}
	}
	for _, l := range c.Letters {
		at := place{l.Partition, l.Offset}
		if letters[at] = append(letters[at], l); len(letters[at]) > 1 {
			c.report(WrongLetter, "%s@%d has a second", l.Partition, l.Offset)
		}
	}
	for at, all := range deliveries {
		for i, d := range all {
			c.checkDelivery(d, slices.Delete(slices.Clone(all), i, i+1), len(letters[at]) > 0)
		}
	}
	for _, r := range c.Final {
		at := place{r.Partition, r.Offset}
		accepted := slices.ContainsFunc(deliveries[at], func(d Delivery) bool { return d.Verdict == Accept && d.Outcome != Failed })
		lasts := r.Sum != 0 && (!c.Compacted[r.Partition.Topic] || c.lastOfKey[keyIn{r.Partition, r.Key}] == r.Offset && c.deletedAt[keyIn{r.Partition, r.Key}] <= r.Offset)
		if c.Queued[r.Partition.Topic] && lasts && !accepted && len(letters[at]) == 0 {
			c.report(Unsettled, "%s, after %d deliveries", r, len(deliveries[at]))
		}
	}
}

const never = time.Duration(1<<63 - 1)

func (c *checker) checkDelivery(d Delivery, others []Delivery, lettered bool) {
	held := d.inTime() && d.Outcome == Done
	switch {
	case d.inTime() && d.Outcome == Failed && !c.forgettable(d.Fetch.Began, d.Ack.Ended):
		c.report(HeldByTwo, "%s was taken from its worker within its lock", d.Record)
	case held && (d.Verdict == Accept && lettered || d.Verdict == Reject && !lettered) && !c.forgettable(d.Ack.Began, never):
		c.report(WrongLetter, "%s had verdict %d, and has a dead letter: %v", d.Record, d.Verdict, lettered)
	}
	for _, o := range others {
		settled := d.Outcome == Done && d.Verdict != Release
		switch {
		case c.forgettable(d.Fetch.Began, o.Fetch.Ended) || c.forgettable(d.Fetch.Ended, o.Fetch.Ended) || c.forgettable(o.Fetch.Ended, d.Fetch.Ended) || c.forgettable(d.Ack.Began, o.Fetch.Ended):
		case settled && (o.Fetch.Began > d.Ack.Ended || held && o.Count > d.Count):
			c.report(Redelivered, "%s, as delivery %d", d.Record, o.Count)
		case o.Count == d.Count, held && o.Count > d.Count && o.Fetch.Ended < d.Ack.Began:
			c.report(HeldByTwo, "%s, as deliveries %d and %d", d.Record, d.Count, o.Count)
		}
	}
}
