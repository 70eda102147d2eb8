package metadata

// entryOverheadBytes is about what etcd keeps for an append besides the entry: three keys' revisions.
const entryOverheadBytes = 350

// journalSize estimates what etcd holds. Journal.mu guards it.
type journalSize struct {
	written, sinceCheckpoint int64
	checkpointCount          uint64
	checkpointBytes          int64
}

func (s *journalSize) add(entryBytes int) {
	s.written += int64(entryBytes + entryOverheadBytes)
	s.sinceCheckpoint += int64(entryBytes + entryOverheadBytes)
}

func (s *journalSize) noteCheckpoint(m manifest, applied uint64) {
	if m.Count <= s.checkpointCount || m.Count > applied {
		return
	}
	left := float64(applied-m.Count) / float64(applied-s.checkpointCount)
	s.sinceCheckpoint, s.checkpointCount, s.checkpointBytes = int64(float64(s.sinceCheckpoint)*left), m.Count, m.Bytes
}
