package state

import "github.com/millrace/millrace/internal/format"

// MaxBatchCommandBytes bounds what one batch, in a run of its own, adds to an encoded Produce, apart
// from its transactional id. Agents end a flush before its command could outgrow an entry.
const MaxBatchCommandBytes = 64

// Produce commits one intake object: it checks each batch and gives it offsets. It answers for each
// batch, in order.
type Produce struct {
	answers[[]Written]
	Object ObjectID
	Size   int64
	// Seen is a place that the agent knew to be current after all these batches had arrived, or zero.
	// A version 1 transaction that opened after it is not the one that they were sent in.
	Seen uint64
	// TransactionalIDs holds those that batches refer to.
	TransactionalIDs []string
	Runs             []Run

	// copied is set while a ProduceCopies is applied.
	copied []CopiedRun
}

// Written is what became of one batch. A duplicate has the offset and timestamp of the first.
type Written struct {
	Refusal           Refusal
	Duplicate         bool
	Offset, Timestamp int64
}

// Run is one partition's batches that lie together in an object. Several may share a chunk.
type Run struct {
	Partition        PartitionID
	Position, Length int64
	Batches          []Batch
}

// Batch is what Apply needs to know of a record batch.
type Batch struct {
	Records, Bytes int32
	MaxTimestamp   int64
	// Producer is NoProducer for a batch that is not idempotent.
	Producer Producer
	Sequence int32
	// Transaction is 1 + an index into TransactionalIDs, or zero outside a transaction.
	Transaction uint32
	// AddsPartition is set under transaction version 2.
	AddsPartition bool
	// Withdrawn is set if the agent failed the batch after the upload.
	Withdrawn bool
}

const (
	batchIdempotent uint8 = 1 << iota
	batchTransactional
	batchAddsPartition
	batchWithdrawn
)

func (*Produce) kind() commandKind { return kindProduce }

func (p *Produce) code(c *codec) {
	codeObjectID(c, &p.Object)
	num(c, &p.Size)
	num(c, &p.Seen)
	list(c, &p.TransactionalIDs, text)
	var position, timestamp int64
	batch := func(c *codec, b *Batch) {
		codeBatch(c, b, timestamp)
		timestamp = b.MaxTimestamp
		if int(b.Transaction) > len(p.TransactionalIDs) || b.Records < 1 {
			c.damaged = true
		}
	}
	list(c, &p.Runs, func(c *codec, run *Run) {
		codePartitionID(c, &run.Partition)
		delta(c, &run.Position, position)
		num(c, &run.Length)
		position = run.Position + run.Length
		list(c, &run.Batches, batch)
	})
}

func codeBatch(c *codec, b *Batch, previousTimestamp int64) {
	var flags uint8
	for bit, set := range [...]bool{b.Producer.ID >= 0, b.Transaction != 0, b.AddsPartition, b.Withdrawn} {
		if set {
			flags |= 1 << bit
		}
	}
	num(c, &flags)
	if c.reading {
		b.Producer, b.AddsPartition, b.Withdrawn = NoProducer, flags&batchAddsPartition != 0, flags&batchWithdrawn != 0
	}
	num(c, &b.Records)
	num(c, &b.Bytes)
	delta(c, &b.MaxTimestamp, previousTimestamp)
	if flags&batchIdempotent != 0 {
		codeProducer(c, &b.Producer)
		num(c, &b.Sequence)
	}
	if flags&batchTransactional != 0 {
		num(c, &b.Transaction)
	}
}

func (p *Produce) apply(s *State) Result {
	if p.Object.Kind != Intake || p.Object.Counter <= s.writer.LastIntake || !s.admit(p.Object, p.Size) {
		return refuse(ObjectNotAdmitted)
	}
	s.writer.LastIntake = p.Object.Counter
	batches := 0
	for i := range p.Runs {
		batches += len(p.Runs[i].Batches)
	}
	parts := make([]Written, 0, batches)
	for i := range p.Runs {
		parts = p.applyRun(s, &p.Runs[i], parts)
	}
	for _, run := range p.copied {
		parts = append(parts, s.appendCopied(p.Object, run))
	}
	s.settle(p.Object)
	return p.answer(parts)
}

// applyRun makes one extent of the accepted batches between any two others.
func (p *Produce) applyRun(s *State, run *Run, parts []Written) []Written {
	partition := s.change(run.Partition)
	inExtent := false
	for i := range run.Batches {
		b := &run.Batches[i]
		if result := p.admitBatch(s, run.Partition, partition, b); result.Refusal != "" || result.Duplicate {
			parts, inExtent = append(parts, result), false
			continue
		}
		parts = append(parts, Written{Offset: partition.End, Timestamp: b.MaxTimestamp})
		if !inExtent {
			s.appendExtent(run.Partition, partition, Extent{
				Base: partition.End, Object: p.Object, Position: run.Position, Length: run.Length,
				Skip: int32(i), MaxTimestamp: b.MaxTimestamp,
			})
			inExtent = true
		}
		partition.lengthen(b)
	}
	return parts
}

// lengthen adds a batch to the last extent, which lies in an intake object or a spool.
func (p *Partition) lengthen(b *Batch) {
	e, bytes := &p.Extents[len(p.Extents)-1], int64(b.Bytes)
	p.End, p.bytes, p.unsealedBytes = p.End+int64(b.Records), p.bytes+bytes, p.unsealedBytes+bytes
	before := e.storedBytes()
	e.End, e.Bytes, e.MaxTimestamp = p.End, e.Bytes+bytes, max(e.MaxTimestamp, b.MaxTimestamp)
	p.storedBytes += e.storedBytes() - before
}

func (s *State) appendExtent(id PartitionID, p *Partition, e Extent) {
	p.splice(len(p.Extents), len(p.Extents), e)
	if s.Format >= format.V2 && (!e.Kind().Stored() || s.held[id.Topic].IsCopy()) {
		p.gapsBelow = e.End
	}
	s.retain(p, e)
	s.grown = append(s.grown, id)
}

// admitBatch refuses a batch or finds it to be a duplicate. Or else it notes the batch in its
// producer's and its transaction's state, and returns the zero Written.
func (p *Produce) admitBatch(s *State, id PartitionID, partition *Partition, b *Batch) Written {
	switch {
	case b.Withdrawn:
		return Written{Refusal: NotAttempted}
	case partition == nil:
		return Written{Refusal: UnknownPartition}
	case b.Producer.ID < 0:
		return Written{}
	}
	var transactionalID string
	if b.Transaction != 0 {
		transactionalID = p.TransactionalIDs[b.Transaction-1]
		if r := s.checkTransactional(transactionalID, id, b, p.Seen); r != "" {
			return Written{Refusal: r}
		}
	}
	result := s.checkSequence(partition, b)
	if len(s.shortened) > 0 && !result.Duplicate && (result.Refusal == "" || result.Refusal == OutOfOrderSequence) {
		if r, explained := s.checkSkip(id, partition, b); explained {
			result.Refusal = r
		}
	}
	if result.Refusal != "" || result.Duplicate {
		return result
	}
	s.rememberBatch(partition, b)
	if b.Transaction != 0 {
		s.openTransaction(transactionalID).Partitions[id] = struct{}{}
		partition.destabilize(b.Producer.ID)
	}
	return Written{}
}

// destabilize holds the last stable offset at the partition's end, if the producer does not hold it yet.
func (p *Partition) destabilize(producerID int64) {
	if p.Unstable == nil {
		p.Unstable = map[int64]int64{}
	}
	if _, open := p.Unstable[producerID]; !open {
		p.Unstable[producerID] = p.End
	}
}
