package metadata

import (
	"slices"

	"github.com/millrace/millrace/metadata/state"
)

// maxTailBytes bounds the entries kept in memory for the backup. One that falls further behind
// copies a checkpoint instead.
const maxTailBytes = 16 << 20

// tail is the newest entries, as they were written.
type tail struct {
	entries [][]byte
	// digests holds the state's before the first entry, and after each.
	digests []state.Digest
	// end is the place of the last.
	end   uint64
	bytes int
}

func newTail(s *state.State) tail { return tail{digests: []state.Digest{s.Digest}, end: s.Count} }

func (t *tail) add(entry []byte, after state.Digest) {
	const overhead = 40 // of the slices that hold it
	t.entries, t.digests, t.end = append(t.entries, entry), append(t.digests, after), t.end+1
	for t.bytes += len(entry) + overhead; t.bytes > maxTailBytes; t.entries, t.digests = t.entries[1:], t.digests[1:] {
		t.bytes -= len(t.entries[0]) + overhead
		t.entries[0] = nil
	}
}

// digestAt reports false for a place that the tail does not reach.
func (t *tail) digestAt(place uint64) (state.Digest, bool) {
	if place > t.end || t.end-place >= uint64(len(t.digests)) {
		return 0, false
	}
	return t.digests[uint64(len(t.entries))-(t.end-place)], true
}

// contradicts reports whether this agent is known to have had another digest at a place.
func (t *tail) contradicts(place uint64, digest state.Digest) bool {
	own, known := t.digestAt(place)
	return known && own != digest
}

// EntriesAfter returns the applied entries that follow a place, oldest first. It reports false if
// they are no longer in memory; Etcd.Snapshot covers them.
func (j *Journal) EntriesAfter(place uint64) ([][]byte, bool) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	wanted := j.state.Count - min(place, j.state.Count)
	if wanted > uint64(len(j.tail.entries)) {
		return nil, false
	}
	return slices.Clone(j.tail.entries[len(j.tail.entries)-int(wanted):]), true
}
