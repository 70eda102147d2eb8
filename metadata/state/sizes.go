package state

// Bytes is the size of the partition's batches as a consumer gets them.
func (p *Partition) Bytes() int64 { return p.bytes }

// UnsealedBytes is the part of that which lies in no segment.
func (p *Partition) UnsealedBytes() int64 { return p.unsealedBytes }

// Bytes adds up its partitions', and calls pause after each.
func (t *Topic) Bytes(pause func()) int64 { return t.sum(pause, (*Partition).Bytes) }

// StoredBytes is what those take in the bucket.
func (t *Topic) StoredBytes(pause func()) int64 {
	return t.sum(pause, func(p *Partition) int64 { return p.storedBytes })
}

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
