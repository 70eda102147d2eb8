package state

import (
	"cmp"
	"strconv"
)

// replaceQueue stores an edited queue, unless it grows past a weight for all, and wakes the fetches that wait.
func (s *State) replaceQueue(id QueueID, next *Queue, maxBytes int) Refusal {
	if next == nil {
		return InvalidRequest
	}
	if more := next.weight(id) - s.Queues[id].weight(id); more > 0 && s.queueBytes+more > maxBytes {
		return OverCap
	}
	s.putQueue(id, next)
	s.grown = append(s.grown, id.Partition)
	return ""
}

// Acquired is records that a member has been given, and how often they have now been delivered.
type Acquired struct {
	OffsetRange
	Deliveries int16
}

// AcquireRecords locks those of some records that are available, and answers with them. The agent has read the
// records, and has kept to the group's bound on the window. Its view may be stale, but a window's start only rises.
type AcquireRecords struct {
	answers[[]Acquired]
	Queue QueueID
	// Made is that of the queue that the agent saw.
	Made            uint64
	Member, Session uint64
	// Absent holds the offsets where it found nothing to deliver.
	Records, Absent []OffsetRange
}

func (*AcquireRecords) kind() commandKind { return kindAcquireRecords }

func (a *AcquireRecords) code(c *codec) {
	codeQueueID(c, &a.Queue)
	num(c, &a.Made)
	fixed64(c, &a.Member)
	fixed64(c, &a.Session)
	list(c, &a.Records, codeOffsetRange)
	list(c, &a.Absent, codeOffsetRange)
}

func (a *AcquireRecords) apply(s *State) Result {
	q := s.Queues[a.Queue]
	if q == nil || q.Made != a.Made {
		return refuse(Outdated)
	}
	if len(a.Absent) > 0 {
		q = q.edited(a.Absent, func(_ int, _ OffsetRange, span *Span) {
			if span.Status == Available {
				*span = Span{End: span.End, Status: Absent}
			}
		})
	}
	var got []Acquired
	if q != nil {
		q = q.edited(a.Records, func(_ int, part OffsetRange, span *Span) {
			if span.Status == Available {
				span.Status, span.Deliveries, span.Lock = Held, span.Deliveries+1, Lock{a.Member, a.Session, s.Count}
				got = append(got, Acquired{part, span.Deliveries})
			}
		})
	}
	if r := s.replaceQueue(a.Queue, q, MaxQueueBytes/2); r != "" {
		return refuse(r)
	}
	return a.answer(got)
}

// Verdict is what a member says of records. The numbers are Kafka's.
type Verdict int8

// The verdicts. NoRecord says that the offsets held nothing.
const (
	NoRecord Verdict = iota
	Accept
	Release
	Reject
	Renew
)

// Acknowledgement is one verdict on consecutive records.
type Acknowledgement struct {
	OffsetRange
	Verdict Verdict
}

// fate is what a group's settings do with records that were not accepted.
type fate struct {
	maxDeliveries int16
	deadLetters   bool
}

func (s *State) fateIn(group string) fate {
	configs := s.GroupConfigs[group]
	limit, _ := strconv.ParseInt(configs[deliveryLimitSetting], 10, 16)
	return fate{cmp.Or(int16(limit), defaultDeliveryLimit), configs[deadLetterTopicSetting] != ""}
}

func (f fate) giveBack(span *Span, rejected bool) {
	switch span.Lock = (Lock{}); {
	case !rejected && span.Deliveries < f.maxDeliveries:
		span.Status = Available
	case f.deadLetters:
		span.Status, span.Rejected = Undeliverable, rejected
	default:
		*span = Span{End: span.End, Status: Done}
	}
}

// AcknowledgeRecords applies all of a member's verdicts in one queue, or none. As on Kafka, those on records
// before the window are passed over.
type AcknowledgeRecords struct {
	Queue    QueueID
	Member   uint64
	Verdicts []Acknowledgement
}

func (*AcknowledgeRecords) kind() commandKind { return kindAcknowledgeRecords }

func (a *AcknowledgeRecords) code(c *codec) {
	codeQueueID(c, &a.Queue)
	fixed64(c, &a.Member)
	list(c, &a.Verdicts, func(c *codec, v *Acknowledgement) {
		codeOffsetRange(c, &v.OffsetRange)
		num(c, &v.Verdict)
	})
}

func (a *AcknowledgeRecords) apply(s *State) Result {
	q := s.Queues[a.Queue]
	if q == nil {
		return refuse(UnknownPartition)
	}
	ranges := make([]OffsetRange, len(a.Verdicts))
	for i, v := range a.Verdicts {
		ranges[i] = v.OffsetRange
	}
	var refusal Refusal
	fate := s.fateIn(a.Queue.Group)
	next := q.edited(ranges, func(i int, part OffsetRange, span *Span) {
		switch verdict := a.Verdicts[i].Verdict; {
		case span.Status == Absent:
		case part.Base >= q.End() && len(q.Spans) > 0:
			refusal = InvalidRequest
		case span.Status != Held || span.Lock.Member != a.Member:
			refusal = NotHeld
		case verdict == Renew:
			span.Lock.Place = s.Count
		case verdict == Release || verdict == Reject:
			fate.giveBack(span, verdict == Reject)
		default:
			*span = Span{End: span.End, Status: Done}
		}
	})
	if refusal != "" {
		return refuse(refusal)
	}
	return refuse(s.replaceQueue(a.Queue, next, MaxQueueBytes))
}

// ReleaseRecords ends the locks that were taken in a share session, and those taken or renewed by the place Through.
// It also drops undeliverable records, if the group no longer wants dead letters.
type ReleaseRecords struct {
	Queue            QueueID
	Session, Through uint64
}

func (*ReleaseRecords) kind() commandKind { return kindReleaseRecords }

func (r *ReleaseRecords) code(c *codec) {
	codeQueueID(c, &r.Queue)
	fixed64(c, &r.Session)
	num(c, &r.Through)
}

func (r *ReleaseRecords) apply(s *State) Result {
	q := s.Queues[r.Queue]
	if q == nil {
		return refuse(UnknownPartition)
	}
	fate := s.fateIn(r.Queue.Group)
	return refuse(s.replaceQueue(r.Queue, q.edited(q.everything(), func(_ int, _ OffsetRange, span *Span) {
		switch {
		case span.Status == Held && (span.Lock.Session == r.Session || span.Lock.Place <= r.Through):
			fate.giveBack(span, false)
		case span.Status == Undeliverable && !fate.deadLetters:
			fate.giveBack(span, true)
		}
	}), MaxQueueBytes))
}
