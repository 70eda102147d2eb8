package objectstore

import (
	"context"
	"errors"
)

// Where many objects were deleted from a versioned bucket, S3 sends empty pages that are not the last, and
// only a token leads past them. Bucket has no room for a token, so it travels in the context: from the
// wrapper that retries, through any others, to the back end.

type cursorKey struct{}

// cursor asks a back end for one request, and keeps where it got to.
type cursor struct{ token string }

// listPage is ListPage for a back end whose one request is send. Without a cursor it sends until there are names.
func listPage(ctx context.Context, send func(token string) (page []Object, more bool, next string, err error)) ([]Object, bool, error) {
	at, once := ctx.Value(cursorKey{}).(*cursor)
	if !once {
		at = new(cursor)
	}
	for {
		page, more, next, err := send(at.token)
		switch {
		case err != nil:
			return nil, false, err
		case len(page) > 0 || !more:
			return page, more, nil
		case next == "" || next == at.token:
			return nil, false, errors.New("the store sent an empty page of a listing, and no way to the next")
		}
		if at.token = next; once {
			return nil, true, nil
		}
	}
}

// Glance is ListPage in one request. Its page is empty, with more set, if it met only deleted objects.
func Glance(ctx context.Context, b Bucket, prefix, after string) (page []Object, more bool, err error) {
	return b.ListPage(context.WithValue(ctx, cursorKey{}, new(cursor)), prefix, after)
}

// ListPage gives each empty page its own attempts.
func (r retrying) ListPage(ctx context.Context, prefix, after string) (page []Object, more bool, err error) {
	if ctx.Value(cursorKey{}) != nil {
		return r.wrapped.ListPage(ctx, prefix, after)
	}
	at := new(cursor)
	for ctx = context.WithValue(ctx, cursorKey{}, at); ; {
		before := at.token
		if page, more, err = r.wrapped.ListPage(ctx, prefix, after); err != nil || at.token == before {
			return page, more, err
		}
	}
}
