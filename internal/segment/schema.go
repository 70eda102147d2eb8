package segment

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/millrace/millrace/objectstore"
)

// A schema's object is named by its contents. So writing it again changes nothing, whoever does so and however late.
// It is of no Kind, since nothing ever deletes it: records may carry its id for as long as they are kept anywhere.

// SchemaSum returns the start of an object's SHA-256.
func SchemaSum(object []byte) [20]byte {
	sum := sha256.Sum256(object)
	return [20]byte(sum[:])
}

// SchemaName returns the name of the schema's object that has a sum.
func SchemaName(sum [20]byte) string { return fmt.Sprintf("schemas/%x.json", sum) }

// ReadSchema returns a schema's object, if it is what was written.
func ReadSchema(ctx context.Context, bucket Source, sum [20]byte) ([]byte, error) {
	object, err := bucket.Get(ctx, SchemaName(sum), 0, objectstore.ToEnd)
	if err == nil && SchemaSum(object) != sum {
		return nil, fmt.Errorf("%s: %w: its contents do not have the hash that names it", SchemaName(sum), ErrDamaged)
	}
	return object, err
}
