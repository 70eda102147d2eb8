package state

import "github.com/millrace/millrace/internal/format"

// Format 1 expires by commands that walk the whole state. From format 2 the sender walks it, with pauses, and
// its commands name what they forget. Each checks again that it is idle.

// forgottenAtOnce keeps one such command quick to apply, and forgottenBytes small enough for an entry.
const forgottenAtOnce, forgottenBytes = 2048, 256 << 10

// Sweep is an expiry. Commands returns those that carry it out, or none if nothing is due. Entries may be applied whenever it calls pause.
type Sweep interface {
	Commands(s *State, pause func()) []Command
}

// sweepIn returns the one command of format 1 in place of those that name things, if there are any.
func sweepIn(s *State, whole Command, named []Command) []Command {
	if s.Format == format.V1 && len(named) > 0 {
		return []Command{whole}
	}
	return named
}

// ExpireProducers forgets the sequences of producers last active at or before the place Through,
// except where they have a transaction open.
type ExpireProducers struct {
	Through uint64
}

func (*ExpireProducers) kind() commandKind { return kindExpireProducers }

func (e *ExpireProducers) code(c *codec) { num(c, &e.Through) }

// Commands implements Sweep.
func (e *ExpireProducers) Commands(s *State, pause func()) []Command {
	return sweepIn(s, e, e.named(s, pause))
}

func (e *ExpireProducers) named(s *State, pause func()) (commands []Command) {
	var last *ForgetProducers
	for _, t := range s.Topics {
		for _, p := range t.Partitions {
			for id := range p.Producers {
				if p.idle(id, e.Through) {
					if last == nil || len(last.Producers) == forgottenAtOnce {
						last = &ForgetProducers{Through: e.Through}
						commands = append(commands, last)
					}
					last.Producers = append(last.Producers, ProducerOf{p.id, id})
				}
				pause()
			}
			pause()
		}
	}
	return commands
}

func (p *Partition) idle(producerID int64, through uint64) bool {
	l := p.Producers[producerID]
	return l != nil && l.Active <= through && !hasKey(p.Unstable, producerID)
}

func (e *ExpireProducers) apply(s *State) Result {
	clear(s.skips)
	for _, some := range e.named(s, func() {}) {
		some.apply(s)
	}
	return Result{}
}

// ProducerOf is one producer's log in one partition.
type ProducerOf struct {
	Partition PartitionID
	ID        int64
}

// ForgetProducers is ExpireProducers for those that it names.
type ForgetProducers struct {
	Through   uint64
	Producers []ProducerOf
}

func (*ForgetProducers) kind() commandKind { return kindForgetProducers }

func (f *ForgetProducers) code(c *codec) {
	num(c, &f.Through)
	list(c, &f.Producers, func(c *codec, p *ProducerOf) {
		codePartitionID(c, &p.Partition)
		num(c, &p.ID)
	})
}

func (f *ForgetProducers) apply(s *State) Result {
	clear(s.skips) // a producer that is still there asks again
	for _, producer := range f.Producers {
		if p := s.change(producer.Partition); p != nil && p.idle(producer.ID, f.Through) {
			if delete(p.Producers, producer.ID); len(p.Producers) == 0 {
				p.Producers = nil
			}
			s.producerCount--
		}
	}
	return Result{}
}

// ExpireTransactionalIDs forgets the ids with no open transaction that were last active at or before
// the place Through.
type ExpireTransactionalIDs struct {
	Through uint64
}

func (*ExpireTransactionalIDs) kind() commandKind { return kindExpireTransactionalIDs }

func (e *ExpireTransactionalIDs) code(c *codec) { num(c, &e.Through) }

// Commands implements Sweep.
func (e *ExpireTransactionalIDs) Commands(s *State, pause func()) (commands []Command) {
	last, bytes := new(ForgetTransactionalIDs), forgottenBytes
	for id, t := range s.Transactions {
		if t.idle(e.Through) {
			if bytes >= forgottenBytes || len(last.IDs) == forgottenAtOnce {
				last, bytes = &ForgetTransactionalIDs{Through: e.Through}, 0
				commands = append(commands, last)
			}
			last.IDs, bytes = append(last.IDs, id), bytes+len(id)
		}
		pause()
	}
	return sweepIn(s, e, commands)
}

func (t *Transaction) idle(through uint64) bool {
	return t != nil && t.Open == nil && t.Active <= through
}

func (e *ExpireTransactionalIDs) apply(s *State) Result {
	for id := range s.Transactions {
		s.expireTransactionalID(id, e.Through)
	}
	return Result{}
}

func (s *State) expireTransactionalID(id string, through uint64) {
	if s.Transactions[id].idle(through) {
		s.keptTransactions.willChange(id)
		delete(s.Transactions, id)
	}
}

// ForgetTransactionalIDs is ExpireTransactionalIDs for those that it names.
type ForgetTransactionalIDs struct {
	Through uint64
	IDs     []string
}

func (*ForgetTransactionalIDs) kind() commandKind { return kindForgetTransactionalIDs }

func (f *ForgetTransactionalIDs) code(c *codec) {
	num(c, &f.Through)
	list(c, &f.IDs, text)
}

func (f *ForgetTransactionalIDs) apply(s *State) Result {
	for _, id := range f.IDs {
		s.expireTransactionalID(id, f.Through)
	}
	return Result{}
}
