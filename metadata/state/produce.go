package state

// MaxBatchCommandBytes bounds what one batch, in a chunk of its own, adds to an encoded Produce, apart
// from its transactional id. Agents end a flush before its command could outgrow an entry.
const MaxBatchCommandBytes = 64

// Produce commits one intake object: it checks each batch and gives it offsets. Result.Parts has, for
// each batch in order, its Refusal, or its Offset and Timestamp and whether it is a Duplicate.
type Produce struct {
	Object ObjectID
	Size   int64
	// Seen is a place that the agent knew to be current after all these batches had arrived, or zero.
	// A version 1 transaction that opened after it is not the one that they were sent in.
	Seen uint64
	// TransactionalIDs holds those that batches refer to.
	TransactionalIDs []string
	Chunks           []Chunk
}

// Chunk is one partition's batches that lie together in an object. Several may share their stored bytes.
type Chunk struct {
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
	list(c, &p.Chunks, func(c *codec, chunk *Chunk) {
		codePartitionID(c, &chunk.Partition)
		delta(c, &chunk.Position, position)
		num(c, &chunk.Length)
		position = chunk.Position + chunk.Length
		list(c, &chunk.Batches, batch)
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
	for i := range p.Chunks {
		batches += len(p.Chunks[i].Batches)
	}
	parts := make([]Result, 0, batches)
	for i := range p.Chunks {
		parts = p.applyChunk(s, &p.Chunks[i], parts)
	}
	s.settle(p.Object)
	return Result{Parts: parts}
}

// applyChunk makes one extent of each run of accepted batches.
func (p *Produce) applyChunk(s *State, chunk *Chunk, parts []Result) []Result {
	partition := s.Partition(chunk.Partition)
	inRun := false
	for i := range chunk.Batches {
		b := &chunk.Batches[i]
		if result := p.admitBatch(s, chunk.Partition, partition, b); result.Refusal != 0 || result.Duplicate {
			parts, inRun = append(parts, result), false
			continue
		}
		parts = append(parts, Result{Offset: partition.End, Timestamp: b.MaxTimestamp})
		if !inRun {
			s.appendExtent(chunk.Partition, partition, Extent{
				Base: partition.End, Object: p.Object, Position: chunk.Position, Length: chunk.Length,
				Skip: int32(i), MaxTimestamp: b.MaxTimestamp,
			})
			inRun = true
		}
		partition.End += int64(b.Records)
		e := &partition.Extents[len(partition.Extents)-1]
		e.End, e.Bytes, e.MaxTimestamp = partition.End, e.Bytes+int64(b.Bytes), max(e.MaxTimestamp, b.MaxTimestamp)
	}
	return parts
}

func (s *State) appendExtent(id PartitionID, p *Partition, e Extent) {
	p.Extents = append(p.Extents, e)
	s.retain(e)
	s.grown = append(s.grown, id)
}

// admitBatch refuses a batch or finds it to be a duplicate. Or else it notes the batch in its
// producer's and its transaction's state, and returns the zero Result.
func (p *Produce) admitBatch(s *State, id PartitionID, partition *Partition, b *Batch) Result {
	switch {
	case b.Withdrawn:
		return refuse(NotAttempted)
	case partition == nil:
		return refuse(UnknownPartition)
	case b.Producer.ID < 0:
		return Result{}
	}
	var transactionalID string
	if b.Transaction != 0 {
		transactionalID = p.TransactionalIDs[b.Transaction-1]
		if r := s.checkTransactional(transactionalID, id, b, p.Seen); r != 0 {
			return refuse(r)
		}
	}
	if result := s.checkSequence(partition, b); result.Refusal != 0 || result.Duplicate {
		return result
	}
	s.rememberBatch(partition, b)
	if b.Transaction != 0 {
		s.openTransaction(transactionalID).Partitions[id] = struct{}{}
		partition.destabilize(b.Producer.ID)
	}
	return Result{}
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
