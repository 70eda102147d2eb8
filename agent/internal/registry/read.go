package registry

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/metadata/state"
)

// Latest stands for the number of a subject's newest version that is not deleted.
const Latest = -1

// Version is one version of a subject.
type Version struct {
	Subject string
	state.SchemaVersion
	Type schema.Type
	sum  state.SchemaSum
}

// Shown says which versions count.
type Shown uint8

// Live versions are those that are not deleted.
const (
	Live Shown = 1 << iota
	Deleted
	All = Live | Deleted
)

func (shown Shown) has(v state.SchemaVersion) bool {
	return v.Deleted && shown&Deleted != 0 || !v.Deleted && shown&Live != 0
}

func versionIn(st *state.State, subject string, v state.SchemaVersion) Version {
	return Version{subject, v, schema.Type(st.Schemas[v.ID].Type), st.Schemas[v.ID].Sum}
}

// subjectView is a subject at one moment.
type subjectView struct {
	name string
	// versions includes the deleted.
	versions []Version
	settings Settings
	basis    uint64
}

func (r *Registry) view(subject string) subjectView {
	v := subjectView{name: subject}
	r.Journal.View(func(st *state.State) {
		for _, version := range st.Subjects[subject] {
			v.versions = append(v.versions, versionIn(st, subject, version))
		}
		v.settings, v.basis = inForce(st, subject), st.SubjectBasis(subject)
	})
	return v
}

// list fails if it would be empty.
func (v subjectView) list(shown Shown) ([]Version, error) {
	versions := slices.DeleteFunc(slices.Clone(v.versions), func(v Version) bool { return !shown.has(v.SchemaVersion) })
	if len(versions) == 0 {
		return nil, Refuse(SubjectNotFound, "subject '%s' not found", v.name)
	}
	return versions, nil
}

func (v subjectView) find(number int32, shown Shown) (Version, error) {
	versions, err := v.list(shown)
	if err != nil {
		return Version{}, err
	}
	if number == Latest {
		live, _ := v.list(Live)
		versions = slices.Concat(versions, live)
		return versions[len(versions)-1], nil
	}
	at := slices.IndexFunc(versions, func(v Version) bool { return v.Number == number })
	if at < 0 {
		return Version{}, Refuse(VersionNotFound, "version %d of subject '%s' not found", number, v.name)
	}
	return versions[at], nil
}

// Versions lists a subject's, oldest first.
func (s *Session) Versions(ctx context.Context, subject string, shown Shown) ([]Version, error) {
	if err := s.begin(ctx, kmsg.ACLOperationDescribe, subject); err != nil {
		return nil, err
	}
	versions, err := s.view(subject).list(shown)
	if err != nil {
		return nil, err
	}
	return versions, s.confirm(ctx)
}

// Version finds one by its number, or Latest.
func (s *Session) Version(ctx context.Context, subject string, number int32, shown Shown) (Version, error) {
	if err := checkSubject(subject); err != nil {
		return Version{}, err
	}
	if err := s.refresh(ctx); err != nil {
		return Version{}, err
	}
	v, err := s.visible(subject, number, shown)
	if err != nil {
		return v, err
	}
	return v, s.confirm(ctx)
}

// visible finds a version that the caller may read. One who may not learns nothing of whether it exists.
func (s *Session) visible(subject string, number int32, shown Shown) (Version, error) {
	v, err := s.view(subject).find(number, shown)
	if s.grantsReading(subject) || err == nil && s.reaches(v.ID) {
		return v, err
	}
	return v, cmp.Or(s.need(kmsg.ACLOperationDescribe, subject), err)
}

// Filter chooses among all versions. The zero ID stands for any.
type Filter struct {
	Prefix string
	ID     int32
	Shown  Shown
	// Newest keeps only the last that each subject has of those.
	Newest bool
}

// Search lists the versions that the caller may describe, by subject and number.
func (s *Session) Search(ctx context.Context, f Filter) (found []Version, err error) {
	if err := s.refresh(ctx); err != nil {
		return nil, err
	}
	s.Journal.Walk(func(st *state.State, pause func()) {
		for subject, versions := range st.Subjects {
			if pause(); !strings.HasPrefix(subject, f.Prefix) || !s.lists(subject) {
				continue
			}
			for _, v := range slices.Backward(versions) {
				if f.Shown.has(v) && (f.ID == 0 || f.ID == v.ID) {
					if found = append(found, versionIn(st, subject, v)); f.Newest {
						break
					}
				}
			}
		}
	})
	slices.SortFunc(found, func(a, b Version) int {
		return cmp.Or(strings.Compare(a.Subject, b.Subject), cmp.Compare(a.Number, b.Number))
	})
	return found, s.confirm(ctx)
}

// ByID returns a version of no subject, which is enough for Document. What an id means never changes, so
// one that the agent knows is answered without etcd.
func (s *Session) ByID(ctx context.Context, id int32) (Version, error) {
	v, err := s.known(id)
	if err != nil || !s.reaches(id) {
		if err = s.refresh(ctx); err == nil {
			v, err = s.readable(id)
		}
	}
	if err != nil {
		return Version{}, err
	}
	return v, s.confirm(ctx)
}

func (r *Registry) known(id int32) (v Version, err error) {
	r.Journal.View(func(st *state.State) {
		if v = versionIn(st, "", state.SchemaVersion{ID: id}); st.Schemas[id].Uses == 0 {
			err = Refuse(SchemaNotFound, "schema %d not found", id)
		}
	})
	return v, err
}

func (s *Session) readable(id int32) (Version, error) {
	v, err := s.known(id)
	if err != nil {
		return v, err
	}
	return v, s.needID(id)
}

// Referrers lists the ids that build on a version, and are those of a version that is not deleted.
func (s *Session) Referrers(ctx context.Context, subject string, number int32) (ids []int32, err error) {
	v, err := s.Version(ctx, subject, number, All)
	if err != nil {
		return nil, err
	}
	s.Journal.View(func(st *state.State) {
		ids = slices.DeleteFunc(st.Referrers(state.SubjectVersion{Subject: subject, Version: v.Number}), func(id int32) bool { return st.Schemas[id].Live == 0 })
	})
	return ids, s.confirm(ctx)
}

// Document returns a version's text and references.
func (r *Registry) Document(ctx context.Context, v Version) (*Document, error) {
	return r.document(ctx, v.sum)
}

// Schema returns a version, parsed.
func (r *Registry) Schema(ctx context.Context, v Version) (*schema.Schema, error) {
	return r.parsed(ctx, v.sum)
}

// Preload reads the documents of a few versions side by side.
func (r *Registry) Preload(ctx context.Context, versions []Version) error {
	return each(ctx, len(versions), func(ctx context.Context, i int) error {
		_, err := r.document(ctx, versions[i].sum)
		return err
	})
}

// MaxDecodedBytes caps a value that is decoded for people, which takes many times its size.
const MaxDecodedBytes = 1 << 20

// Decoder returns a function that turns keys and values into JSON, and also gives their id if they have one.
// It goes by what the agent knows, since the records that it has applied came after their schemas.
func (s *Session) Decoder(ctx context.Context) func(value []byte) (text []byte, id int32, err error) {
	schemas, failures := map[int32]*schema.Schema{}, map[int32]error{}
	return func(value []byte) (text []byte, id int32, err error) {
		id, payload, ok := schema.Split(value)
		if !ok {
			return nil, 0, errors.New("it has no schema's id")
		} else if len(payload) > MaxDecodedBytes {
			return nil, id, errors.New("it is too large to decode here: use `millrace consume --decode`")
		}
		if schemas[id] == nil && failures[id] == nil {
			var v Version
			if v, failures[id] = s.readable(id); failures[id] == nil {
				schemas[id], failures[id] = s.Schema(ctx, v)
			}
		}
		if err = failures[id]; err == nil {
			text, err = schemas[id].ToJSON(payload)
		}
		return text, id, err
	}
}

// ErrUnusable means that an id has no schema, or one that cannot be read however often it is tried.
var ErrUnusable = errors.New("there is no usable schema with this id")

// ByID is for the agent's own work on records, and knows the schemas of deleted subjects too.
func (r *Registry) ByID(ctx context.Context, id int32) (*schema.Schema, error) {
	var sum state.SchemaSum
	if r.Journal.View(func(s *state.State) { sum = s.Schemas[id].Sum }); sum == (state.SchemaSum{}) {
		return nil, ErrUnusable
	}
	parsed, err := r.parsed(ctx, sum)
	if extent.Unreadable(err) {
		return nil, ErrUnusable
	}
	return parsed, err
}
