package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace/millrace/internal/parallel"
	"github.com/millrace/millrace/sdk"
)

// registries copies schemas under their own ids and versions, since records carry the ids.
type registries struct {
	source, here *sr.Client
	// copied holds the versions that are known to be here, and whether they are deleted.
	copied map[subjectVersion]bool
	// levels holds the compatibility that was last copied for each subject, and under "" for all.
	levels map[string]sr.CompatibilityLevel
}

type subjectVersion struct {
	subject string
	version int
}

type listedVersion struct {
	subjectVersion
	deleted bool
}

// newRegistries takes each side's TLS and login from its settings, unless its URL has a login.
func newRegistries(config Config) (r *registries, err error) {
	r = &registries{copied: map[subjectVersion]bool{}, levels: map[string]sr.CompatibilityLevel{}}
	if r.source, err = sdk.NewRegistry(append(slices.Clone(config.Source), sdk.RegistryURL(config.SourceRegistry))...); err != nil {
		return nil, fmt.Errorf("--from-registry: %w", err)
	}
	if config.Registry != "" {
		config.Here = append(slices.Clone(config.Here), sdk.RegistryURL(config.Registry))
	}
	r.here, err = sdk.NewRegistry(config.Here...)
	return r, err
}

func notFound(err error) bool {
	answer, ok := errors.AsType[*sr.ResponseError](err)
	return ok && answer.StatusCode == http.StatusNotFound
}

// registryFault makes a refusal of any answer that asking again would not change.
func registryFault(doing string, err error) error {
	if err == nil {
		return nil
	}
	wrapped := fmt.Errorf("cannot %s: %w", doing, err)
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok && answer.StatusCode < http.StatusInternalServerError && answer.StatusCode != http.StatusTooManyRequests {
		return refusal{wrapped}
	}
	return wrapped
}

// versionsOf includes those that were deleted but not for good: records may still name them.
func versionsOf(ctx context.Context, registry *sr.Client, subject string) (listed []listedVersion, err error) {
	all, err := registry.SubjectVersions(sr.WithParams(ctx, sr.ShowDeleted), subject)
	var live []int
	if err == nil {
		live, err = registry.SubjectVersions(ctx, subject)
	}
	if err != nil && !notFound(err) {
		return nil, err
	}
	for _, version := range all {
		listed = append(listed, listedVersion{subjectVersion{subject, version}, !slices.Contains(live, version)})
	}
	return listed, nil
}

func (r *registries) sourceVersions(ctx context.Context) ([]listedVersion, error) {
	subjects, err := r.source.Subjects(sr.WithParams(ctx, sr.ShowDeleted))
	slices.Sort(subjects)
	listed, errs := make([][]listedVersion, len(subjects)), make([]error, len(subjects))
	parallel.Each(len(subjects), atOnce, func(_, i int) { listed[i], errs[i] = versionsOf(ctx, r.source, subjects[i]) })
	return slices.Concat(listed...), registryFault("list the schemas of --from-registry", cmp.Or(err, cmp.Or(errs...)))
}

func (r *registries) follow(ctx context.Context) error {
	listed, err := r.sourceVersions(ctx)
	if err != nil {
		return err
	}
	var missing []sr.SubjectSchema
	subjects := []string{sr.GlobalSubject}
	for _, v := range listed {
		if subjects[len(subjects)-1] != v.subject {
			subjects = append(subjects, v.subject)
		}
		if _, known := r.copied[v.subjectVersion]; !known {
			schema, err := r.source.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), v.subject, v.version)
			if err != nil {
				return registryFault("read a schema of --from-registry", err)
			}
			missing = append(missing, schema)
		}
	}
	err = r.importAll(ctx, missing)
	// One that refers to another is the younger, and must go first.
	for _, v := range slices.Backward(listed) {
		if deleted, here := r.copied[v.subjectVersion]; here && v.deleted && !deleted {
			failure := r.here.DeleteSchema(ctx, v.subject, v.version, sr.SoftDelete)
			if r.copied[v.subjectVersion] = failure == nil || notFound(failure); !r.copied[v.subjectVersion] {
				err = cmp.Or(err, fmt.Errorf("cannot delete version %d of %q in --registry: %w", v.version, v.subject, failure))
			}
		}
	}
	for _, subject := range subjects {
		err = worse(err, r.followLevel(ctx, subject))
	}
	return err
}

// importAll keeps the order of each subject's versions, and brings what a schema refers to before it.
func (r *registries) importAll(ctx context.Context, missing []sr.SubjectSchema) (err error) {
	waiting := map[subjectVersion]bool{}
	for _, s := range missing {
		waiting[subjectVersion{s.Subject, s.Version}] = true
	}
	for before := -1; len(missing) != before; {
		before = len(missing)
		held := map[string]bool{}
		missing = slices.DeleteFunc(missing, func(s sr.SubjectSchema) bool {
			if held[s.Subject] = held[s.Subject] || slices.ContainsFunc(s.References, func(ref sr.SchemaReference) bool {
				return waiting[subjectVersion{ref.Subject, ref.Version}]
			}); held[s.Subject] {
				return false
			}
			key, failure := subjectVersion{s.Subject, s.Version}, r.importOne(ctx, s)
			if failure == nil {
				r.copied[key] = false
			}
			delete(waiting, key)
			err = worse(err, registryFault(fmt.Sprintf("give version %d of %q its id %d in --registry", s.Version, s.Subject, s.ID), failure))
			return true
		})
	}
	if len(missing) > 0 {
		err = worse(err, refusef("the references of %q go round in a circle", missing[0].Subject))
	}
	return err
}

// importOne has the subject in IMPORT mode only meanwhile, since producers cannot register in it then. To import
// what is there already changes nothing.
func (r *registries) importOne(ctx context.Context, s sr.SubjectSchema) error {
	if err := r.here.SetMode(sr.WithParams(ctx, sr.Force), sr.ModeImport, s.Subject)[0].Err; err != nil {
		return err
	}
	id, err := r.here.RegisterSchema(ctx, s.Subject, s.Schema, s.ID, s.Version)
	if err == nil && id != s.ID {
		err = refusef("it has the id %d there", id)
	}
	if reset := r.here.ResetMode(context.WithoutCancel(ctx), s.Subject)[0].Err; !notFound(reset) {
		err = cmp.Or(err, reset)
	}
	return err
}

func (r *registries) followLevel(ctx context.Context, subject string) error {
	source := r.source.Compatibility(ctx, subject)[0]
	if notFound(source.Err) || source.Err == nil && source.Level == r.levels[subject] {
		return nil
	}
	err := source.Err
	if err == nil {
		err = r.here.SetCompatibility(ctx, sr.SetCompatibility{Level: source.Level}, subject)[0].Err
	}
	if err == nil {
		r.levels[subject] = source.Level
	}
	return registryFault(fmt.Sprintf("copy the compatibility level of %q", subject), err)
}
