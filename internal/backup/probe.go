package backup

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/objectstore"
)

// probePrefix begins the name of a small object, which is there for a moment to try something out.
const probePrefix = "probe-"

// NewProbeName returns such a name, which no other object has.
func NewProbeName() string { return probePrefix + rand.Text() }

// WithProbes writes an object for each suffix, under a prefix that it makes up and gives to try. It deletes them in any case.
func (n Nameplate) WithProbes(ctx context.Context, suffixes []string, try func(prefix string) error) (err error) {
	prefix := NewProbeName()
	var names []string
	defer func() {
		if left := n.Bucket.Delete(context.WithoutCancel(ctx), names...); left != nil && err == nil {
			err = fmt.Errorf("deleting %s from bucket %s: %w: check that this user may delete there", prefix, n, left)
		}
	}()
	for _, suffix := range suffixes {
		names = append(names, prefix+suffix)
		if err := n.Bucket.Put(ctx, prefix+suffix, []byte{1}); err != nil {
			return fmt.Errorf("writing to bucket %s: %w: check that this user may write there", n, err)
		}
	}
	return try(prefix)
}

// CheckConditionalWrites refuses a store that ignores If-None-Match, on which recovery could not fence the backup.
func (n Nameplate) CheckConditionalWrites(ctx context.Context) error {
	return n.WithProbes(ctx, []string{""}, func(name string) error {
		if again := n.Bucket.PutIfAbsent(ctx, name, []byte{2}); !errors.Is(again, objectstore.ErrExists) {
			return fmt.Errorf("bucket %s does not honour If-None-Match on PUT (%w): use a store that does", n, cmp.Or(again, errors.New("it overwrote an object")))
		}
		return nil
	})
}

// CheckListing refuses a store whose listings lag, are out of order or cannot start after a name. They could hide
// the end of the backup, or another cluster's objects.
func (n Nameplate) CheckListing(ctx context.Context) error {
	suffixes := []string{"-a0", "-a-b", "-z", "-a/b"} // a store with real folders sorts a/b first or last
	return n.WithProbes(ctx, suffixes, func(prefix string) error {
		sorted := slices.Sorted(slices.Values(suffixes))
		for _, from := range []int{0, 2} {
			var after string
			if from > 0 {
				after = prefix + sorted[from-1]
			}
			page, _, err := n.Bucket.ListPage(ctx, prefix, after)
			if err == nil && from == 0 && len(page) < len(suffixes) {
				err = errNotListed
			}
			if err != nil {
				return fmt.Errorf("listing bucket %s: %w", n, err)
			}
			if !slices.EqualFunc(page, sorted[from:], func(o objectstore.Object, want string) bool { return strings.TrimPrefix(o.Name, prefix) == want }) {
				return fmt.Errorf("bucket %s does not list in order from a given name: use one that does, which an S3 directory bucket "+
					"or an Azure account with a hierarchical namespace does not", n)
			}
		}
		return nil
	})
}
