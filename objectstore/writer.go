package objectstore

import (
	"context"
	"time"
)

const (
	// partSize is what a Writer holds in memory. It makes a 128 MiB object in 8 parts.
	partSize = 16 << 20
	// abortTimeout bounds a clean-up that outlives its context. What it misses is left in Uploads.
	abortTimeout = 5 * time.Second
)

// Writer streams an object of any size through a bounded buffer. A small object costs a single Put.
type Writer struct {
	ctx    context.Context
	bucket Bucket
	upload Upload // without an ID until the first part is full
	tags   []string
	buffer []byte
	err    error
}

// NewWriter begins an object, which appears when Close succeeds. Call Abort in any other case.
func NewWriter(ctx context.Context, b Bucket, name string) *Writer {
	return &Writer{ctx: ctx, bucket: b, upload: Upload{Name: name}}
}

// Size is how much has been written.
func (w *Writer) Size() int64 { return int64(len(w.tags))*partSize + int64(len(w.buffer)) }

// Write implements io.Writer.
func (w *Writer) Write(p []byte) (written int, err error) {
	for w.err == nil && written < len(p) {
		if len(w.buffer) == partSize {
			w.err = w.putPart()
			continue
		}
		n := min(len(p)-written, partSize-len(w.buffer))
		if need := len(w.buffer) + n; need > cap(w.buffer) {
			w.buffer = append(make([]byte, 0, min(2*need+len(w.tags)*partSize, partSize)), w.buffer...)
		}
		w.buffer = append(w.buffer, p[written:written+n]...)
		written += n
	}
	return written, w.err
}

func (w *Writer) putPart() error {
	if w.upload.ID == "" {
		upload, err := w.bucket.StartUpload(w.ctx, w.upload.Name)
		if err != nil {
			return err
		}
		w.upload = upload
	}
	tag, err := w.bucket.PutPart(w.ctx, w.upload, len(w.tags)+1, w.buffer)
	// An attempt that timed out may still be reading the buffer, so the next part gets its own.
	w.tags, w.buffer = append(w.tags, tag), nil
	return err
}

// Close writes the rest and makes the object appear.
func (w *Writer) Close() error {
	if w.err != nil {
		return w.err
	}
	if w.upload.ID == "" {
		w.err = w.bucket.Put(w.ctx, w.upload.Name, w.buffer)
		return w.err
	}
	if w.err = w.putPart(); w.err != nil {
		return w.err
	}
	if w.err = w.bucket.CompleteUpload(w.ctx, w.upload, w.tags); w.err == nil {
		w.upload.ID = ""
	}
	return w.err
}

// Abort frees the parts written so far, if it can. After a successful Close it does nothing.
func (w *Writer) Abort() {
	if w.upload.ID != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), abortTimeout)
		defer cancel()
		_ = w.bucket.AbortUpload(ctx, w.upload)
	}
}
