package state

import (
	"cmp"
	"iter"
	"math"
)

// OffsetRange is the offsets from Base up to End.
type OffsetRange struct{ Base, End int64 }

func codeOffsetRange(c *codec, r *OffsetRange) {
	num(c, &r.Base)
	delta(c, &r.End, r.Base)
}

// Len is the number of offsets.
func (r OffsetRange) Len() int64 { return r.End - r.Base }

// SpanStatus is what has become of a span's records.
type SpanStatus uint8

// The statuses. Undeliverable records wait for their dead letters. Absent offsets hold nothing to deliver.
const (
	Available SpanStatus = iota
	Held
	Undeliverable
	Done
	Absent
)

// Span is consecutive offsets with one fate. It begins where the one before ends.
type Span struct {
	End        int64
	Status     SpanStatus
	Rejected   bool
	Deliveries int16
	Lock       Lock
}

// Lock says who holds records, and since when.
type Lock struct {
	// Member is a hash of its id, and Session is the share session in which it got them.
	Member, Session uint64
	Place           uint64
}

// Queue is a window on a partition. All before it is settled, and nothing after it has been delivered.
type Queue struct {
	Start int64
	Spans []Span
	// Made is the place where it was started or reset.
	Made uint64

	// These are derived from the spans. OldestLock is a place, or zero.
	OldestLock             uint64
	Undeliverable, settled int64
}

func codeQueue(c *codec, q *Queue) {
	num(c, &q.Start)
	num(c, &q.Made)
	base := q.Start
	list(c, &q.Spans, func(c *codec, span *Span) {
		delta(c, &span.End, base)
		base = span.End
		num(c, &span.Status)
		flag(c, &span.Rejected)
		if num(c, &span.Deliveries); span.Status == Held {
			fixed64(c, &span.Lock.Member)
			fixed64(c, &span.Lock.Session)
			num(c, &span.Lock.Place)
		}
	})
	if c.reading {
		q.derive()
	}
}

func (q *Queue) derive() {
	for r, span := range q.All() {
		switch span.Status {
		case Held:
			q.OldestLock = min(cmp.Or(q.OldestLock, span.Lock.Place), span.Lock.Place)
		case Undeliverable:
			q.Undeliverable += r.Len()
		case Done, Absent:
			q.settled += r.Len()
		}
	}
}

func (q *Queue) weight(id QueueID) int {
	if q == nil {
		return 0
	}
	return queueWeight + len(id.Group) + spanWeight*len(q.Spans)
}

// All yields the spans with their offsets.
func (q *Queue) All() iter.Seq2[OffsetRange, Span] {
	return func(yield func(OffsetRange, Span) bool) {
		base := q.Start
		for _, span := range q.Spans {
			if !yield(OffsetRange{base, span.End}, span) {
				return
			}
			base = span.End
		}
	}
}

// End is the offset after the window.
func (q *Queue) End() int64 {
	if len(q.Spans) == 0 {
		return q.Start
	}
	return q.Spans[len(q.Spans)-1].End
}

// Lag counts the offsets that the partition still keeps and that are not settled.
func (q *Queue) Lag(p *Partition) int64 {
	if p.Start <= q.Start {
		return max(p.End-q.Start-q.settled, 0)
	}
	lag := p.End - p.Start
	for r, span := range q.All() {
		if span.Status >= Done {
			lag -= max(r.End-max(r.Base, p.Start), 0)
		}
	}
	return lag
}

// everything is the ranges that cover a whole window.
func (q *Queue) everything() []OffsetRange { return []OffsetRange{{q.Start, q.End()}} }

// edited returns the queue with change applied to each part of a span that lies in the i-th of some ranges.
// Offsets after the window are available, and those before it are passed over. It is nil if the ranges are out of order.
func (q *Queue) edited(ranges []OffsetRange, change func(i int, part OffsetRange, span *Span)) *Queue {
	next := &Queue{Start: q.Start, Made: q.Made, Spans: make([]Span, 0, len(q.Spans)+2)}
	at, rest := q.Start, q.Spans
	advance := func(to int64, i int) {
		for at < to {
			span := Span{End: math.MaxInt64}
			if len(rest) > 0 {
				if span = rest[0]; span.End <= to {
					rest = rest[1:]
				}
			}
			if span.End = min(span.End, to); i >= 0 {
				change(i, OffsetRange{at, span.End}, &span)
			}
			at = span.End
			next.add(span)
		}
	}
	for i, r := range ranges {
		if r.End < r.Base || i > 0 && r.Base < ranges[i-1].End {
			return nil
		}
		advance(r.Base, -1)
		advance(r.End, i)
	}
	advance(q.End(), -1)
	next.derive()
	return next
}

// add appends a span, joined to the last if they are alike. What is settled at the front moves the start instead.
func (q *Queue) add(span Span) {
	if n := len(q.Spans); n > 0 {
		like := span
		if like.End = q.Spans[n-1].End; like == q.Spans[n-1] {
			q.Spans[n-1].End = span.End
			return
		}
	} else if span.Status >= Done {
		q.Start = span.End
		return
	}
	q.Spans = append(q.Spans, span)
}
