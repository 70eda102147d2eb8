package objectstore

import (
	"context"
	"slices"
	"time"
)

// Operation is a kind of request, grouped as stores bill them.
type Operation string

// The operations. Starting, continuing and completing an upload each count as a put.
const (
	OpPut    Operation = "put"
	OpGet    Operation = "get"
	OpList   Operation = "list"
	OpDelete Operation = "delete"
)

// Request describes one request to a store.
type Request struct {
	Operation Operation
	Name      string // the object, the prefix of a listing, or the first object of a deletion
	Bytes     int64  // sent, or asked for (perhaps ToEnd); after a get, received
}

// interceptor runs around each request of a wrapped bucket, and may send it any number of times.
type interceptor func(ctx context.Context, r *Request, send func(context.Context) error) error

// wrapped spares each wrapper from repeating every method of Bucket.
type wrapped struct {
	inner  Bucket
	around interceptor
}

func intercept[T any](ctx context.Context, w wrapped, r *Request, send func(context.Context) (T, error)) (result T, err error) {
	err = w.around(ctx, r, func(ctx context.Context) (err error) {
		result, err = send(ctx)
		return err
	})
	if err != nil {
		result = *new(T)
	}
	return result, err
}

func (w wrapped) Put(ctx context.Context, name string, data []byte) error {
	return w.around(ctx, &Request{OpPut, name, int64(len(data))}, func(ctx context.Context) error {
		return w.inner.Put(ctx, name, data)
	})
}

func (w wrapped) PutIfAbsent(ctx context.Context, name string, data []byte) error {
	return w.around(ctx, &Request{OpPut, name, int64(len(data))}, func(ctx context.Context) error {
		return w.inner.PutIfAbsent(ctx, name, data)
	})
}

func (w wrapped) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	r := &Request{OpGet, name, length}
	if offset < 0 {
		r.Bytes = -offset
	}
	return intercept(ctx, w, r, func(ctx context.Context) ([]byte, error) {
		data, err := w.inner.Get(ctx, name, offset, length)
		r.Bytes = int64(len(data))
		return data, err
	})
}

func (w wrapped) ListPage(ctx context.Context, prefix, after string) (page []Object, more bool, err error) {
	page, err = intercept(ctx, w, &Request{OpList, prefix, 0}, func(ctx context.Context) (page []Object, err error) {
		page, more, err = w.inner.ListPage(ctx, prefix, after)
		return page, err
	})
	return page, more, err
}

func (w wrapped) Delete(ctx context.Context, names ...string) error {
	for page := range slices.Chunk(names, pageSize) {
		err := w.around(ctx, &Request{OpDelete, page[0], 0}, func(ctx context.Context) error {
			return w.inner.Delete(ctx, page...)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (w wrapped) StartUpload(ctx context.Context, name string) (Upload, error) {
	return intercept(ctx, w, &Request{OpPut, name, 0}, func(ctx context.Context) (Upload, error) {
		return w.inner.StartUpload(ctx, name)
	})
}

func (w wrapped) PutPart(ctx context.Context, u Upload, number int, data []byte) (string, error) {
	return intercept(ctx, w, &Request{OpPut, u.Name, int64(len(data))}, func(ctx context.Context) (string, error) {
		return w.inner.PutPart(ctx, u, number, data)
	})
}

func (w wrapped) CompleteUpload(ctx context.Context, u Upload, tags []string) error {
	return w.around(ctx, &Request{OpPut, u.Name, 0}, func(ctx context.Context) error {
		return w.inner.CompleteUpload(ctx, u, tags)
	})
}

func (w wrapped) AbortUpload(ctx context.Context, u Upload) error {
	return w.around(ctx, &Request{OpDelete, u.Name, 0}, func(ctx context.Context) error {
		return w.inner.AbortUpload(ctx, u)
	})
}

func (w wrapped) Uploads(ctx context.Context) ([]Upload, error) {
	return intercept(ctx, w, &Request{OpList, "", 0}, w.inner.Uploads)
}

// Observer is told of each finished request. It is called from many goroutines.
type Observer func(op Operation, bytes int64, took time.Duration, err error)

// WithObserver reports each of b's requests. Put it inside WithRetries to see every billed attempt.
func WithObserver(b Bucket, observe Observer) Bucket {
	return wrapped{b, func(ctx context.Context, r *Request, send func(context.Context) error) error {
		start := time.Now()
		err := send(ctx)
		observe(r.Operation, max(r.Bytes, 0), time.Since(start), err)
		return err
	}}
}
