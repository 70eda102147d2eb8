package state

// Bytes is the size of the batches from the log start on, as a consumer gets them.
func (p *Partition) Bytes() int64 { return p.bytes - p.TrimmedBytes() }

// TrimmedBytes is the size of the extents that lie wholly below the log start.
func (p *Partition) TrimmedBytes() (bytes int64) {
	for i := 0; i < len(p.Extents) && p.Extents[i].End <= p.Start; i++ {
		bytes += p.Extents[i].Bytes
	}
	return bytes
}

// StoredBytes is what both take in the bucket.
func (p *Partition) StoredBytes() int64 { return p.storedBytes }

// UnsealedBytes is the part of both that lies in no segment.
func (p *Partition) UnsealedBytes() int64 { return p.unsealedBytes }

// Bytes adds up its partitions', and calls pause after each.
func (t *Topic) Bytes(pause func()) int64 { return t.sum(pause, (*Partition).Bytes) }

// StoredBytes is like Bytes.
func (t *Topic) StoredBytes(pause func()) int64 { return t.sum(pause, (*Partition).StoredBytes) }

func (t *Topic) sum(pause func(), of func(*Partition) int64) (sum int64) {
	for _, p := range t.Partitions {
		sum += of(p)
		pause()
	}
	return sum
}

// storedBytes counts a chunk that may be shared with other partitions only up to the extent's own size.
func (e Extent) storedBytes() int64 {
	if e.Object.Kind.Fresh() {
		return min(e.Length, e.Bytes)
	}
	return e.Length
}

// HasGaps reports whether some of the offsets from the log start on may hold no record.
func (p *Partition) HasGaps() bool { return p.Start < max(p.gapsBelow, p.Clean.Offset) }
