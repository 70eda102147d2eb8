package intake

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// Writes to quick topics wait in a queue of their own. One goroutine takes what is there, appends it with its
// entry, and comes back for more, so batching follows load. What may not go that way it puts in the buffer.

const (
	// quickFlushBytes ends a quick flush, and one batch may be up to quickBatchBytes. Past about 50 KB a PUT is the
	// cheaper, and etcd keeps its last 5,000 writes or more in memory.
	quickFlushBytes, quickBatchBytes = 64 << 10, 128 << 10
	// quickQueueBytes is about what etcd takes in the time of an upload.
	quickQueueBytes = 1 << 20
)

// order keeps one connection's writes to one partition from overtaking each other, as they go two ways.
type order struct {
	// queued counts those in the queue or in a quick flush.
	queued int
	// behind is the last flush of the buffer that may hold one.
	behind *turn
	// heldIn is the last round that left one in the queue, and takenIn the last that took one.
	heldIn, takenIn uint64
}

// turn is over once a flush of the buffer has been answered.
type turn struct{ over bool }

// enqueue reports false if a write can go straight to the buffer. The caller holds in.mu.
func (in *Intake) enqueue(w *Write, now time.Time) bool {
	lane := w.group.lane
	o := lane.orders[w.Partition]
	if !w.Quick && (o == nil || o.queued == 0) {
		delete(lane.orders, w.Partition)
		return false
	}
	if o == nil {
		if o = (&order{behind: lane.last}); lane.orders == nil {
			lane.orders = map[state.PartitionID]*order{}
		}
		lane.orders[w.Partition] = o
	}
	w.order = o
	switch size := len(w.Batch); {
	case !w.Quick:
	case !in.gate.allowance.spend(in.gate.budget, now, &lane.appetite, float64(size)):
		w.detour = overBudget
	case size > quickBatchBytes || in.queueBytes+size > quickQueueBytes:
		w.detour = tooLarge
	}
	if w.detour != "" && o.queued == 0 {
		return false
	}
	o.queued++
	in.queue, in.queueBytes = append(in.queue, w), in.queueBytes+len(w.Batch)
	return true
}

func (in *Intake) flushQuickly() {
	for round := uint64(1); ; round++ {
		in.gate.refresh()
		f, failed, over := in.takeQuick(round)
		fail(failed)
		in.gate.askForTopics(in.ctx)
		switch {
		case over:
			return
		case len(f.writes) > 0:
			in.commitQuick(f)
		default:
			<-in.queueChanged
		}
	}
}

// takeQuick returns the next quick flush, which may be empty, and the writes that cannot go any way.
func (in *Intake) takeQuick(round uint64) (f *flush, failed []*Write, over bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	f = newFlush()
	in.gate.judge(in.queue)
	in.queue = slices.DeleteFunc(in.queue, func(w *Write) bool {
		switch o, quick := w.order, w.Quick && w.detour == ""; {
		case in.closed || w.group.lane.Failed():
			failed = append(failed, w)
			o.queued--
		case o.heldIn == round, !quick && o.takenIn == round,
			quick && (o.behind != nil && !o.behind.over || f.bytes > 0 && f.bytes+int64(len(w.Batch)) > quickFlushBytes):
			o.heldIn = round
			return false
		case quick:
			f.add(w)
			o.takenIn = round
		default:
			in.addToBuffer(w)
			o.queued--
			in.wake()
		}
		in.queueBytes -= len(w.Batch)
		return true
	})
	return f, failed, in.closed
}

func fail(writes []*Write) {
	for _, w := range writes {
		w.Outcome.Err = ErrLaneFailed
		w.group.lane.failed.Store(true)
		w.finish()
	}
}

func (in *Intake) commitQuick(f *flush) {
	bytes := f.bytes
	outcome, detour := in.appendQuick(f)
	var failed []*Write
	in.mu.Lock()
	for _, w := range f.writes {
		switch w.detour, w.order.queued = detour, w.order.queued-1; {
		case outcome.Err != nil:
			w.group.lane.failed.Store(true) // before a later write can go straight to the buffer
		case detour != "" && in.closed:
			failed = append(failed, w)
		case detour != "":
			in.addToBuffer(w)
		}
	}
	in.mu.Unlock()
	if detour != "" {
		fail(failed)
		in.wake()
		return
	}
	if outcome.Err == nil {
		in.Metrics.QuickFlushes.Inc()
		in.Metrics.QuickBytes.WithLabelValues("etcd", "").Add(float64(bytes))
	} else if in.ctx.Err() == nil {
		in.Metrics.FailedFlushes.Inc()
		in.logFailure(outcome.Err)
	}
	in.answer(f, outcome)
}

// appendQuick returns a detour if the flush was not stored, and should go the bucket's way.
func (in *Intake) appendQuick(f *flush) (metadata.Outcome, detour) {
	ctx, cancel := context.WithTimeout(in.ctx, commitTimeout)
	defer cancel()
	if in.Fence.Confirm(ctx) != nil {
		return metadata.Outcome{}, backupBehind
	}
	var seen uint64
	if f.needsSeen() {
		var err error
		if seen, err = in.placeSeen(ctx); err != nil {
			return metadata.Outcome{Err: err}, ""
		}
	}
	luggage, chunks := f.encode(nil, in.Now())
	f.command = f.describe(int64(len(luggage)), chunks)
	f.command.Seen, f.luggageBytes = seen, len(luggage)
	last, began := chunks[len(chunks)-1], time.Now()
	outcome := in.Quick.AppendQuick(ctx, &state.ProduceQuick{Flush: *f.command, Length: last.Position + int64(last.Length)}, luggage)
	in.gate.noteAppend(began)
	switch {
	case errors.Is(outcome.Err, metadata.ErrCommandTooLarge):
		return metadata.Outcome{}, tooLarge
	case outcome.Err != nil:
		return outcome, ""
	case f.command.Answer(outcome.Result)[0].Refusal == state.Diverted:
		return metadata.Outcome{}, backupBehind
	}
	if err := in.Fence.Confirm(ctx); err != nil { // the agent may have slept through a recovery
		outcome.Err = errors.Join(metadata.ErrOutcomeUnknown, err)
	}
	return outcome, ""
}
