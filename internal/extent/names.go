package extent

import (
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// The state machine and the object formats import nothing of each other's, so each has its own id.

func formatID(id state.ObjectID) segment.ID {
	return segment.ID{Kind: segment.Kind(id.Kind), Incarnation: id.Incarnation, Session: id.Session, Counter: id.Counter}
}

// ObjectID returns the state's id for an object whose name was parsed.
func ObjectID(id segment.ID) state.ObjectID {
	return state.ObjectID{Kind: state.ObjectKind(id.Kind), Incarnation: id.Incarnation, Session: id.Session, Counter: id.Counter}
}

// Location returns what a segment's files are named by.
func Location(id state.ObjectID, path state.SegmentPath) segment.Location {
	return segment.Location{ID: formatID(id), Topic: path.Topic, TopicID: path.TopicID, Partition: path.Partition, Base: path.Base}
}

// PathOf is the inverse of Location, and nil for an object that its id names.
func PathOf(l segment.Location) *state.SegmentPath {
	if !state.ExtentKind(l.ID.Kind).Sealed() {
		return nil
	}
	return &state.SegmentPath{Topic: l.Topic, TopicID: l.TopicID, Partition: l.Partition, Base: l.Base}
}

// PackName returns the name of an intake object or a pack.
func PackName(id state.ObjectID) string { return formatID(id).Name() }

// FileNames returns the name of every file that an object may have. The first is the one with its records.
func FileNames(id state.ObjectID, path *state.SegmentPath) (names []string) {
	if path == nil {
		return []string{PackName(id)}
	}
	if id.Kind == state.Index {
		return []string{Location(id, *path).PageName()}
	}
	for _, file := range segment.Files {
		names = append(names, Location(id, *path).Name(file))
	}
	return names
}
