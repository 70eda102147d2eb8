package gcs

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/api/storage/v1"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/objectstore/internal/wire"
)

// An upload's parts are objects, named .staging/ID/TAG/NAME, which the store composes into one.

const (
	staging = wire.StagingFolder + "/"
	// maxSources is how many objects the store composes in one request.
	maxSources = 32
)

func partName(u objectstore.Upload, tag string) string {
	return staging + u.ID + "/" + tag + "/" + u.Name
}

func (b *bucket) StartUpload(_ context.Context, name string) (objectstore.Upload, error) {
	return objectstore.Upload{Name: name, ID: rand.Text()}, nil
}

func (b *bucket) PutPart(ctx context.Context, u objectstore.Upload, number int, data []byte) (string, error) {
	tag := fmt.Sprint(number)
	return tag, b.Put(ctx, partName(u, tag), data)
}

func (b *bucket) CompleteUpload(ctx context.Context, u objectstore.Upload, tags []string) error {
	for len(tags) > maxSources {
		joined := fmt.Sprint("all-but-", len(tags)-maxSources)
		if err := b.compose(ctx, partName(u, joined), u, tags[:maxSources]); err != nil {
			return err
		}
		tags = slices.Concat([]string{joined}, tags[maxSources:])
	}
	if err := b.compose(ctx, u.Name, u, tags); err != nil {
		return err
	}
	_ = b.AbortUpload(ctx, u) // the object is there, and Uploads finds what is left
	return nil
}

func (b *bucket) compose(ctx context.Context, name string, u objectstore.Upload, tags []string) error {
	request := &storage.ComposeRequest{Destination: &storage.Object{ContentType: contentType}}
	for _, tag := range tags {
		request.SourceObjects = append(request.SourceObjects, &storage.ComposeRequestSourceObjects{Name: b.prefix + partName(u, tag)})
	}
	return explain(stored(b.objects.Compose(b.name, b.prefix+name, request).Context(ctx).Do()), objectstore.ErrNotFound)
}

func (b *bucket) AbortUpload(ctx context.Context, u objectstore.Upload) error {
	names, err := b.parts(ctx, staging+u.ID+"/")
	if err != nil {
		return err
	}
	return b.Delete(ctx, names...)
}

func (b *bucket) Uploads(ctx context.Context) (uploads []objectstore.Upload, err error) {
	names, err := b.parts(ctx, staging)
	for _, name := range names {
		if fields := strings.SplitN(name, "/", 4); len(fields) == 4 {
			uploads = append(uploads, objectstore.Upload{Name: fields[3], ID: fields[1]})
		}
	}
	return slices.Compact(uploads), err
}

func (b *bucket) parts(ctx context.Context, prefix string) (names []string, err error) {
	for after, more := "", true; more; {
		var page []objectstore.Object
		if page, more, err = b.list(ctx, prefix, after, true); err != nil {
			return nil, err
		}
		for _, part := range page {
			after, names = part.Name, append(names, part.Name)
		}
	}
	return names, nil
}
