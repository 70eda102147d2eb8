package state

// IsOrphan reports whether an object is not in the state and can never enter it. Once true, it stays
// true, so a stale state cannot call a live object an orphan.
func (s *State) IsOrphan(id ObjectID) bool {
	switch {
	case s.Objects[id] != nil || s.Garbage[id] != nil || id.Incarnation > s.Incarnation:
		return false
	case id.Incarnation < s.Incarnation:
		return id.Kind != Intake // one that recovery did not replay may hold the only copy of its records
	}
	for _, session := range s.Sessions {
		if session.Number == id.Session {
			return id.Counter < session.Floor
		}
	}
	return id.Session <= s.Count // its session has ended
}

// CondemnOrphans turns objects that were found in the bucket into garbage, if they are orphans.
// So they too are deleted only once the backup knows, and a recovery can never replay one that is about to go.
type CondemnOrphans struct {
	Orphans []Orphan
}

// Orphan is an object as a listing shows it. Path is set for a segment.
type Orphan struct {
	ID   ObjectID
	Path *SegmentPath
}

func (*CondemnOrphans) kind() commandKind { return kindCondemnOrphans }

func (o *CondemnOrphans) code(c *codec) {
	list(c, &o.Orphans, func(c *codec, orphan *Orphan) {
		codeObjectID(c, &orphan.ID)
		optional(c, &orphan.Path, codeSegmentPath)
	})
}

func (o *CondemnOrphans) apply(s *State) Result {
	for _, orphan := range o.Orphans {
		if s.IsOrphan(orphan.ID) && (orphan.Path != nil) == (orphan.ID.Kind == Segment) {
			s.Garbage[orphan.ID] = &Object{Place: s.Count, Path: orphan.Path}
		}
	}
	return Result{}
}

// ForgetGarbage drops garbage that has been deleted from the bucket.
type ForgetGarbage struct {
	Objects []ObjectID
}

func (*ForgetGarbage) kind() commandKind { return kindForgetGarbage }

func (f *ForgetGarbage) code(c *codec) { list(c, &f.Objects, codeObjectID) }

func (f *ForgetGarbage) apply(s *State) Result {
	for _, id := range f.Objects {
		delete(s.Garbage, id)
	}
	return Result{}
}
