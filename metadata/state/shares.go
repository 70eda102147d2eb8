package state

// A merge is planned from what each object holds, without a look at other partitions. All this is derived.

// LargeExtentBytes is the size from which joining an extent to others would gain little.
const LargeExtentBytes = 1 << 20

// Share is what an intake object or a spool holds, or what a pack holds of one slot's partitions.
type Share struct {
	Object *Object
	// Partitions names one for each extent, and for some that have left.
	Partitions []PartitionID
	// All counts its extents, and Small those of a pack that are under LargeExtentBytes.
	All, Small Load
}

// Load adds up extents and their stored bytes.
type Load struct {
	Extents int
	Bytes   int64
}

// Add adds another.
func (l *Load) Add(other Load) { l.Extents, l.Bytes = l.Extents+other.Extents, l.Bytes+other.Bytes }

type shareState struct {
	// Fresh holds the intake objects and spools that an extent lies in, and Packed the packs, for each slot.
	Fresh  map[ObjectID]*Share
	Packed [Slots]map[ObjectID]*Share
	// Marked counts the markers and gaps of the partitions that have any.
	Marked map[PartitionID]int

	unmergedExtents int
}

func newShareState() (s shareState) {
	s.Fresh, s.Marked = map[ObjectID]*Share{}, map[PartitionID]int{}
	for slot := range s.Packed {
		s.Packed[slot] = map[ObjectID]*Share{}
	}
	return s
}

// UnmergedExtents counts the markers, the gaps and the extents in intake objects, which merging has yet to fold.
func (s *State) UnmergedExtents() int { return s.unmergedExtents }

// countExtent counts an extent that joins a partition or, with -1, leaves it.
func (s *State) countExtent(p *Partition, e Extent, by int) {
	kind := e.Kind()
	if p.bytes += int64(by) * e.Bytes; !kind.Sealed() {
		p.unsealedBytes += int64(by) * e.Bytes
	} else {
		p.sealedChanged = s.Count
	}
	if kind.Unmerged() {
		s.unmergedExtents += by
	}
	if !kind.Stored() {
		if s.Marked[p.id] += by; s.Marked[p.id] == 0 {
			delete(s.Marked, p.id)
		}
		return
	}
	p.storedBytes += int64(by) * e.storedBytes()
	o, load := s.Objects[e.Object], Load{by, int64(by) * e.Length}
	o.Extents, o.LiveBytes = o.Extents+by, o.LiveBytes+load.Bytes
	if kind == InIndex {
		s.storedBytes, s.wrappedSegments = s.storedBytes+load.Bytes, s.wrappedSegments+int64(by)*o.Page.Segments
	}
	if kind.Sealed() {
		return
	}
	shares := s.Fresh
	if kind == InPack {
		shares = s.Packed[p.id.Slot()]
	}
	share := shares[e.Object]
	if share == nil {
		share = &Share{Object: o}
		shares[e.Object] = share
	}
	if share.All.Add(load); kind == InPack && e.Bytes < LargeExtentBytes {
		share.Small.Add(load)
	}
	if by > 0 {
		share.Partitions = append(share.Partitions, p.id)
	} else if share.All.Extents == 0 {
		delete(shares, e.Object)
	}
}
