package state

import (
	"maps"
	"slices"
)

// EndTransaction commits or aborts, in all of the transaction's partitions and groups at once.
type EndTransaction struct {
	answers[Ended]
	ID       string
	Producer Producer
	Commit   bool
	// BumpsEpoch is set under transaction version 2, where the epoch tells transactions apart.
	BumpsEpoch bool
	// Number does that under version 1.
	Number uint64
}

// Ended is the answer to EndTransaction.
type Ended struct {
	// Producer is what the client goes on with.
	Producer Producer
	// Open comes with the refusal OtherTransactionOpen, and is that transaction's number.
	Open uint64
	// Quick is set if it wrote only to topics that take quick flushes, so that its commit need not wait for the bucket.
	Quick bool
}

func (*EndTransaction) kind() commandKind { return kindEndTransaction }

func (e *EndTransaction) code(c *codec) {
	text(c, &e.ID)
	codeProducer(c, &e.Producer)
	flag(c, &e.Commit)
	flag(c, &e.BumpsEpoch)
	num(c, &e.Number)
}

func (e *EndTransaction) apply(s *State) Result {
	ending := Aborted
	if e.Commit {
		ending = Committed
	}
	t := s.Transactions[e.ID]
	if e.BumpsEpoch && t != nil && t.Open == nil && t.Ended != NotEnded && e.Producer == t.Previous && e.Producer != NoProducer {
		return e.again(t, ending)
	}
	if r := s.checkOwner(e.ID, e.Producer); r != "" {
		return refuse(r)
	}
	quick := s.onlyQuick(t.Open)
	switch {
	case e.BumpsEpoch && t.Open == nil && e.Commit:
		return refuse(InvalidTransactionState)
	case e.BumpsEpoch:
		// With nothing open an abort still bumps, to fence batches that are on their way.
		s.endAndBump(e.ID, t, ending)
	case t.Open == nil:
		return e.again(t, ending)
	case t.Open.Number != e.Number:
		return Result{Refusal: OtherTransactionOpen, answer: Ended{Open: t.Open.Number}}
	default:
		s.end(e.ID, t, ending, t.Producer)
		t.Previous = NoProducer // the client has used its epoch, so a retry of the bump is a stray
	}
	return e.answer(Ended{Producer: t.Producer, Quick: quick})
}

func (s *State) onlyQuick(open *OpenTransaction) bool {
	if open == nil {
		return false
	}
	for partition := range open.Partitions {
		if !s.takesQuick(partition.Topic) {
			return false
		}
	}
	return len(open.Partitions) > 0
}

// again answers a retried end.
func (e *EndTransaction) again(t *Transaction, ending Ending) Result {
	if t.Ended != ending {
		return refuse(InvalidTransactionState)
	}
	return e.answer(Ended{Producer: t.Producer})
}

// TimeOutTransaction aborts the open transaction with this number, and fences its epoch.
type TimeOutTransaction struct {
	ID     string
	Number uint64
}

func (*TimeOutTransaction) kind() commandKind { return kindTimeOutTransaction }

func (o *TimeOutTransaction) code(c *codec) {
	text(c, &o.ID)
	num(c, &o.Number)
}

func (o *TimeOutTransaction) apply(s *State) Result {
	t := s.openTransactions[o.ID]
	if t == nil || t.Open.Number != o.Number {
		return refuse(Outdated)
	}
	s.endAndBump(o.ID, t, Aborted)
	return Result{}
}

func (s *State) endAndBump(id string, t *Transaction, ending Ending) {
	s.end(id, t, ending, Producer{ID: t.Producer.ID, Epoch: t.Producer.Epoch + 1})
	s.bump(t)
}

// end writes the markers and settles the offsets of the id's open transaction, if it has one.
func (s *State) end(id string, t *Transaction, ending Ending, signer Producer) {
	s.keptTransactions.willChange(id)
	open := t.Open
	t.Open, t.Ended, t.Active = nil, ending, s.Count
	if open == nil {
		return
	}
	delete(s.openTransactions, id)
	marker := &Marker{Producer: signer, Commit: ending == Committed}
	hidden := marker.Commit && !s.onlyQuick(open)
	for partition := range open.Partitions {
		if p := s.changeHeld(partition); p != nil {
			if first, wrote := p.Unstable[signer.ID]; wrote && hidden {
				s.hide(partition, first)
			}
			s.appendMarker(partition, p, marker)
		}
	}
	for _, group := range slices.Sorted(maps.Keys(open.Groups)) {
		s.endPendingOffsets(group, signer.ID, marker.Commit)
	}
}

func (s *State) appendMarker(id PartitionID, p *Partition, m *Marker) {
	offset := p.End
	p.End++
	s.appendExtent(id, p, Extent{Base: offset, End: p.End, Bytes: MarkerBytes, MaxTimestamp: s.nowMs, Marker: m})
	if l := p.Producers[m.Producer.ID]; l != nil {
		l.note(m.Producer.Epoch, s.Count, s.nowMs)
	}
	first, wrote := p.Unstable[m.Producer.ID]
	delete(p.Unstable, m.Producer.ID)
	if wrote && !m.Commit {
		p.Aborted = append(p.Aborted, AbortedTransaction{ProducerID: m.Producer.ID, First: first, Last: offset, Stable: p.Stable()})
	}
}
