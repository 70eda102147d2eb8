package state

import (
	"iter"
	"maps"
	"math"
)

const (
	// MaxTransactionalIDs caps the ids, at about 350 MiB of each agent's memory. Past it a new one is
	// refused with OverCap until others expire.
	MaxTransactionalIDs = 2_000_000
	// MaxTransactionGroups caps the groups whose offsets one transaction holds. Past it, OverCap.
	MaxTransactionGroups = 1_000

	// lastEpoch is the highest that a producer gets, as in Kafka. One more is kept for its markers.
	lastEpoch = math.MaxInt16 - 1
)

// Ending is how a transactional id's last transaction ended.
type Ending uint8

// The endings. NotEnded is for an id that has not ended one since its producer started.
const (
	NotEnded Ending = iota
	Committed
	Aborted
)

// Transaction is a transactional id's state. It is kept small: Flink leaves a million idle ones behind.
type Transaction struct {
	Producer Producer
	// Previous is what the same client held before the last bump, by which its retries are known.
	// It is NoProducer once another client has taken over.
	Previous  Producer
	TimeoutMs int32
	Ended     Ending
	// Active is the place of the last change.
	Active uint64
	// Open is nil between transactions.
	Open *OpenTransaction
}

// OpenTransaction is a transaction that has begun and not ended.
type OpenTransaction struct {
	// Number is unique in the cluster.
	Number uint64
	// Place is where it began, and StartedMs the wall clock then.
	Place      uint64
	StartedMs  int64
	Partitions map[PartitionID]struct{}
	Groups     map[string]struct{}
}

func newOpenTransaction() *OpenTransaction {
	return &OpenTransaction{Partitions: map[PartitionID]struct{}{}, Groups: map[string]struct{}{}}
}

func codeTransaction(c *codec, t *Transaction) {
	codeProducer(c, &t.Producer)
	codeProducer(c, &t.Previous)
	num(c, &t.TimeoutMs)
	num(c, &t.Ended)
	num(c, &t.Active)
	if !c.present(t.Open != nil) {
		return
	}
	if c.reading {
		t.Open = newOpenTransaction()
	}
	num(c, &t.Open.Number)
	num(c, &t.Open.Place)
	num(c, &t.Open.StartedMs)
	tableBy(c, &t.Open.Partitions, PartitionID.Compare, codePartitionID, nothing)
	table(c, &t.Open.Groups, text, nothing)
}

// OpenTransactions yields the transactional ids that have one open, in no order.
func (s *State) OpenTransactions() iter.Seq2[string, *Transaction] {
	return maps.All(s.openTransactions)
}

// checkOwner refuses a producer that does not hold the transactional id now.
func (s *State) checkOwner(id string, p Producer) Refusal {
	switch t := s.Transactions[id]; {
	case t == nil || t.Producer.ID != p.ID:
		return UnknownTransactionalID
	case t.Producer.Epoch != p.Epoch:
		return ProducerFenced
	}
	return ""
}

// checkTransactional refuses a batch that does not belong in its producer's transaction.
func (s *State) checkTransactional(id string, partition PartitionID, b *Batch, seen uint64) Refusal {
	if r := s.checkOwner(id, b.Producer); r == ProducerFenced {
		return StaleProducerEpoch // Produce never says "fenced": the client asks its coordinator
	} else if r != "" || b.AddsPartition {
		return r
	}
	open := s.Transactions[id].Open
	if open == nil || seen != 0 && open.Place > seen {
		return InvalidTransactionState
	}
	if _, added := open.Partitions[partition]; !added {
		return InvalidTransactionState
	}
	return ""
}

// openTransaction returns the id's open transaction, and begins one if there is none.
func (s *State) openTransaction(id string) *OpenTransaction {
	s.keptTransactions.willChange(id)
	t := s.Transactions[id]
	if t.Open == nil {
		s.lastTransaction++
		t.Open = newOpenTransaction()
		t.Open.Number, t.Open.Place, t.Open.StartedMs = s.lastTransaction, s.Count, s.nowMs
		s.openTransactions[id] = t
	}
	t.Active = s.Count
	return t.Open
}

// bump gives the id its next epoch, or a new producer id when the epochs have run out.
func (s *State) bump(t *Transaction) {
	t.Previous, t.Active = t.Producer, s.Count
	if t.Producer.Epoch < lastEpoch {
		t.Producer.Epoch++
	} else {
		t.Producer = s.newProducer()
	}
}

// InitTransactions gives a transactional id to a producer, with which it answers. It fences the earlier
// epoch and aborts what that left open.
type InitTransactions struct {
	answers[Producer]
	ID        string
	TimeoutMs int32
	// Current is what the client holds if it asks for a bump (KIP-360), or NoProducer.
	Current Producer
}

func (*InitTransactions) kind() commandKind { return kindInitTransactions }

func (i *InitTransactions) code(c *codec) {
	text(c, &i.ID)
	num(c, &i.TimeoutMs)
	codeProducer(c, &i.Current)
}

func (i *InitTransactions) apply(s *State) Result {
	t := s.Transactions[i.ID]
	takesOver := i.Current == NoProducer
	switch {
	case !takesOver && i.Current.ID>>producerCounterBits < int64(s.Incarnation-1):
		return refuse(ProducerFenced) // recovery may have aborted what it believes committed
	case t == nil && len(s.Transactions) >= MaxTransactionalIDs:
		return refuse(OverCap)
	case t == nil:
		t = &Transaction{Producer: s.newProducer(), Previous: NoProducer, TimeoutMs: i.TimeoutMs, Active: s.Count}
		s.keptTransactions.willChange(i.ID)
		s.Transactions[i.ID] = t
		return i.answer(t.Producer)
	case !takesOver && i.Current == t.Previous:
		return i.answer(t.Producer) // a retry
	case !takesOver && i.Current != t.Producer:
		return refuse(ProducerFenced)
	}
	s.endAndBump(i.ID, t, Aborted)
	t.TimeoutMs, t.Ended = i.TimeoutMs, NotEnded
	if takesOver {
		t.Previous = NoProducer
	}
	return i.answer(t.Producer)
}

// AddToTransaction adds partitions and groups, all or none, to a producer's transaction, and begins
// one if need be. It answers with the transaction's number.
type AddToTransaction struct {
	answers[uint64]
	ID         string
	Producer   Producer
	Partitions []PartitionID
	Groups     []string
}

func (*AddToTransaction) kind() commandKind { return kindAddToTransaction }

func (a *AddToTransaction) code(c *codec) {
	text(c, &a.ID)
	codeProducer(c, &a.Producer)
	list(c, &a.Partitions, codePartitionID)
	list(c, &a.Groups, text)
}

func (a *AddToTransaction) apply(s *State) Result {
	if r := s.checkOwner(a.ID, a.Producer); r != "" {
		return refuse(r)
	}
	for _, id := range a.Partitions {
		if s.Partition(id) == nil {
			return refuse(UnknownPartition)
		}
	}
	if open := s.Transactions[a.ID].Open; open != nil && len(open.Groups) >= MaxTransactionGroups {
		for _, group := range a.Groups {
			if _, added := open.Groups[group]; !added {
				return refuse(OverCap)
			}
		}
	}
	open := s.openTransaction(a.ID)
	for _, id := range a.Partitions {
		open.Partitions[id] = struct{}{}
	}
	for _, group := range a.Groups {
		open.Groups[group] = struct{}{}
	}
	return a.answer(open.Number)
}

// LeavesNoTrace reports whether ending the id's transaction would put a marker in a partition that it has not
// written to. The bucket must hold the journal first, or a recovery could not know that the offset was taken.
func (s *State) LeavesNoTrace(id string) bool {
	if t := s.openTransactions[id]; t != nil {
		for partition := range t.Open.Partitions {
			if p := s.Partition(partition); p != nil {
				if _, wrote := p.Unstable[t.Producer.ID]; !wrote {
					return true
				}
			}
		}
	}
	return false
}
