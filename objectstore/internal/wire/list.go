package wire

import (
	"context"
	"errors"
)

// Where many objects were deleted from a versioned bucket, S3 sends empty pages that are not the last, and
// only a token leads past them. Bucket has no room for a token, so it travels in the context: from the
// wrapper that retries, through any others, to the back end.

// CursorKey finds a *Cursor in a context.
type CursorKey struct{}

// Cursor asks a back end for one request, and keeps where it got to.
type Cursor struct{ Token string }

// ListPage is ListPage for a back end whose one request is send. Without a cursor it sends until there are names.
func ListPage[Object any](ctx context.Context, send func(token string) (page []Object, more bool, next string, err error)) ([]Object, bool, error) {
	at, once := ctx.Value(CursorKey{}).(*Cursor)
	if !once {
		at = new(Cursor)
	}
	for {
		page, more, next, err := send(at.Token)
		switch {
		case err != nil:
			return nil, false, err
		case len(page) > 0 || !more:
			return page, more, nil
		case next == "" || next == at.Token:
			return nil, false, errors.New("the store sent an empty page of a listing, and no way to the next")
		}
		if at.Token = next; once {
			return nil, true, nil
		}
	}
}
