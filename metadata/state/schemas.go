package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

const (
	// MaxSchemaIDs caps the ids ever given out. Each is remembered for good, so that it can never mean another schema.
	MaxSchemaIDs = 1_000_000
	// MaxSubjectVersions caps one subject's versions, which a change to it copies.
	MaxSubjectVersions = 10_000
	// MaxSubjectBytes caps the weight of all subjects, with their versions, references and settings.
	MaxSubjectBytes = 64 << 20

	subjectWeight, versionWeight, referenceWeight = 64, 16, 64
)

// SchemaSum is the hash of a schema's object in the bucket, and names it.
type SchemaSum [20]byte

// Schema is what the state knows of an id. The text is in the bucket.
type Schema struct {
	Sum  SchemaSum
	Type uint8
	// Uses counts the versions that have the id, and Live those of them that are not deleted.
	Uses, Live int32
}

// SchemaVersion is one version of a subject.
type SchemaVersion struct {
	Number, ID int32
	// Deleted is set by a soft delete.
	Deleted bool
}

// SchemaVersions is a subject's, by rising number. It is replaced, never changed.
type SchemaVersions []SchemaVersion

// Find returns where the version with a number is, or would be.
func (vs SchemaVersions) Find(number int32) (at int, found bool) {
	return slices.BinarySearchFunc(vs, number, func(v SchemaVersion, n int32) int { return cmp.Compare(v.Number, n) })
}

// SubjectVersion names a version.
type SubjectVersion struct {
	Subject string
	Version int32
}

// SchemaReference is a version that a schema builds on, with the id that it has.
type SchemaReference struct {
	SubjectVersion
	ID int32
}

type schemaState struct {
	// Schemas holds every id that was ever given out.
	Schemas  map[int32]Schema
	Subjects map[string]SchemaVersions
	// SchemaReferences holds those of the ids that are in use.
	SchemaReferences map[int32][]SchemaReference
	// SubjectSettings holds what was set for each subject, which need not exist, and under "" for all. They are replaced, never changed.
	SubjectSettings map[string]map[string]string
	// SchemasChanged is the place of the last change to any of these.
	SchemasChanged uint64
	subjectBytes   int

	keptSchemas, keptReferences       keeper[int32]
	keptSubjects, keptSubjectSettings keeper[string]

	// Derived from the above, and rebuilt by Restore.
	highestSchema int32
	lowestWithSum map[SchemaSum]int32
	referrers     map[SubjectVersion][]int32
}

func newSchemaState() schemaState {
	return schemaState{
		Schemas: map[int32]Schema{}, Subjects: map[string]SchemaVersions{}, SchemaReferences: map[int32][]SchemaReference{},
		SubjectSettings: map[string]map[string]string{}, lowestWithSum: map[SchemaSum]int32{}, referrers: map[SubjectVersion][]int32{},
	}
}

func (s *State) codeSchemas(c *codec) {
	num(c, &s.SchemasChanged)
	num(c, &s.subjectBytes)
	largeTable(c, &s.Schemas, &s.keptSchemas, cmp.Compare, num, func(c *codec, row *Schema) {
		fixed(c, row.Sum[:])
		num(c, &row.Type)
		num(c, &row.Uses)
		num(c, &row.Live)
	})
	largeTable(c, &s.Subjects, &s.keptSubjects, strings.Compare, text, codeSchemaVersions)
	largeTable(c, &s.SchemaReferences, &s.keptReferences, cmp.Compare, num, codeSchemaReferences)
	largeTable(c, &s.SubjectSettings, &s.keptSubjectSettings, strings.Compare, text, codeSubjectSettings)
	if c.reading {
		for id, row := range s.Schemas {
			s.indexSchema(id, row.Sum)
		}
		for _, id := range slices.Sorted(maps.Keys(s.SchemaReferences)) {
			s.indexReferences(id)
		}
	}
}

func codeSchemaVersions(c *codec, versions *SchemaVersions) {
	list(c, (*[]SchemaVersion)(versions), func(c *codec, v *SchemaVersion) {
		num(c, &v.Number)
		num(c, &v.ID)
		flag(c, &v.Deleted)
	})
}

func codeSchemaReferences(c *codec, references *[]SchemaReference) {
	list(c, references, func(c *codec, r *SchemaReference) {
		text(c, &r.Subject)
		num(c, &r.Version)
		num(c, &r.ID)
	})
}

func codeSubjectSettings(c *codec, settings *map[string]string) { table(c, settings, text, text) }

func (s *State) indexSchema(id int32, sum SchemaSum) {
	s.highestSchema = max(s.highestSchema, id)
	s.lowestWithSum[sum] = min(id, cmp.Or(s.lowestWithSum[sum], id))
}

func (s *State) indexReferences(id int32) {
	for _, r := range s.SchemaReferences[id] {
		if at, found := slices.BinarySearch(s.referrers[r.SubjectVersion], id); !found {
			s.referrers[r.SubjectVersion] = slices.Insert(s.referrers[r.SubjectVersion], at, id)
		}
	}
}

// Referrers lists the ids in use that build on a version, in order.
func (s *State) Referrers(v SubjectVersion) []int32 { return slices.Clone(s.referrers[v]) }

// SubjectBasis sums up all that a change to a subject is judged by: its versions, and the settings that hold for it.
// An agent judges, since that takes the schemas' text, and its command counts only while the basis is the same.
func (s *State) SubjectBasis(subject string) uint64 {
	var c codec
	versions, own, global := s.Subjects[subject], s.SubjectSettings[subject], s.SubjectSettings[""]
	codeSchemaVersions(&c, &versions)
	codeSubjectSettings(&c, &own)
	codeSubjectSettings(&c, &global)
	return xxhash.Sum64(c.buf)
}

func weighVersions(subject string, count int) int {
	if count == 0 {
		return 0
	}
	return subjectWeight + len(subject) + count*versionWeight
}

func weighReferences(references []SchemaReference) (weight int) {
	for _, r := range references {
		weight += referenceWeight + len(r.Subject)
	}
	return weight
}

func (s *State) setVersions(subject string, versions SchemaVersions) {
	s.keptSubjects.willChange(subject)
	s.subjectBytes += weighVersions(subject, len(versions)) - weighVersions(subject, len(s.Subjects[subject]))
	if s.Subjects[subject], s.SchemasChanged = versions, s.Count; len(versions) == 0 {
		delete(s.Subjects, subject)
	}
}

func (s *State) setSubjectSettings(subject string, settings map[string]string) {
	s.keptSubjectSettings.willChange(subject)
	s.subjectBytes += weighConfigs(subject, settings) - weighConfigs(subject, s.SubjectSettings[subject])
	if s.SubjectSettings[subject], s.SchemasChanged = settings, s.Count; len(settings) == 0 {
		delete(s.SubjectSettings, subject)
	}
}

// countUses changes how many versions have an id. With the last go its references.
func (s *State) countUses(id, uses, live int32) {
	s.keptSchemas.willChange(id)
	row := s.Schemas[id]
	row.Uses, row.Live = row.Uses+uses, row.Live+live
	if s.Schemas[id] = row; row.Uses > 0 {
		return
	}
	s.keptReferences.willChange(id)
	for _, r := range s.SchemaReferences[id] {
		others := slices.DeleteFunc(s.referrers[r.SubjectVersion], func(other int32) bool { return other == id })
		if s.referrers[r.SubjectVersion] = others; len(others) == 0 {
			delete(s.referrers, r.SubjectVersion)
		}
	}
	s.subjectBytes -= weighReferences(s.SchemaReferences[id])
	delete(s.SchemaReferences, id)
}
