package registry

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// maxObjections is how many are gathered before older versions are left unasked.
const maxObjections = 20

// Submission is a schema as a client sends it.
type Submission struct {
	Type, Text string
	References []Reference
	Normalize  bool
	// ID and Version are zero, unless the client chooses them.
	ID, Version int32
}

// candidate is a submission that has been found sound.
type candidate struct {
	*schema.Schema
	Document
	normalized bool
	references []state.SchemaReference
	object     []byte
	sum        state.SchemaSum
}

func (s *Session) prepare(ctx context.Context, given Submission, settings Settings) (*candidate, error) {
	if len(given.References) > schema.MaxReferences {
		return nil, Refuse(SchemaTooLarge, "a schema may have %d references", schema.MaxReferences)
	}
	c := &candidate{normalized: given.Normalize || settings.Normalize == "true"}
	c.Document = Document{Type: cmp.Or(strings.ToUpper(given.Type), schema.Avro.String()), Text: given.Text, References: slices.Clone(given.References)}
	if c.normalized && c.Document.Type != schema.Avro.String() { // Avro's may have to be read in order
		slices.SortStableFunc(c.References, func(a, b Reference) int { return strings.Compare(a.Name, b.Name) })
	}
	for i, reference := range c.References {
		if reference.Name == "" || len(reference.Name) > MaxSubjectBytes || checkSubject(reference.Subject) != nil {
			return nil, Refuse(InvalidSchema, "a reference needs a name and a subject, of up to %d bytes each", MaxSubjectBytes)
		}
		v, err := s.visible(reference.Subject, reference.Version, All)
		if refusal, ok := err.(*Error); ok && refusal.Code == Forbidden {
			return nil, err
		} else if err != nil || v.Deleted && settings.Mode != importing {
			return nil, Refuse(InvalidSchema, "the reference %s is to version %d of '%s', which is missing or deleted: register that first", reference.Name, reference.Version, reference.Subject)
		}
		c.References[i].Version, c.ReferenceSums = v.Number, append(c.ReferenceSums, v.sum[:])
		c.references = append(c.references, state.SchemaReference{SubjectVersion: state.SubjectVersion{Subject: v.Subject, Version: v.Number}, ID: v.ID})
	}
	var err error
	if c.Schema, _, err = s.parse(ctx, &c.Document); err != nil {
		return nil, err
	}
	if c.Text, err = s.canonical(ctx, c.Schema, c.normalized); err != nil {
		return nil, err
	}
	c.object, c.sum = c.encode()
	return c, nil
}

func (r *Registry) canonical(ctx context.Context, parsed *schema.Schema, normalize bool) (text string, err error) {
	err = r.compute(ctx, func() (err error) {
		text, err = parsed.Canonical(normalize)
		return invalid(err)
	})
	return text, err
}

// match finds the newest of some versions that is the same schema. One that was stored as it came also matches its normal form.
func (r *Registry) match(ctx context.Context, c *candidate, versions []Version) (*Version, error) {
	for _, v := range slices.Backward(versions) {
		if v.sum == c.sum {
			return &v, nil
		}
	}
	if !c.normalized || c.Schema.Type == schema.Avro {
		return nil, nil
	}
	for _, v := range slices.Backward(versions) {
		d, err := r.document(ctx, v.sum)
		if err != nil {
			return nil, err
		}
		if v.Type != c.Schema.Type || len(d.References) != len(c.References) || slices.ContainsFunc(d.References, func(r Reference) bool { return !slices.Contains(c.References, r) }) {
			continue
		}
		parsed, err := r.parsed(ctx, v.sum)
		if err != nil {
			return nil, err
		}
		if text, err := r.canonical(ctx, parsed, true); text == c.Text || err != nil {
			return &v, err
		}
	}
	return nil, nil
}

// LookUp finds the version under which a subject has a schema.
func (s *Session) LookUp(ctx context.Context, subject string, given Submission, shown Shown) (Version, error) {
	if err := s.begin(ctx, kmsg.ACLOperationDescribe, subject); err != nil {
		return Version{}, err
	}
	view := s.view(subject)
	versions, err := view.list(shown)
	if err != nil {
		return Version{}, err
	}
	c, err := s.prepare(ctx, given, view.settings)
	if err != nil {
		return Version{}, err
	}
	found, err := s.match(ctx, c, versions)
	if found == nil || err != nil {
		return Version{}, cmp.Or(err, Refuse(SchemaNotFound, "schema not found under subject '%s'", subject))
	}
	return *found, s.confirm(ctx)
}

// Check says why a schema does not go with one version, or with zero why it could not be registered.
func (s *Session) Check(ctx context.Context, subject string, number int32, given Submission) ([]string, error) {
	if err := s.begin(ctx, kmsg.ACLOperationDescribe, subject); err != nil {
		return nil, err
	}
	view := s.view(subject)
	versions, _ := view.list(Live)
	if number > 0 || number == Latest && len(versions) > 0 {
		v, err := view.find(number, Live)
		if err != nil {
			return nil, err
		}
		versions = []Version{v}
	}
	c, err := s.prepare(ctx, given, view.settings)
	if err != nil {
		return nil, err
	}
	if found, err := s.match(ctx, c, versions); found != nil || err != nil {
		return nil, err
	} else if c.Flaw != nil {
		return nil, invalid(c.Flaw)
	}
	return s.objections(ctx, c, schema.Level(view.settings.Level), versions)
}

func (r *Registry) objections(ctx context.Context, c *candidate, level schema.Level, versions []Version) (reasons []string, err error) {
	versions = slices.Clone(versions[len(versions)-level.Reach(len(versions)):])
	slices.Reverse(versions)
	for some := range slices.Chunk(versions, readsAtOnce) {
		err = r.Preload(ctx, some)
		for i := 0; i < len(some) && err == nil && len(reasons) < maxObjections; i++ {
			var older *schema.Schema
			if older, err = r.parsed(ctx, some[i].sum); err == nil {
				err = r.compute(ctx, func() error {
					reasons = append(reasons, level.Objections(c.Schema, older, some[i].Number)...)
					return nil
				})
			}
		}
		if err != nil || len(reasons) >= maxObjections {
			break
		}
	}
	return reasons, err
}

// Register returns the version under which a subject has a schema, which it adds if there is none.
func (s *Session) Register(ctx context.Context, subject string, given Submission) (v Version, err error) {
	if err := s.begin(ctx, kmsg.ACLOperationDescribe, subject); err != nil {
		return v, err
	}
	r := registration{Session: s, given: given}
	if r.candidate, err = s.prepare(ctx, given, s.view(subject).settings); err != nil {
		return v, err
	}
	var command *state.RegisterSchema
	result, err := s.change(ctx, subject, func() (state.Command, error) {
		view := s.view(subject)
		found, err := r.existing(ctx, view)
		if command = nil; found != nil && err == nil {
			v = *found
			return nil, r.mend(ctx, v)
		} else if err == nil {
			command, err = r.plan(ctx, view)
		}
		return command, err
	})
	if command != nil && err == nil {
		v = Version{subject, state.SchemaVersion{Number: command.Version, ID: int32(command.Answer(result))}, r.candidate.Schema.Type, command.Sum}
	}
	return v, err
}

type registration struct {
	*Session
	given     Submission
	candidate *candidate
	stored    bool
}

// existing finds the version that the client asks for, if it is there already.
func (r *registration) existing(ctx context.Context, view subjectView) (*Version, error) {
	return r.match(ctx, r.candidate, slices.DeleteFunc(slices.Clone(view.versions), func(v Version) bool {
		imported := r.given.ID > 0 && r.given.Version > 0
		return v.Deleted && !imported || r.given.ID > 0 && v.ID != r.given.ID || r.given.Version > 0 && v.Number != r.given.Version
	}))
}

// mend writes the schema's object again if it has been damaged or lost.
func (r *registration) mend(ctx context.Context, v Version) error {
	if v.sum != r.candidate.sum {
		return nil
	}
	if _, err := segment.ReadSchema(ctx, r.Bucket, v.sum); !extent.Unreadable(err) {
		return nil
	}
	return r.store(ctx)
}

func (r *registration) store(ctx context.Context) (err error) {
	if !r.stored {
		err = r.Bucket.Put(ctx, segment.SchemaName(r.candidate.sum), r.candidate.object)
	}
	r.stored = err == nil
	return err
}

// plan judges a new version, and stores its text if nothing speaks against it.
func (r *registration) plan(ctx context.Context, view subjectView) (*state.RegisterSchema, error) {
	c, next := r.candidate, int32(1)
	if n := len(view.versions); n > 0 {
		next = min(view.versions[n-1].Number, math.MaxInt32-1) + 1
	}
	command := &state.RegisterSchema{
		SubjectVersion: state.SubjectVersion{Subject: view.name, Version: cmp.Or(r.given.Version, next)},
		Basis:          view.basis, Sum: c.sum, Type: uint8(c.Schema.Type), References: c.references, ID: r.given.ID,
	}
	if err := cmp.Or(r.need(kmsg.ACLOperationWrite, view.name), view.writable()); err != nil {
		return nil, err
	}
	if err := r.judge(ctx, view, command.Version, next); err != nil {
		return nil, err
	}
	var refusal state.Refusal
	var sameBasis bool
	r.Journal.View(func(s *state.State) {
		_, refusal = command.Check(s)
		sameBasis = s.SubjectBasis(view.name) == view.basis
	})
	if refusal == state.Outdated && sameBasis {
		return nil, Refuse(InvalidSchema, "a version that the schema refers to has just been deleted")
	} else if refusal != "" && refusal != state.Outdated {
		return nil, refused(refusal)
	}
	return command, r.store(ctx)
}

func (r *registration) judge(ctx context.Context, view subjectView, number, next int32) error {
	_, free := view.find(number, All)
	switch imports := view.settings.Mode == importing; {
	case imports && r.given.ID == 0:
		return Refuse(NotPermitted, "subject '%s' is in the mode IMPORT: send the schema's id, or set the mode READWRITE", view.name)
	case !imports && r.given.ID != 0:
		return Refuse(NotPermitted, "subject '%s' is not in the mode IMPORT: set that, or leave out the id", view.name)
	case free == nil:
		return Refuse(NotPermitted, "subject '%s' has another schema as version %d", view.name, number)
	case imports: // ids are the whole cluster's
		return r.needCluster()
	case number != next:
		return Refuse(InvalidSchema, "the next version of subject '%s' is %d: send that, or none", view.name, next)
	case r.candidate.Flaw != nil:
		return invalid(r.candidate.Flaw)
	}
	live, _ := view.list(Live)
	reasons, err := r.objections(ctx, r.candidate, schema.Level(view.settings.Level), live)
	if err == nil && len(reasons) > 0 {
		return Refuse(Incompatible, "the schema is incompatible with an earlier one of subject '%s', whose level is %s: %s", view.name, view.settings.Level, strings.Join(reasons, "; "))
	}
	return err
}
