package fetch

import (
	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// maxPlannedExtents bounds the work of one fetch, and the time for which planning holds the state.
	maxPlannedExtents = 20_000
	// maxPlannedPages bounds the GETs that one fetch waits for. Behind thousands of small objects in a
	// slow bucket, it would otherwise time out with nothing, and so would every retry.
	maxPlannedPages = 4 * maxConcurrentGets
	// One fetch reads at most this many quick flushes and bytes from etcd.
	maxPlannedFlushes, maxPlannedLuggage = 1024, 2 << 20
	// maxExtentsAhead bounds how far one partition is read ahead.
	maxExtentsAhead = 8
)

// task is one partition's part of a fetch.
type task struct {
	want *Want
	log  *extent.Log
	// limit is the first offset that the consumer may not see, and planned the first that extents leave out.
	limit, planned int64
	// extents are to be read, and ahead are those after them.
	extents, ahead []extent.Ref
	aborted        []segment.AbortedTxn
	// allowance is how many bytes it may return.
	allowance int64
	// turn is set for the first task, which returns a batch even if that is over its allowance.
	turn *turn
	// buffer is what its records were copied to.
	buffer []byte

	// While planning: the state's own extents that are not yet taken, and about what the taken will give.
	rest     []state.Extent
	expected int64
}

// plan decides what a fetch reads. It takes one extent from each partition in turn, so that all
// advance through the same objects, and stops before it would push its own data out of the cache.
type plan struct {
	reader *Reader
	state  *state.State
	tasks  []*task
	// bytes adds up the allowances.
	bytes, maxBytes int64
	// pages are those that must be fetched, each with the first topic that needs it, and pageBytes their size.
	pages     map[key]uint32
	pageBytes int64
	// resting are the quick flushes that it needs, and luggageBytes their size.
	resting      map[state.RestingFlush]struct{}
	luggageBytes int64
	// inflatedBytes is what the extents take in the inflated cache.
	inflatedBytes int64
	extents       int
}

// available is about how many bytes of an extent lie at or after an offset.
func available(e state.Extent, offset int64) int64 {
	if offset <= e.Base {
		return e.Bytes
	}
	return max(1, int64(float64(e.Bytes)*float64(e.End-offset)/float64(e.End-e.Base)))
}

// newPlan plans for the wants that have data, beginning with the one at index first.
func (r *Reader) newPlan(s *state.State, request *Request) *plan {
	p := &plan{reader: r, state: s, maxBytes: int64(request.MaxBytes), pages: map[key]uint32{}, resting: map[state.RestingFlush]struct{}{}}
	var cold []*task
	for i := range request.Wants {
		w := &request.Wants[(request.First+i)%len(request.Wants)]
		if w.Refusal != "" || w.Err != nil || w.Offset >= w.limit(request.ReadCommitted) || w.Partition == state.OffsetsPartition {
			continue
		}
		t := &task{want: w, log: extent.LogOf(s, w.Partition), limit: w.limit(request.ReadCommitted), rest: s.Partition(w.Partition).ExtentsFrom(w.Offset)}
		// The first goes first so that none starves. Then come those in the middle of something
		// inflated, which would be wasted if it were pushed out before they had finished it.
		if len(p.tasks) == 0 || len(t.rest) > 0 && r.isInflated(t.rest[0], w.Offset) {
			p.tasks = append(p.tasks, t)
		} else {
			cold = append(cold, t)
		}
	}
	p.tasks = append(p.tasks, cold...)
	for active := append([]*task(nil), p.tasks...); len(active) > 0; {
		going := active[:0]
		for _, t := range active {
			if p.extend(t) {
				going = append(going, t)
			}
		}
		active = going
	}
	for _, t := range p.tasks {
		if t.planned = t.limit; len(t.rest) > 0 {
			t.planned = min(t.limit, t.rest[0].Base)
		}
		if len(t.extents) > 0 {
			t.ahead = t.log.Refs(s, t.rest[:min(len(t.rest), max(1, maxExtentsAhead/len(p.tasks)))])
			if request.ReadCommitted {
				t.aborted = extent.AbortedIn(s.Partition(t.want.Partition), t.want.Offset, t.extents[len(t.extents)-1].End)
			}
		}
		t.rest = nil
	}
	p.state = nil
	return p
}

func (r *Reader) isInflated(e state.Extent, offset int64) bool {
	if e.Kind() == state.InSegment {
		return r.hasBlock(e, offset)
	}
	if e.Bytes < minInflatedBytes {
		return false
	}
	_, known := r.inflated.peek(key{e.Object, e.Position})
	return known
}

// extend gives a task its next extent, if all bounds allow. The very first is always allowed.
func (p *plan) extend(t *task) bool {
	if len(t.rest) == 0 || t.rest[0].Base >= t.limit || len(t.extents) > 0 && isPage(t.extents[len(t.extents)-1]) {
		return false
	}
	e, wanted := t.rest[0], int64(t.want.MaxBytes)
	inflated := e.Bytes
	if e.Kind().Sealed() {
		inflated = min(e.Bytes, max(blockBytes, min(wanted, p.maxBytes)))
	}
	missing, missingBytes := p.missingPages(e)
	if p.extents > 0 && (t.expected >= wanted || p.bytes >= p.maxBytes || p.extents >= maxPlannedExtents ||
		p.inflatedBytes+inflated > p.reader.inflated.limit/2 ||
		len(missing) > 0 && (len(p.pages) >= maxPlannedPages || p.pageBytes+missingBytes > p.reader.stored.limit/4)) {
		return false
	}
	if !p.addResting(e) {
		return false
	}
	for _, k := range missing {
		p.pages[k] = t.want.Partition.Topic
	}
	more := max(0, min(e.Bytes, wanted-t.allowance, p.maxBytes-p.bytes))
	t.extents, t.rest = append(t.extents, t.log.Ref(p.state, e)), t.rest[1:]
	t.allowance, t.expected = t.allowance+more, t.expected+available(e, t.want.Offset)
	p.bytes, p.extents = p.bytes+more, p.extents+1
	p.inflatedBytes, p.pageBytes = p.inflatedBytes+inflated, p.pageBytes+missingBytes
	return true
}

// addResting reports false if an extent lies in one quick flush too many.
func (p *plan) addResting(e state.Extent) bool {
	f := p.state.RestingFlushOf(e)
	if _, planned := p.resting[f]; planned || f.Length == 0 {
		return true
	}
	if len(p.resting) >= maxPlannedFlushes || p.luggageBytes >= maxPlannedLuggage {
		return false
	}
	p.resting[f], p.luggageBytes = struct{}{}, p.luggageBytes+f.Size
	return true
}

// missingPages returns the pages of an extent that are neither cached nor planned.
func (p *plan) missingPages(e state.Extent) (missing []key, bytes int64) {
	if isOutsize(e.Bytes) {
		return nil, 0 // not before its turn
	}
	if !extent.InChunk(e) || p.state.RestingSpool(e.Object) != nil {
		return nil, 0
	}
	for k := range pagesOf(e) {
		if _, planned := p.pages[k]; planned {
			continue
		}
		if _, known := p.reader.stored.peek(k); !known {
			missing, bytes = append(missing, k), bytes+min(pageBytes(e.Object), p.state.Objects[e.Object].Size)
		}
	}
	if len(missing) > 0 && p.reader.isInflated(e, e.Base) {
		return nil, 0
	}
	return missing, bytes
}
