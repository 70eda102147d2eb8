package state

import "math"

// DeadLetterProducer is in the header of a batch of dead letters, so that a recovery knows one. To clients it is anonymous.
var DeadLetterProducer = Producer{ID: -1, Epoch: math.MinInt16}

// DeadLetters names the undeliverable records that one batch stands for.
type DeadLetters struct {
	Queue   QueueID
	Made    uint64
	Records []OffsetRange
}

// MaxCommandBytes bounds what they add to an encoded command.
func (d *DeadLetters) MaxCommandBytes() int { return 64 + len(d.Queue.Group) + 20*len(d.Records) }

// settle returns the queue without those records, or nil unless all are still undeliverable.
func (d *DeadLetters) settle(q *Queue) *Queue {
	if q == nil || q.Made != d.Made || len(d.Records) == 0 || d.Records[0].Base < q.Start {
		return nil
	}
	waiting := true
	next := q.edited(d.Records, func(_ int, _ OffsetRange, span *Span) {
		waiting, *span = waiting && span.Status == Undeliverable, Span{End: span.End, Status: Done}
	})
	if !waiting {
		return nil
	}
	return next
}

// ProduceDeadLetters is Produce for a flush in which some batches are dead letters. Such a batch is written, and its
// records are given up, in one step. It is withdrawn if any has been given up already, so that none is written twice.
type ProduceDeadLetters struct {
	Flush Produce
	// Letters is keyed by a batch's position among all of the flush.
	Letters map[int]*DeadLetters
}

func (*ProduceDeadLetters) kind() commandKind { return kindProduceDeadLetters }

func (p *ProduceDeadLetters) code(c *codec) {
	p.Flush.code(c)
	table(c, &p.Letters, num, pointed(func(c *codec, d *DeadLetters) {
		codeQueueID(c, &d.Queue)
		num(c, &d.Made)
		list(c, &d.Records, codeOffsetRange)
	}))
}

func (p *ProduceDeadLetters) apply(s *State) Result {
	settled, position := map[QueueID]*Queue{}, 0
	var order []QueueID
	for _, run := range p.Flush.Runs {
		for i := range run.Batches {
			b, d := &run.Batches[i], p.Letters[position]
			if position++; d == nil || b.Withdrawn {
				continue
			}
			// Only an anonymous batch for a partition that exists is sure to be written.
			next := d.settle(s.Queues[d.Queue])
			if b.Withdrawn = next == nil || settled[d.Queue] != nil || b.Producer.ID >= 0 || s.Partition(run.Partition) == nil; !b.Withdrawn {
				settled[d.Queue], order = next, append(order, d.Queue)
			}
		}
	}
	result := p.Flush.apply(s)
	if result.Refusal == "" {
		for _, id := range order {
			s.putQueue(id, settled[id])
			s.grown = append(s.grown, id.Partition)
		}
	}
	return result
}
