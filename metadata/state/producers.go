package state

import (
	"math"
	"slices"
)

const (
	// MaxProducerLogs caps the (producer, partition) pairs, at about 400 MiB of each agent's memory. Past
	// it a producer's first batch for a partition is refused with OverCap until others expire.
	MaxProducerLogs = 2_000_000

	// rememberedBatches is how many requests an idempotent client may have in flight, and so may retry.
	rememberedBatches = 5

	// producerCounterBits is the part of a producer id that counts. The incarnation lies above it, so
	// that ids given out just before a loss of etcd are not given out again.
	producerCounterBits = 40
)

// Producer is a producer id with its epoch.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer stands for a client that is not idempotent, or that has no id yet.
var NoProducer = Producer{ID: -1, Epoch: -1}

func codeProducer(c *codec, p *Producer) {
	num(c, &p.ID)
	num(c, &p.Epoch)
}

// ProducerLog is what a partition remembers of one producer.
type ProducerLog struct {
	Epoch int16
	// Active is the place of its last batch or marker, and LastTimestamp the time that one carried.
	Active        uint64
	LastTimestamp int64
	// Recent holds its last batches in this epoch, oldest first.
	Recent []WrittenBatch
}

// WrittenBatch is enough to know a batch again and to answer it as the first time.
type WrittenBatch struct {
	Sequence, Records int32
	Offset            int64
	Timestamp         int64
}

func codeProducerLog(c *codec, l *ProducerLog) {
	num(c, &l.Epoch)
	num(c, &l.Active)
	num(c, &l.LastTimestamp)
	list(c, &l.Recent, func(c *codec, b *WrittenBatch) {
		num(c, &b.Sequence)
		num(c, &b.Records)
		num(c, &b.Offset)
		delta(c, &b.Timestamp, l.LastTimestamp)
	})
}

// LastSequence is that of the producer's last record in this epoch, or -1.
func (l *ProducerLog) LastSequence() int32 {
	if len(l.Recent) == 0 {
		return -1
	}
	last := l.Recent[len(l.Recent)-1]
	return (last.Sequence + last.Records - 1) & math.MaxInt32 // sequences wrap to 0
}

func (l *ProducerLog) note(epoch int16, place uint64, timestamp int64) {
	if epoch > l.Epoch {
		l.Epoch, l.Recent = epoch, l.Recent[:0]
	}
	l.Active, l.LastTimestamp = place, timestamp
}

// checkSequence refuses a batch, finds it to be a duplicate, or returns the zero Written.
func (s *State) checkSequence(p *Partition, b *Batch) Written {
	l := p.Producers[b.Producer.ID]
	switch {
	case l == nil && b.Sequence != 0 && (p.End == 0 || b.AddsPartition):
		return Written{Refusal: OutOfOrderSequence}
	case l == nil && s.producerCount >= MaxProducerLogs:
		return Written{Refusal: OverCap}
	case l == nil:
		return Written{} // it may have idled past its expiry, and goes on from where it was
	case b.Producer.Epoch < l.Epoch:
		return Written{Refusal: StaleProducerEpoch}
	}
	next := int32(0)
	if b.Producer.Epoch == l.Epoch {
		for _, old := range l.Recent {
			if old.Sequence != b.Sequence || old.Records != b.Records {
				continue
			}
			// No retry outlives its transaction. This is a new batch from a client that took the old one for failed.
			if first, open := p.Unstable[b.Producer.ID]; b.Transaction != 0 && (!open || old.Offset < first) {
				return Written{Refusal: OutOfOrderSequence}
			}
			return Written{Duplicate: true, Offset: old.Offset, Timestamp: old.Timestamp}
		}
		next = (l.LastSequence() + 1) & math.MaxInt32
	}
	if b.Sequence != next {
		return Written{Refusal: OutOfOrderSequence}
	}
	if _, open := p.Unstable[b.Producer.ID]; open && b.Transaction == 0 {
		return Written{Refusal: InvalidTransactionState}
	}
	return Written{}
}

// rememberBatch notes a batch that is about to be written at the partition's end.
func (s *State) rememberBatch(p *Partition, b *Batch) {
	l := p.Producers[b.Producer.ID]
	if l == nil {
		if p.Producers == nil {
			p.Producers = map[int64]*ProducerLog{}
		}
		l = &ProducerLog{Epoch: b.Producer.Epoch}
		p.Producers[b.Producer.ID] = l
		s.producerCount++
	}
	l.note(b.Producer.Epoch, s.Count, b.MaxTimestamp)
	if len(l.Recent) == rememberedBatches {
		l.Recent = slices.Delete(l.Recent, 0, 1)
	}
	l.Recent = append(l.Recent, WrittenBatch{Sequence: b.Sequence, Records: b.Records, Offset: p.End, Timestamp: b.MaxTimestamp})
}

func (s *State) newProducer() Producer {
	s.lastProducer++
	return Producer{ID: int64(s.Incarnation-1)<<producerCounterBits | s.lastProducer}
}

// NewProducer answers with an id for idempotence without transactions.
type NewProducer struct{ answers[Producer] }

func (*NewProducer) kind() commandKind { return kindNewProducer }

func (*NewProducer) code(*codec) {}

func (n *NewProducer) apply(s *State) Result { return n.answer(s.newProducer()) }
