package inspect

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// outcomes works out which transactions in a damaged segment were aborted. Its own index says so. Without
// that, its markers and its neighbours do, and a transaction whose marker may be lost as well is doubtful.
type outcomes struct {
	aborted []segment.AbortedTxn
	// indexed is set if aborted is the segment's own index, and endKnown if it has all that end after the segment.
	indexed, endKnown bool
	// open holds the batches of each producer's current transaction.
	open     map[int64][]span
	doubtful []span
}

func newOutcomes(ctx context.Context, src segment.Source, s *state.State, r extent.Ref) (*outcomes, error) {
	p := s.Partition(r.Log.ID)
	o := &outcomes{open: map[int64][]span{}, endKnown: true}
	// consult adds what a segment's index says of r, and reports whether it could be read.
	consult := func(e state.Extent) (bool, error) {
		sealed, err := segment.OpenLog(ctx, src, r.Log.Ref(s, e).Name())
		var aborted []segment.AbortedTxn
		if err == nil {
			aborted, err = sealed.AbortedTxns(ctx, r.Base, r.End)
		}
		if isLoss(err) {
			return false, nil
		}
		o.aborted = append(o.aborted, aborted...)
		return true, err
	}
	var err error
	if o.indexed, err = consult(r.Extent); o.indexed {
		return o, err
	}
	o.aborted = extent.AbortedIn(p, r.Base, r.End)
	at := len(p.Extents) - len(p.ExtentsFrom(r.Base))
	for i, read := at-1, false; i >= 0 && !read; i-- {
		if read, err = consult(p.Extents[i]); err != nil {
			return nil, err
		}
	}
	if at+1 < len(p.Extents) && p.Extents[at+1].Kind() == state.InSegment {
		o.endKnown, err = consult(p.Extents[at+1])
	}
	return o, err
}

// known reports whether a producer's transaction at an offset is listed as aborted.
func (o *outcomes) known(producerID, offset int64) bool {
	return slices.ContainsFunc(o.aborted, func(a segment.AbortedTxn) bool {
		return a.ProducerID == producerID && a.First <= offset && offset <= a.Last
	})
}

// see must be shown the segment's batches in order.
func (o *outcomes) see(b record.Batch) error {
	id := b.ProducerID()
	switch {
	case o.indexed:
	case b.Count() == 0: // an earlier repair's stand-in, in which a commit marker may have lain
		o.interrupt()
	case b.Control():
		commit, err := b.Commits()
		if batches := o.open[id]; err == nil && !commit && len(batches) > 0 && !o.known(id, b.BaseOffset()) {
			o.aborted = append(o.aborted, segment.AbortedTxn{ProducerID: id, First: batches[0].base, Last: b.BaseOffset()})
		}
		delete(o.open, id)
		return err
	case b.Transactional():
		o.open[id] = append(o.open[id], span{b.BaseOffset(), b.EndOffset()})
	}
	return nil
}

// interrupt is for offsets that are lost, among which any open transaction may have ended.
func (o *outcomes) interrupt() {
	for id, batches := range o.open {
		if !o.known(id, batches[0].base) {
			o.doubtful = append(o.doubtful, batches...)
		}
	}
	clear(o.open)
}

// finish returns the segment's transaction index, and the batches that must go since they may have been aborted.
func (o *outcomes) finish() (aborted []segment.AbortedTxn, doubtful []span) {
	if !o.endKnown {
		o.interrupt()
	}
	return extent.Distinct(o.aborted), o.doubtful
}
