package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/schema"
	"github.com/millrace/millrace/sdk"
)

// latestVersion is the number by which sr asks for it.
const latestVersion = -1

func (t *target) addRegistryFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&t.registryURL, "registry", "", "the schema registry's `URL` (default: the file's, or the first broker's host on port 8080)")
}

// registry is a schema registry, which may be any with Confluent's API.
type registry struct{ *sr.Client }

func (t *target) registry() (registry, error) {
	options := t.options()
	if t.registryURL != "" {
		options = append(options, sdk.RegistryURL(t.registryURL))
	}
	client, err := sdk.NewRegistry(options...)
	if errors.Is(err, sdk.ErrConfig) {
		err = &cli.UsageError{Err: err}
	}
	return registry{client}, err
}

// explain adds the remedy to an error that is not the registry's own answer.
func explain(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot reach the schema registry: %w; check --registry", failed)
	}
	switch answer, ok := errors.AsType[*sr.ResponseError](err); {
	case ok && answer.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("%w, in --client-config", err)
	case ok && answer.ErrorCode == 0:
		return fmt.Errorf("%s answers %d, and not as a schema registry does: check --registry", answer.URL, answer.StatusCode)
	}
	return err
}

// parse fetches all that a schema builds on.
func (r registry) parse(ctx context.Context, given sr.Schema) (*schema.Schema, error) {
	kind, err := schema.TypeNamed(given.Type.String())
	if err != nil {
		return nil, err
	}
	source, seen := schema.Source{Type: kind, Text: given.Schema}, []string(nil)
	var gather func([]sr.SchemaReference) error
	gather = func(references []sr.SchemaReference) error {
		for _, reference := range references {
			if slices.Contains(seen, reference.Name) || len(seen) > schema.MaxReferences {
				continue
			}
			seen = append(seen, reference.Name)
			imported, err := r.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), reference.Subject, reference.Version)
			if err == nil {
				err = gather(imported.References)
			}
			if err != nil {
				return fmt.Errorf("reference %s: %w", reference.Name, err)
			}
			source.Imports = append(source.Imports, schema.Import{Name: reference.Name, Text: imported.Schema.Schema})
		}
		return nil
	}
	if err := gather(given.References); err != nil {
		return nil, err
	}
	return schema.Parse(source)
}

// latestOfAll asks in pages, since the schemas come along. The registry refuses a page that is too large.
func (r registry) latestOfAll(ctx context.Context) (found []sr.SubjectSchema, err error) {
	for limit := 256; ; {
		page, err := r.AllSchemas(sr.WithParams(ctx, sr.LatestOnly, sr.Offset(len(found)), sr.Limit(limit)))
		if answer, ok := errors.AsType[*sr.ResponseError](err); ok && answer.StatusCode == http.StatusBadRequest && limit > 1 {
			limit /= 4
		} else if found = append(found, page...); len(page) != limit {
			return found, err
		}
	}
}
