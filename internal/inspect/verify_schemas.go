package inspect

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// verifySchemas reads the object of every schema that is in use.
func verifySchemas(ctx context.Context, bucket objectstore.Bucket, s *state.State, result *Verification) error {
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(s.Schemas)), func(id int32) bool { return s.Schemas[id].Uses == 0 })
	faults := make([]error, len(ids))
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(objectsAtOnce)
	for i, id := range ids {
		checks.Go(func() error {
			if _, faults[i] = segment.ReadSchema(ctx, bucket, s.Schemas[id].Sum); extent.Unreadable(faults[i]) {
				return nil
			}
			return faults[i]
		})
	}
	if err := checks.Wait(); err != nil {
		return err
	}
	for i, fault := range faults {
		if fault != nil {
			result.Problems = append(result.Problems, Problem{Error: fmt.Sprintf("schema %d: %v; register the same schema again, which mends it", ids[i], fault)})
		}
	}
	result.Schemas = len(ids)
	return nil
}
