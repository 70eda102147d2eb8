package intake

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// sessionTimeout is how long a flush waits for the agent to have a session.
	sessionTimeout = 5 * time.Second
	// uploadTimeout bounds an upload with its retries. With the waits of its commit it stays under the 30 s that
	// clients wait by default.
	uploadTimeout = 15 * time.Second
)

// flush is the writes that share one object.
type flush struct {
	writes       []*Write
	bytes        int64
	commandBytes int
	// luggageBytes is set for a quick flush.
	luggageBytes int
	// plainBytes came uncompressed, and packing says what is done with them.
	plainBytes int64
	packing    segment.Packing
	opened     time.Time
	// carries is the highest place that somebody waits for it to carry to the bucket.
	carries uint64
	turn    *turn

	id     state.ObjectID
	finish func()
	// uploaded is closed when command or err is set. The command's batches, and then copied, are in the order of writes.
	uploaded   chan struct{}
	uploadedAt time.Time
	command    *state.Produce
	copied     []state.CopiedRun
	err        error
}

func newFlush() *flush {
	return &flush{opened: time.Now(), turn: new(turn), uploaded: make(chan struct{})}
}

func (f *flush) add(w *Write) {
	f.commandBytes += state.MaxBatchCommandBytes
	if len(f.writes) == 0 || f.writes[len(f.writes)-1].TransactionalID != w.TransactionalID {
		f.commandBytes += len(w.TransactionalID)
	}
	if w.DeadLetters != nil {
		f.commandBytes += w.DeadLetters.MaxCommandBytes()
	}
	f.writes = append(f.writes, w)
	if f.bytes += int64(len(w.Batch)); w.Batch.Codec() == record.None {
		f.plainBytes += int64(len(w.Batch))
	}
}

// begin names the flush's object, which fixes its turn, and uploads it in the background.
func (in *Intake) begin(f *flush) {
	in.Metrics.Flushes.Inc()
	in.Metrics.Linger.Observe(time.Since(f.opened).Seconds())
	ctx, cancel := context.WithDeadline(in.ctx, f.opened.Add(sessionTimeout))
	defer cancel()
	if in.Journal.Format() >= format.V2 {
		f.packing = in.effort.packing(time.Now(), f.plainBytes)
		if in.effort.bursting() && in.Bursting != nil {
			in.Bursting()
		}
	}
	if f.err == nil {
		f.id, f.finish, f.err = in.Journal.NewObject(ctx, state.Intake)
	}
	if f.err != nil {
		f.finish = func() {}
		in.encoded()
		close(f.uploaded)
	} else {
		in.tasks.Go(func() {
			defer close(f.uploaded)
			f.err, f.uploadedAt = in.upload(f), time.Now()
		})
	}
	in.begun <- f
}

func (in *Intake) encoded() {
	in.mu.Lock()
	in.encoding--
	in.mu.Unlock()
	in.wake()
}

func (in *Intake) upload(f *flush) error {
	began := time.Now()
	ctx, cancel := context.WithTimeout(in.ctx, uploadTimeout)
	defer cancel()

	var seen uint64
	barrier := make(chan error, 1)
	if f.needsSeen() { // beside the upload
		in.tasks.Go(func() {
			var err error
			seen, err = in.placeSeen(ctx)
			barrier <- err
		})
	} else {
		barrier <- nil
	}

	from := in.Journal.Provenance(ctx, f.id)
	object, chunks := f.encode(from, in.Now())
	in.encoded()
	if err := in.store(ctx, f.id, object, from); err != nil {
		return err
	}
	in.Metrics.Upload.Observe(time.Since(began).Seconds())
	if err := <-barrier; err != nil {
		return err
	}
	f.command = f.describe(int64(len(object)), chunks)
	f.command.Seen = seen
	if len(f.writes) > 0 {
		in.Uploaded(f.id, object)
	}
	return nil
}

// needsSeen reports whether its command needs state.Produce.Seen.
func (f *flush) needsSeen() bool {
	return slices.ContainsFunc(f.writes, func(w *Write) bool { return w.TransactionalID != "" && !w.AddsPartition })
}

func (in *Intake) placeSeen(ctx context.Context) (uint64, error) {
	err := in.Journal.Barrier(ctx)
	return in.Journal.Count(), err
}

// inSlotOrder makes one agent's partitions lie together. Dealing the writes out first leaves little to sort.
func inSlotOrder(writes []*Write) []*Write {
	var slots [state.Slots][]*Write
	for _, w := range writes {
		slots[w.Partition.Slot()] = append(slots[w.Partition.Slot()], w)
	}
	for _, slot := range slots {
		slices.SortStableFunc(slot, func(a, b *Write) int { return a.Partition.Compare(b.Partition) })
	}
	return slices.Concat(slots[:]...)
}

// encode builds the object, and leaves the writes in its order.
func (f *flush) encode(from *state.Provenance, now time.Time) ([]byte, []segment.Chunk) {
	f.writes = copiedLast(inSlotOrder(f.writes))
	runs := make([]segment.Run, 0, len(f.writes))
	var topics []segment.Topic
	listed := map[uint32]int{}
	batches := make([]record.Batch, len(f.writes))
	first := 0
	for i, w := range f.writes {
		batches[i] = w.Batch
		switch {
		case w.Copied:
			runs = append(runs, w.copiedRun())
		case i == 0 || w.Partition != f.writes[i-1].Partition:
			runs, first = append(runs, segment.Run{Topic: w.Topic.ID, Partition: w.Partition.Index, Batches: batches[i : i+1]}), i
		default:
			runs[len(runs)-1].Batches = batches[first : i+1]
		}
		if at, ok := listed[w.Partition.Topic]; !ok {
			listed[w.Partition.Topic] = len(topics)
			topics = append(topics, *w.Topic)
		} else if w.Topic.Partitions > topics[at].Partitions {
			topics[at] = *w.Topic // it grew while the flush was open
		}
	}
	return f.packing.Encode(segment.Directory{WrittenMs: now.UnixMilli(), Topics: topics, Provenance: from.Encode()}, runs)
}

// describe builds the command that commits the object.
func (f *flush) describe(size int64, chunks []segment.Chunk) *state.Produce {
	command := &state.Produce{Object: f.id, Size: size, Runs: make([]state.Run, len(chunks))}
	transactions := map[string]uint32{"": 0}
	batches := make([]state.Batch, len(f.writes))
	for i, w := range f.writes {
		if _, ok := transactions[w.TransactionalID]; !ok {
			command.TransactionalIDs = append(command.TransactionalIDs, w.TransactionalID)
			transactions[w.TransactionalID] = uint32(len(command.TransactionalIDs))
		}
		batches[i] = state.Batch{
			Records: w.Batch.Count(), Bytes: int32(len(w.Batch)), MaxTimestamp: w.Batch.MaxTimestamp(),
			Producer: state.Producer{ID: w.Batch.ProducerID(), Epoch: w.Batch.ProducerEpoch()}, Sequence: w.Batch.BaseSequence(),
			Transaction: transactions[w.TransactionalID], AddsPartition: w.AddsPartition,
		}
	}
	next := 0
	for i, c := range chunks {
		if f.writes[next].Copied {
			command.Runs, f.copied = command.Runs[:i], describeCopied(f.writes[next:], chunks[i:])
			break
		}
		end := next + int(c.Batches)
		command.Runs[i] = state.Run{Partition: f.writes[next].Partition, Position: c.Position, Length: int64(c.Length), Batches: batches[next:end]}
		next = end
	}
	return command
}
