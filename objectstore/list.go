package objectstore

import (
	"context"

	"github.com/millrace/millrace/objectstore/internal/wire"
)

// Glance is ListPage in one request. Its page is empty, with more set, if it met only deleted objects.
func Glance(ctx context.Context, b Bucket, prefix, after string) (page []Object, more bool, err error) {
	return b.ListPage(context.WithValue(ctx, wire.CursorKey{}, new(wire.Cursor)), prefix, after)
}

// ListPage gives each empty page its own attempts.
func (r retrying) ListPage(ctx context.Context, prefix, after string) (page []Object, more bool, err error) {
	if ctx.Value(wire.CursorKey{}) != nil {
		return r.wrapped.ListPage(ctx, prefix, after)
	}
	at := new(wire.Cursor)
	for ctx = context.WithValue(ctx, wire.CursorKey{}, at); ; {
		before := at.Token
		if page, more, err = r.wrapped.ListPage(ctx, prefix, after); err != nil || at.Token == before {
			return page, more, err
		}
	}
}
