package fetch

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// ErrGone means that the offset to read from, or its topic, has been deleted.
var ErrGone = errors.New("these records have just been deleted")

// Walked is how far Walk has come.
type Walked struct {
	// Next is the first offset that it has not passed.
	Next int64
	// Bytes is the size of the batches that it fetched.
	Bytes int
}

// Walk fetches about maxBytes of a partition once, and visits the records from one offset up to another, until visit returns false.
// It stops at an open transaction, and passes over markers. A record is valid only during its visit.
func (r *Reader) Walk(ctx context.Context, id state.PartitionID, from, to int64, maxBytes int, visit func(r record.Record, aborted bool) bool) (Walked, error) {
	request := &Request{Wants: []Want{{Partition: id, Offset: from, MaxBytes: maxBytes}}, MinBytes: 1, MaxBytes: maxBytes, ReadCommitted: true}
	defer r.Fetch(ctx, request)()
	if got := &request.Wants[0]; got.Refusal == "" && got.Err == nil && len(got.Records) == 0 && from < min(got.Stable, to) {
		return Walked{Next: from}, errors.New("the agent is too busy to read them now")
	}
	return request.Wants[0].Walk(to, visit)
}

// Walk is Reader.Walk for what a read_committed fetch has brought.
func (w *Want) Walk(to int64, visit func(r record.Record, aborted bool) bool) (Walked, error) {
	from, more := w.Offset, true
	walked := Walked{Next: from, Bytes: len(w.Records)}
	switch {
	case w.Refusal != "":
		return walked, ErrGone
	case w.Err != nil:
		return walked, w.Err
	}
	for batch, err := range record.Split(w.Records) {
		if err == nil && !batch.Control() {
			aborted := batch.Transactional() && slices.ContainsFunc(w.Aborted, func(a segment.AbortedTxn) bool {
				return a.ProducerID == batch.ProducerID() && a.First <= batch.EndOffset()-1 && batch.BaseOffset() <= a.Last
			})
			err = batch.Walk(func(r record.Record) bool {
				if r.Offset >= from && r.Offset < to {
					walked.Next, more = r.Offset+1, visit(r, aborted)
				}
				return more && r.Offset < to
			})
		}
		if err != nil || !more {
			return walked, err
		}
		if walked.Next = min(batch.EndOffset(), to); walked.Next == to {
			break
		}
	}
	return walked, nil
}
