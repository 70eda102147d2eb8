package fetch

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/extent"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// pageEntryBytes is about the memory of one entry of an index page.
	pageEntryBytes = 300
	// maxListedSegments bounds the segments that one fetch takes from an index page, each of which costs GETs.
	maxListedSegments = 8
)

func isPage(e extent.Ref) bool { return extent.IsPage(e.Extent) }

// listed returns the entries of an index page from an offset on.
func (r *Reader) listed(ctx context.Context, page extent.Ref, from int64) ([]extent.Ref, error) {
	value, _, err := r.stored.get(ctx, key{page.Object, partIndex}, func(ctx context.Context) (any, int64, error) {
		entries, err := page.Entries(ctx, source{r})
		return entries, int64(len(entries)) * pageEntryBytes, err
	})
	if err != nil {
		return nil, err
	}
	return page.Log.Listed(value.([]state.PageEntry), from), nil
}

// openPage replaces an index page, which can only be a task's last extent, with the first of its segments.
// If it cannot be read, the task ends before it.
func (r *Reader) openPage(ctx context.Context, t *task) (err error) {
	last := len(t.extents) - 1
	if last < 0 || !isPage(t.extents[last]) {
		return nil
	}
	refs, from := slices.Clone(t.extents[last:]), max(t.want.Offset, t.extents[last].Base)
	t.extents, t.ahead, t.planned = t.extents[:last], nil, from
	for isPage(refs[0]) {
		if refs, err = r.listed(ctx, refs[0], from); err != nil {
			return err
		}
	}
	n := 0
	for bytes := int64(0); n < min(len(refs), maxListedSegments) && !isPage(refs[n]) && (n == 0 || bytes < t.allowance); n++ {
		bytes += available(refs[n].Extent, from)
	}
	t.extents, t.ahead, t.planned = append(t.extents, refs[:n]...), refs[n:min(n+1, len(refs))], min(t.limit, refs[n-1].End)
	return nil
}
