package fetch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/agent/internal/budget"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// MaxResponseBytes caps the records of one fetch, whatever the client allows. A first batch may exceed it.
const MaxResponseBytes = 16 << 20

// Request is one fetch.
type Request struct {
	Wants              []Want
	MinBytes, MaxBytes int
	MaxWait            time.Duration
	ReadCommitted      bool
	// Trimmed reads what lies below the log start and can still be restored, as if that were the log. The last batch may reach further.
	Trimmed bool
	// First is the index of the want that is served first. Turns chooses it.
	First int
	// Hurry, once closed, ends the wait for records.
	Hurry <-chan struct{}
}

// Want is one partition of a fetch, and its answer.
type Want struct {
	Partition state.PartitionID
	Offset    int64
	MaxBytes  int

	// Refusal is UnknownPartition or OffsetOutOfRange, and is never given from a stale state.
	Refusal state.Refusal
	// Err is set if etcd or the bucket failed, or with ErrDamaged.
	Err                error
	Start, Stable, End int64
	// Records holds whole batches, valid until the fetch is released. Count is their records, markers included.
	Records []byte
	Count   int64
	// Aborted is set for read_committed, in the order of first offsets.
	Aborted []segment.AbortedTxn
}

func (w *Want) limit(readCommitted bool) int64 {
	if readCommitted {
		return w.Stable
	}
	return w.End
}

// Fetch waits until the request's minimum is there, or for its time, and answers each want.
// Call release when the records have been copied or sent.
func (r *Reader) Fetch(ctx context.Context, request *Request) (release func()) {
	request.MaxBytes = min(max(request.MaxBytes, 0), MaxResponseBytes)
	r.Await(ctx, request)

	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	release = func() {}
	err := r.retryMoved(ctx, func() (moved error) {
		release()
		release = r.read(ctx, request)
		for i := range request.Wants {
			if errors.Is(request.Wants[i].Err, objectstore.ErrNotFound) {
				moved = request.Wants[i].Err
			}
		}
		return moved
	})
	for i := range request.Wants {
		w := &request.Wants[i]
		if errors.Is(w.Err, objectstore.ErrNotFound) {
			w.Err = err
		}
		if w.Err != nil {
			r.report(w.Err)
		}
	}
	return release
}

// Await returns when there is something to answer with, or time is up. It wakes on apply.
func (r *Reader) Await(ctx context.Context, request *Request) {
	if request.MaxWait <= 0 || len(request.Wants) == 0 && request.MinBytes <= 0 {
		return
	}
	deadline := time.NewTimer(request.MaxWait)
	defer deadline.Stop()
	if r.Ready(ctx, request) {
		return
	}
	partitions := make([]state.PartitionID, len(request.Wants))
	for i := range request.Wants {
		partitions[i] = request.Wants[i].Partition
	}
	grown, unsubscribe := r.Journal.Subscribe(partitions)
	defer unsubscribe()
	for !r.Ready(ctx, request) {
		select {
		case <-grown:
			continue
		case <-deadline.C:
		case <-request.Hurry:
		case <-ctx.Done():
		}
		return
	}
}

// Ready reports whether there is something to answer with.
func (r *Reader) Ready(ctx context.Context, request *Request) bool {
	ready := func() (is bool) {
		r.Journal.View(func(s *state.State) { is = r.look(s, request) || enough(s, request) })
		return is
	}
	// A refusal may only mean that this agent is behind. Then there is still time to wait.
	return ready() && (!refused(request) || r.Journal.Barrier(ctx) != nil || ready())
}

// look fills in each want's offsets, and reports whether any is refused.
func (r *Reader) look(s *state.State, request *Request) bool {
	for i := range request.Wants {
		w := &request.Wants[i]
		*w = Want{Partition: w.Partition, Offset: w.Offset, MaxBytes: w.MaxBytes, Refusal: state.UnknownPartition}
		if p := s.Partition(w.Partition); p != nil {
			w.Refusal, w.Start, w.Stable, w.End = "", p.Start, s.Visible(w.Partition), p.End
			if request.Trimmed {
				w.Start, w.Stable, w.End = p.Floor(), min(p.Settled(), p.Start), p.Start
			}
			if w.Offset < w.Start || w.Offset > w.End {
				w.Refusal = state.OffsetOutOfRange
			}
		}
	}
	return refused(request)
}

func refused(request *Request) bool {
	for i := range request.Wants {
		if request.Wants[i].Refusal != "" {
			return true
		}
	}
	return false
}

// enough reports whether the partitions hold the request's minimum, or one holds more than it may return, so that
// waiting would only slow a consumer that is behind.
func enough(s *state.State, request *Request) bool {
	missing := int64(min(request.MinBytes, request.MaxBytes, MaxResponseBytes))
	if request.MinBytes > 0 {
		missing = max(missing, 1)
	}
	for i := 0; i < len(request.Wants) && missing > 0; i++ {
		w := &request.Wants[i]
		limit := w.limit(request.ReadCommitted)
		if w.Offset >= limit {
			continue
		}
		var bytes int64
		for _, e := range s.Partition(w.Partition).ExtentsFrom(w.Offset) {
			if e.Base >= limit || bytes >= missing || bytes > int64(w.MaxBytes) {
				break
			}
			bytes += available(e, w.Offset)
		}
		if bytes > int64(w.MaxBytes) || w.Partition == state.OffsetsPartition {
			return true
		}
		missing -= max(1, bytes)
	}
	return missing <= 0
}

// read answers each want from the state as it is now.
func (r *Reader) read(ctx context.Context, request *Request) (release func()) {
	p := r.planFresh(ctx, request)
	var first turn
	if len(p.tasks) > 0 && len(p.tasks[0].extents) > 0 {
		p.tasks[0].turn = &first
		p.bytes = max(p.bytes, min(p.tasks[0].extents[0].Bytes, usualBatchBytes))
	}
	view := r.newView(request)
	if view != nil {
		p.bytes += view.bytes
	}
	memory := r.responses
	if p.bytes <= smallResponseBytes {
		memory = r.smallResponses
	}
	free, err := memory.Take(ctx, p.bytes)
	if err != nil {
		return func() {} // an empty answer is true, and the client asks again
	}
	r.carryOut(ctx, p, request.ReadCommitted)
	if view != nil {
		view.fill()
	}
	return func() {
		for _, t := range p.tasks {
			budget.Recycle(t.buffer)
			t.want.Records = nil
		}
		first.end()
		free()
	}
}

// planFresh plans, behind a barrier if that is needed to be sure of a refusal.
func (r *Reader) planFresh(ctx context.Context, request *Request) (p *plan) {
	r.Journal.View(func(s *state.State) {
		if !r.look(s, request) {
			p = r.newPlan(s, request)
		}
	})
	if p != nil {
		return p
	}
	err := r.Journal.Barrier(ctx)
	r.Journal.View(func(s *state.State) {
		r.look(s, request)
		for i := range request.Wants {
			if w := &request.Wants[i]; w.Refusal != "" && err != nil {
				w.Refusal, w.Err = "", fmt.Errorf("checking offset %d: %w", w.Offset, err)
			}
		}
		p = r.newPlan(s, request)
	})
	return p
}
