package metadata

import "slices"

// maxTailBytes bounds the entries kept in memory for the backup. One that falls further behind
// copies a checkpoint instead.
const maxTailBytes = 16 << 20

// tail is the newest entries, as they were written.
type tail struct {
	entries [][]byte
	bytes   int
}

func (t *tail) add(entry []byte) {
	const overhead = 32 // of the slice that holds it
	t.entries = append(t.entries, entry)
	for t.bytes += len(entry) + overhead; t.bytes > maxTailBytes; t.entries = t.entries[1:] {
		t.bytes -= len(t.entries[0]) + overhead
		t.entries[0] = nil
	}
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
