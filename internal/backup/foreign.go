package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/objectstore"
)

// ErrForeign means that an object was written under another journal than this cluster's, so that it may hold
// records which were acknowledged there.
var ErrForeign = errors.New("written under a journal that this etcd does not hold")

// contradicts reports whether the journal is known to have had another History at a place.
func contradicts(journal Journal, place uint64, history state.History) bool {
	own, known := journal.EntriesAfter(place)
	return known && own.After == place && own.Histories[0] != history
}

// CheckOwn returns ErrForeign for an object of another history. For one of its own it may return the error of
// reading it. The journal must have applied all that was appended before the object was listed.
func CheckOwn(ctx context.Context, journal Journal, bucket objectstore.Bucket, id state.ObjectID) error {
	var from *state.Provenance
	var tells bool
	journal.View(func(s *state.State) { tells = s.Format >= format.V2 && id.Kind == state.Intake })
	if tells {
		directory, err := segment.ReadDirectory(ctx, bucket, extent.PackName(id))
		if err == nil {
			from, err = state.DecodeProvenance(directory.Provenance)
		}
		if err != nil {
			return err
		}
	}
	var disowned bool
	journal.View(func(s *state.State) {
		disowned = s.Disowns(id, from) || id.Incarnation == s.Incarnation && id.Session > s.Count
	})
	if disowned || from != nil && contradicts(journal, from.Place, from.History) {
		return fmt.Errorf("object %s was %w", extent.PackName(id), ErrForeign)
	}
	return nil
}
