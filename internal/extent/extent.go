// Package extent turns an extent of any kind into batches. Its callers choose how bytes are fetched and
// cached: consumers read through a Source with a cache, and work that passes over data once uses Scan,
// which has none and so evicts nothing.
package extent

import (
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// Log is what a reader keeps of a partition once it has let go of the state.
type Log struct {
	ID      state.PartitionID
	Topic   string
	TopicID state.TopicID
	// Floor is the first offset that is stored, and Start the first that consumers get.
	Floor, Start int64
	Epochs       []state.EpochStart
	// Seen is the place at which all this held.
	Seen uint64
}

// LogOf copies a partition that is held out of the state.
func LogOf(s *state.State, id state.PartitionID) *Log {
	t, p := s.Held(id.Topic), s.HeldPartition(id)
	return &Log{id, t.Name, t.ID, p.Floor(), p.Start, slices.Clone(p.Epochs), s.Count}
}

// Ref is an extent with all that it takes to read it.
type Ref struct {
	state.Extent
	Log *Log
	// Resting is zero unless its bytes were in etcd.
	Resting state.RestingFlush
	// path comes from the state, since recovery may have renamed the topic after a segment was written.
	path *state.SegmentPath
}

// Ref copies one of the log's extents out of the state.
func (l *Log) Ref(s *state.State, e state.Extent) Ref {
	r := Ref{Extent: e, Log: l, Resting: s.RestingFlushOf(e)}
	if e.Kind().Sealed() {
		r.path = s.Objects[e.Object].Path
	}
	return r
}

// Refs is Ref for several extents.
func (l *Log) Refs(s *state.State, extents []state.Extent) []Ref {
	refs := make([]Ref, len(extents))
	for i, e := range extents {
		refs[i] = l.Ref(s, e)
	}
	return refs
}

// Name returns the name of the file that holds the extent's records.
func (r Ref) Name() string { return FileNames(r.Object, r.path)[0] }

// InChunk reports whether an extent lies in a chunk, of an intake object, a spool or a pack.
func InChunk(e state.Extent) bool { return e.Kind().Stored() && !e.Kind().Sealed() }

// ObjectError is a fault in reading one object.
type ObjectError struct {
	Object state.ObjectID
	Err    error
}

func (e ObjectError) Error() string { return e.Err.Error() }
func (e ObjectError) Unwrap() error { return e.Err }

// Fault names the extent's object in an error about its bytes.
func (r Ref) Fault(err error) error {
	return ObjectError{r.Object, fmt.Errorf("%s at byte %d: %w", r.Name(), r.Position, err)}
}

// Unreadable reports whether an error is the object's fault, and not the store's.
func Unreadable(err error) bool {
	return errors.Is(err, objectstore.ErrNotFound) || errors.Is(err, segment.ErrDamaged) || errors.Is(err, format.ErrNewer)
}
