package state

import "github.com/millrace/millrace/internal/format"

// IsOrphan reports whether an object is not in the state and can never enter it, unless an index page
// lists it. Page says which may.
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

// Orphan is an object as a listing shows it. Path is set for a segment or an index page.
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
		if _, _, mayBeListed := s.Page(orphan.Path); !mayBeListed {
			s.condemn(orphan)
		}
	}
	return Result{}
}

func (s *State) condemn(orphan Orphan) {
	kind := orphan.ID.Kind
	if s.IsOrphan(orphan.ID) && (orphan.Path != nil) == (kind == Segment || kind == Index && s.Format >= format.V2) {
		s.addGarbage(orphan.ID, &Object{Path: orphan.Path})
	}
}

// CondemnUnlisted is CondemnOrphans for objects that the sender did not find below an index page.
// It passes over those for which that is no longer the page to ask.
type CondemnUnlisted struct {
	Page ObjectID
	CondemnOrphans
}

func (*CondemnUnlisted) kind() commandKind { return kindCondemnUnlisted }

func (u *CondemnUnlisted) code(c *codec) {
	codeObjectID(c, &u.Page)
	u.CondemnOrphans.code(c)
}

func (u *CondemnUnlisted) apply(s *State) Result {
	for _, orphan := range u.Orphans {
		if _, page, found := s.Page(orphan.Path); found && page.Object == u.Page {
			s.condemn(orphan)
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
		if o := s.Garbage[id]; o != nil {
			s.keptGarbage.willChange(id)
			s.storedBytes -= o.Size
			delete(s.Garbage, id)
		}
	}
	return Result{}
}
