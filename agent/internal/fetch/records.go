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
	got, more := &request.Wants[0], true
	w := Walked{Next: from, Bytes: len(got.Records)}
	switch {
	case got.Refusal != "":
		return w, ErrGone
	case got.Err != nil:
		return w, got.Err
	case len(got.Records) == 0 && from < min(got.Stable, to):
		return w, errors.New("the agent is too busy to read them now")
	}
	for batch, err := range record.Split(got.Records) {
		if err == nil && !batch.Control() {
			aborted := batch.Transactional() && slices.ContainsFunc(got.Aborted, func(a segment.AbortedTxn) bool {
				return a.ProducerID == batch.ProducerID() && a.First <= batch.EndOffset()-1 && batch.BaseOffset() <= a.Last
			})
			err = batch.Walk(func(r record.Record) bool {
				if r.Offset >= from && r.Offset < to {
					w.Next, more = r.Offset+1, visit(r, aborted)
				}
				return more && r.Offset < to
			})
		}
		if err != nil || !more {
			return w, err
		}
		if w.Next = min(batch.EndOffset(), to); w.Next == to {
			break
		}
	}
	return w, nil
}
