// Package objectstore gives Millrace one small interface to object stores and a local directory.
//
// Open picks the back end by URL:
//
//	s3://bucket/prefix?region=R&endpoint=URL
//	minio://host:port/bucket/prefix?tls=false&region=R
//	file:///directory
//
// Importing package gcs adds gs://, and package azure azblob://. Retries, metrics and faults are wrappers around a Bucket.
package objectstore

import (
	"context"
	"iter"
	"time"

	"github.com/millrace/millrace/objectstore/internal/wire"
)

var (
	// ErrNotFound means that there is no such object or upload.
	ErrNotFound = wire.ErrNotFound
	// ErrExists means that PutIfAbsent found the name taken.
	ErrExists = wire.ErrExists
	// ErrNoBucket means that the bucket or directory itself is missing.
	ErrNoBucket = wire.ErrNoBucket
	// ErrDenied means that credentials are missing, wrong, or not allowed to do this.
	ErrDenied = wire.ErrDenied
	// ErrRejected means that the store refused the request, and would do so again.
	ErrRejected = wire.ErrRejected
)

const (
	// ToEnd, as Get's length, reads the rest of the object.
	ToEnd = wire.ToEnd
	// MinPartSize is the least that S3 takes as a part of an upload, but for the last.
	MinPartSize = 5 << 20
	// pageSize is the most names that S3 lists, or deletes, in one request.
	pageSize = wire.PageSize
)

// Object is an entry of a listing.
type Object struct {
	Name     string
	Size     int64
	Modified time.Time
}

// Upload is a multipart upload that has been neither completed nor aborted.
type Upload struct {
	Name string
	ID   string
}

// Bucket stores immutable objects under names made of slash-separated, non-empty parts. An object
// appears whole or not at all, and is durable and visible once its write returns. A write that
// returns an error may still have happened. Implementations are safe for concurrent use.
type Bucket interface {
	// Put writes an object. After an error, the HTTP client may still be reading data, so do not reuse it then.
	Put(ctx context.Context, name string, data []byte) error
	// PutIfAbsent is Put, but fails with ErrExists if the name is taken.
	PutIfAbsent(ctx context.Context, name string, data []byte) error
	// Get reads length bytes (or ToEnd) from offset; fewer if the object ends first. A negative offset
	// reads the last -offset bytes, and needs ToEnd. A missing object is ErrNotFound.
	Get(ctx context.Context, name string, offset, length int64) ([]byte, error)
	// ListPage returns, in order, the first objects whose names begin with prefix and sort after after.
	// Most callers want List.
	ListPage(ctx context.Context, prefix, after string) (page []Object, more bool, err error)
	// Delete removes any number of objects. One that is already missing is no error.
	Delete(ctx context.Context, names ...string) error

	// StartUpload begins an object that is written in parts. Most callers want NewWriter.
	StartUpload(ctx context.Context, name string) (Upload, error)
	// PutPart writes a part, numbered from 1, and returns its tag.
	PutPart(ctx context.Context, upload Upload, number int, data []byte) (tag string, err error)
	// CompleteUpload makes the object appear, given the tags of its parts in order.
	CompleteUpload(ctx context.Context, upload Upload, tags []string) error
	// AbortUpload frees an upload's parts. One that is already gone is no error.
	AbortUpload(ctx context.Context, upload Upload) error
	// Uploads lists the unfinished uploads that AbortUpload can free. Azure frees them itself, and lists none.
	Uploads(ctx context.Context) ([]Upload, error)
}

// List yields, in order, the objects whose names begin with prefix and sort after after. It ends at the first error.
func List(ctx context.Context, b Bucket, prefix, after string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		for last := after; ; {
			page, more, err := b.ListPage(ctx, prefix, last)
			if err != nil {
				yield(Object{}, err)
				return
			}
			for _, object := range page {
				if !yield(object, nil) {
					return
				}
				last = object.Name
			}
			if !more || len(page) == 0 {
				return
			}
		}
	}
}
