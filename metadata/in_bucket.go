package metadata

import (
	"context"
	"strconv"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// Watermark is a place that only rises.
type Watermark struct {
	mu     sync.Mutex
	place  uint64
	raised announcer
}

// Place returns how far it has come, and a channel that is closed when it comes further.
func (w *Watermark) Place() (uint64, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.place, w.raised.next()
}

// Reached reports whether it has come to a place.
func (w *Watermark) Reached(place uint64) bool { return w.load() >= place }

func (w *Watermark) load() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.place
}

// Raise does nothing if it has come further.
func (w *Watermark) Raise(to uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if to > w.place {
		w.place = to
		w.raised.announce()
	}
}

// InBucket is a place up to which `millrace recover` would find every entry, in the backup or in intake
// objects. Whoever puts more there raises it. Agents tell each other in their entries.
func (j *Journal) InBucket() *Watermark { return &j.inBucket }

// BackedUp says that the backup holds the journal up to a place. From format 2 the other agents learn
// of it too, or their flushes would carry all that has happened since anyone's last.
func (j *Journal) BackedUp(ctx context.Context, place uint64) {
	if j.inBucket.Raise(place); j.Format() >= format.V2 && j.announced.Swap(place) != place {
		_, _ = j.etcd.do(ctx, requestTimeout, clientv3.OpPut(j.etcd.keys.backup(), strconv.FormatUint(place, 10))) // or the next tells them
	}
	j.ShowCommits(ctx, place) // those of an agent that died before it could
}

// ShowCommits lets consumers see the commits up to a place that InBucket has reached. Any entry does that, so
// it appends one that changes nothing else. If that fails, the next backup tries again.
func (j *Journal) ShowCommits(ctx context.Context, through uint64) {
	var hidden bool
	if j.View(func(s *state.State) { hidden = s.HidesThrough(through) }); hidden {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		j.AppendAll(ctx, &state.EndSessions{})
	}
}

func parsePlace(value []byte) uint64 {
	place, _ := strconv.ParseUint(string(value), 10, 64) // zero claims nothing
	return place
}

// Provenance returns that of an intake object which is about to be written, or nil before format 2.
func (j *Journal) Provenance(ctx context.Context, id state.ObjectID) (p *state.Provenance) {
	var flushes []state.RestingFlush
	j.View(func(s *state.State) { p, flushes = s.Provenance(id, j.tail.Stretch, j.inBucket.load()) })
	if len(flushes) > 0 {
		luggage, _ := j.Luggage(ctx, flushes) // or else it carries less
		p.Load(flushes, luggage)
	}
	return p
}
