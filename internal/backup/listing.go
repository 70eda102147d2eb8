package backup

import (
	"context"
	"errors"
	"iter"

	"github.com/millrace/millrace/objectstore"
)

// numberedPrefix leaves out foreign names, which would sort after the chain's.
const numberedPrefix = Prefix + "0"

// errNotListed means that the bucket's listings cannot be trusted.
var errNotListed = errors.New("the bucket does not list an object that was just written: use a store whose listings are strongly consistent")

// listChain yields the chain's objects. In a versioned bucket, all that were ever trimmed lie before them as
// delete markers, a thousand to a request.
func listChain(ctx context.Context, bucket objectstore.Bucket) iter.Seq2[objectstore.Object, error] {
	return func(yield func(objectstore.Object, error) bool) {
		page, more, err := objectstore.Glance(ctx, bucket, numberedPrefix, "")
		var after string
		if err == nil && more && len(page) == 0 {
			after, err = searchForChain(ctx, bucket)
		}
		if err != nil {
			yield(objectstore.Object{}, err)
			return
		}
		for _, object := range page {
			if after = object.Name; !yield(object, nil) {
				return
			}
		}
		if more {
			objectstore.List(ctx, bucket, numberedPrefix, after)(yield)
		}
	}
}

// searchForChain returns a name a little before the chain, and before an older one that waits to be trimmed.
// The highest number is always live, so a listing ends at once only from there on.
func searchForChain(ctx context.Context, bucket objectstore.Bucket) (string, error) {
	const unknown = 1 << 62
	below, above := uint64(0), uint64(unknown)
	for above-below > maxChainObjects {
		middle := min(2*below+maxChainObjects, (below+above)/2)
		page, more, err := objectstore.Glance(ctx, bucket, numberedPrefix, Name(middle))
		switch {
		case err != nil:
			return "", err
		case more || len(page) > 0:
			below = middle
		default:
			above = middle
		}
	}
	return nameBefore(below, 2*maxChainObjects), nil
}

func nameBefore(number, distance uint64) string { return Name(number - min(number, distance)) }
