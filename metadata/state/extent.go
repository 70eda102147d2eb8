package state

// ExtentKind says where an extent's batches lie, and so how they are read.
type ExtentKind uint8

// The kinds of extent.
const (
	// InIntake, InSpool and InPack lie in one chunk of an object.
	InIntake = ExtentKind(Intake)
	InSpool  = ExtentKind(Spool)
	InPack   = ExtentKind(Pack)
	// InSegment is a whole sealed segment.
	InSegment = ExtentKind(Segment)
	// InIndex is the segments that an index page lists. Its Length and Bytes add up theirs.
	InIndex = ExtentKind(Index)
	// LoneMarker is the end of a transaction that no merge has written out yet. It lies in the state alone.
	LoneMarker ExtentKind = 16
	// Gap is offsets that no record has. It lies in the state alone until a merge writes it out as an empty batch.
	// Its MaxTimestamp is when it was made.
	Gap ExtentKind = 0
)

// Stored reports whether extents of this kind lie in an object.
func (k ExtentKind) Stored() bool { return k != LoneMarker && k != Gap }

// Sealed reports whether extents of this kind stand for whole segments. Those come first in a partition.
func (k ExtentKind) Sealed() bool { return k == InSegment || k == InIndex }

// Unmerged reports whether extents of this kind wait for their first merge.
func (k ExtentKind) Unmerged() bool { return ObjectKind(k).Fresh() || !k.Stored() }

// Extent is a range of one partition's offsets, and where their batches lie.
type Extent struct {
	Base, End int64
	// Object is zero for a marker or a gap.
	Object ObjectID
	// Position and Length are the stored bytes in the object.
	Position, Length int64
	// Skip is the number of the chunk's leading batches that are not part of the extent.
	Skip int32
	// Bytes is the size of the extent's batches as a consumer gets them.
	Bytes        int64
	MaxTimestamp int64
	// Marker is set for a marker, and never changes.
	Marker *Marker
}

// Kind is the one function that tells extents apart.
func (e Extent) Kind() ExtentKind {
	if e.Marker != nil {
		return LoneMarker
	}
	return ExtentKind(e.Object.Kind)
}

// Marker is the end of a transaction. Its time is its extent's MaxTimestamp.
type Marker struct {
	Producer Producer
	Commit   bool
}

// MarkerBytes is the size of a marker as a Kafka control batch.
const MarkerBytes = 78

func codeExtent(c *codec, e *Extent, previous Extent) {
	delta(c, &e.Base, previous.End)
	delta(c, &e.End, e.Base)
	delta(c, &e.MaxTimestamp, previous.MaxTimestamp)
	num(c, &e.Bytes)
	optional(c, &e.Marker, func(c *codec, m *Marker) {
		codeProducer(c, &m.Producer)
		flag(c, &m.Commit)
	})
	if e.Marker == nil {
		codeObjectID(c, &e.Object)
		num(c, &e.Position)
		num(c, &e.Length)
		num(c, &e.Skip)
	}
}
