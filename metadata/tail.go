package metadata

import "github.com/millrace/millrace/metadata/state"

// maxTailBytes bounds the entries kept in memory for the backup. One that falls further behind
// copies a checkpoint instead.
const maxTailBytes = 16 << 20

// tail is the newest entries.
type tail struct {
	state.Stretch
	// digests goes with Histories.
	digests []state.Digest
	bytes   int
}

func newTail(s *state.State) tail {
	return tail{Stretch: state.StretchAt(s), digests: []state.Digest{s.Digest}}
}

func (t *tail) add(entry []byte, appliedTo *state.State) {
	const overhead = 48 // of the slices that hold it
	t.Add(entry, appliedTo)
	t.digests = append(t.digests, appliedTo.Digest)
	for t.bytes += len(entry) + overhead; t.bytes > maxTailBytes; t.digests = t.digests[1:] {
		t.bytes -= len(t.Entries[0]) + overhead
		t.Entries[0] = nil
		t.Stretch, _ = t.From(t.After + 1)
	}
}

// digestAt reports false for a place that the tail does not reach.
func (t *tail) digestAt(place uint64) (state.Digest, bool) {
	if place < t.After || place > t.End() {
		return 0, false
	}
	return t.digests[place-t.After], true
}

// contradicts reports whether this agent is known to have had another digest at a place.
func (t *tail) contradicts(place uint64, digest state.Digest) bool {
	own, known := t.digestAt(place)
	return known && own != digest
}

// EntriesAfter returns the applied entries that follow a place. It reports false if they are no longer
// in memory; Checkpoint covers them.
func (j *Journal) EntriesAfter(place uint64) (state.Stretch, bool) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	stretch, ok := j.tail.From(place)
	return stretch.Clone(), ok
}
