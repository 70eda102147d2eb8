package state

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/format"
)

const (
	kindRegisterSchema commandKind = 180 + iota
	kindDeleteSchemas
	kindAlterSubject
)

func schemaCommands() commandTable {
	return commandTable{
		kindRegisterSchema: since[RegisterSchema](format.V2),
		kindDeleteSchemas:  since[DeleteSchemas](format.V2),
		kindAlterSubject:   since[AlterSubject](format.V2),
	}
}

// The refusals of the schema registry.
const (
	SchemaIDTaken    Refusal = "the id has been given to another schema"
	SchemaReferredTo Refusal = "another schema builds on the version"
)

// RegisterSchema adds a version to a subject, and answers with its id. The schema's object must be in the bucket.
type RegisterSchema struct {
	answers[int64]
	SubjectVersion
	// Basis is the SubjectBasis that it was judged by.
	Basis      uint64
	Sum        SchemaSum
	Type       uint8
	References []SchemaReference
	// ID is zero, unless the schema is imported. It then gets the id that it has had before, or else the next.
	ID int32
}

func (*RegisterSchema) kind() commandKind { return kindRegisterSchema }

func (r *RegisterSchema) code(c *codec) {
	text(c, &r.Subject)
	num(c, &r.Version)
	fixed64(c, &r.Basis)
	fixed(c, r.Sum[:])
	num(c, &r.Type)
	codeSchemaReferences(c, &r.References)
	num(c, &r.ID)
}

// Check returns the id that the schema would get, or why it would be refused.
func (r *RegisterSchema) Check(s *State) (int32, Refusal) {
	versions := s.Subjects[r.Subject]
	moved := slices.ContainsFunc(r.References, func(reference SchemaReference) bool {
		at, found := s.Subjects[reference.Subject].Find(reference.Version)
		return !found || s.Subjects[reference.Subject][at].ID != reference.ID
	})
	id := cmp.Or(r.ID, s.lowestWithSum[r.Sum])
	row, known := s.Schemas[id]
	more := weighVersions(r.Subject, len(versions)+1) - weighVersions(r.Subject, len(versions)) + weighReferences(r.References)
	switch _, taken := versions.Find(r.Version); {
	case moved || r.Basis != s.SubjectBasis(r.Subject):
		return 0, Outdated
	case taken || r.Subject == "" || r.Version < 1 || r.ID < 0:
		return 0, InvalidRequest
	case known && row.Sum != r.Sum:
		return 0, SchemaIDTaken
	case len(versions) >= MaxSubjectVersions, s.subjectBytes+more > MaxSubjectBytes,
		!known && len(s.Schemas) >= MaxSchemaIDs, id == 0 && s.highestSchema == math.MaxInt32:
		return 0, OverCap
	}
	return cmp.Or(id, s.highestSchema+1), ""
}

func (r *RegisterSchema) apply(s *State) Result {
	id, refusal := r.Check(s)
	if refusal != "" {
		return refuse(refusal)
	}
	if s.Schemas[id].Uses == 0 {
		s.keptSchemas.willChange(id)
		s.Schemas[id] = Schema{Sum: r.Sum, Type: r.Type}
		s.indexSchema(id, r.Sum)
		if len(r.References) > 0 {
			s.keptReferences.willChange(id)
			s.SchemaReferences[id], s.subjectBytes = r.References, s.subjectBytes+weighReferences(r.References)
			s.indexReferences(id)
		}
	}
	s.countUses(id, 1, 1)
	versions := s.Subjects[r.Subject]
	at, _ := versions.Find(r.Version)
	s.setVersions(r.Subject, slices.Concat(versions[:at], SchemaVersions{{Number: r.Version, ID: id}}, versions[at:]))
	return r.answer(int64(id))
}

// DeleteSchemas marks a version as deleted, or with Version zero all of a subject's. If Permanent, it removes
// those that are so marked, and with the last of them the subject's settings. Their ids stay taken.
type DeleteSchemas struct {
	SubjectVersion
	Basis     uint64
	Permanent bool
}

func (*DeleteSchemas) kind() commandKind { return kindDeleteSchemas }

func (d *DeleteSchemas) code(c *codec) {
	text(c, &d.Subject)
	num(c, &d.Version)
	fixed64(c, &d.Basis)
	flag(c, &d.Permanent)
}

// Takes reports whether the command is about one of its subject's versions.
func (d *DeleteSchemas) Takes(v SchemaVersion) bool {
	return v.Deleted == d.Permanent && (d.Version == 0 || d.Version == v.Number)
}

// strands reports whether a version that stays builds on one that goes. One that is only marked as deleted
// is still read by its id, so it holds off a removal.
func (d *DeleteSchemas) strands(s *State) bool {
	going, referrers := map[int32]int32{}, []int32(nil)
	for _, v := range s.Subjects[d.Subject] {
		if d.Takes(v) {
			going[v.ID]++
			referrers = append(referrers, s.referrers[SubjectVersion{d.Subject, v.Number}]...)
		}
	}
	return slices.ContainsFunc(referrers, func(id int32) bool {
		return d.Permanent && s.Schemas[id].Uses > going[id] || !d.Permanent && s.Schemas[id].Live > going[id]
	})
}

func (d *DeleteSchemas) apply(s *State) Result {
	switch {
	case d.Basis != s.SubjectBasis(d.Subject):
		return refuse(Outdated)
	case !slices.ContainsFunc(s.Subjects[d.Subject], d.Takes):
		return refuse(InvalidRequest)
	case d.strands(s):
		return refuse(SchemaReferredTo)
	}
	var left SchemaVersions
	for _, v := range s.Subjects[d.Subject] {
		if d.Takes(v) && d.Permanent {
			s.countUses(v.ID, -1, 0)
			continue
		}
		if d.Takes(v) {
			s.countUses(v.ID, 0, -1)
			v.Deleted = true
		}
		left = append(left, v)
	}
	if s.setVersions(d.Subject, left); len(left) == 0 {
		s.setSubjectSettings(d.Subject, nil)
	}
	return Result{}
}

// AlterSubject changes a subject's settings, or with no Subject the registry's. An empty value unsets one.
type AlterSubject struct {
	Subject string
	Set     map[string]string
}

func (*AlterSubject) kind() commandKind { return kindAlterSubject }

func (a *AlterSubject) code(c *codec) {
	text(c, &a.Subject)
	codeSubjectSettings(c, &a.Set)
}

func (a *AlterSubject) apply(s *State) Result {
	next := map[string]string{}
	maps.Copy(next, s.SubjectSettings[a.Subject])
	maps.Copy(next, a.Set)
	maps.DeleteFunc(next, func(_, value string) bool { return value == "" })
	if more := weighConfigs(a.Subject, next) - weighConfigs(a.Subject, s.SubjectSettings[a.Subject]); more > 0 && s.subjectBytes+more > MaxSubjectBytes {
		return refuse(OverCap)
	}
	s.setSubjectSettings(a.Subject, next)
	return Result{}
}
