package compaction

import (
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// The state machine and the object formats import nothing of each other's, so each has its own id.

func formatID(id state.ObjectID) segment.ID {
	return segment.ID{Kind: segment.Kind(id.Kind), Incarnation: id.Incarnation, Session: id.Session, Counter: id.Counter}
}

func stateID(id segment.ID) state.ObjectID {
	return state.ObjectID{Kind: state.ObjectKind(id.Kind), Incarnation: id.Incarnation, Session: id.Session, Counter: id.Counter}
}

func location(id state.ObjectID, home state.SegmentPath) segment.Location {
	return segment.Location{ID: formatID(id), Topic: home.Topic, TopicID: home.TopicID, Partition: home.Partition, Base: home.Base}
}

// PackName returns the name of an intake object or a pack.
func PackName(id state.ObjectID) string { return formatID(id).Name() }

// ObjectName returns the name of an object in the state; for a segment, that of its log file.
func ObjectName(id state.ObjectID, o *state.Object) string {
	if o.Path == nil {
		return PackName(id)
	}
	return location(id, *o.Path).Name(segment.LogFile)
}

// allNames returns the name of every file that an object may have.
func allNames(id state.ObjectID, o *state.Object) (names []string) {
	if o.Path == nil {
		return []string{ObjectName(id, o)}
	}
	for _, file := range segment.Files {
		names = append(names, location(id, *o.Path).Name(file))
	}
	return names
}
