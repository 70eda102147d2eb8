// Package gcs adds Google Cloud Storage to [objectstore.Open]. Import it for that effect:
//
//	import _ "github.com/millrace/millrace/objectstore/gcs"
//
// Its URL is gs://bucket/prefix?endpoint=URL. It uses Application Default Credentials, but sends none to an
// http:// endpoint, which can only be an emulator's.
//
// It is built on Google's client for the JSON API, since cloud.google.com/go/storage brings gRPC's xDS and
// Cloud Monitoring with it.
package gcs

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/url"
	"strings"
	"time"

	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"google.golang.org/api/storage/v1"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/objectstore/internal/wire"
)

const (
	form                = "gs://bucket/prefix"
	credentialsVariable = "GOOGLE_APPLICATION_CREDENTIALS"
	contentType         = "application/octet-stream"
)

func init() {
	objectstore.Register("gs", objectstore.Driver{Open: open, Form: form, Credentials: credentialsVariable, DeletesSingly: true})
}

type bucket struct {
	objects      *storage.ObjectsService
	name, prefix string
}

func open(ctx context.Context, u *url.URL, options objectstore.Options) (objectstore.Bucket, error) {
	query, err := wire.Parameters(u, "endpoint")
	switch {
	case err != nil:
		return nil, err
	case u.Host == "" || u.Port() != "":
		return nil, errors.New("it names no bucket: write " + form)
	case options.Encryption != "":
		return nil, errors.New("it encrypts every object unasked: drop the encryption, and make any key of your own the bucket's default")
	case options.AccessKey != "":
		return nil, errors.New("it takes no access key: set " + credentialsVariable)
	}
	b := &bucket{name: u.Host}
	if b.prefix, err = wire.KeyPrefix(u.Path); err != nil {
		return nil, err
	}
	endpoint, err := wire.Endpoint(query)
	if err != nil {
		return nil, err
	}
	transport, err := wire.Transport(options.CAFile, options.DateObserver)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: transport}
	if !strings.HasPrefix(endpoint, "http://") {
		if err := authorize(client); err != nil {
			return nil, err
		}
	}
	settings := []option.ClientOption{option.WithHTTPClient(client)}
	if endpoint != "" {
		settings = append(settings, option.WithEndpoint(strings.TrimSuffix(endpoint, "/")+"/storage/v1/"))
	}
	service, err := storage.NewService(ctx, settings...)
	if err != nil {
		return nil, err
	}
	b.objects = service.Objects
	return b, nil
}

func authorize(client *http.Client) error {
	found, err := credentials.DetectDefault(&credentials.DetectOptions{Scopes: []string{storage.DevstorageReadWriteScope}})
	if err != nil {
		return fmt.Errorf("%w: found no Google credentials (%.200q): set %s, or run under a service account",
			objectstore.ErrDenied, err.Error(), credentialsVariable)
	}
	return httptransport.AddAuthorizationMiddleware(client, found)
}

// explain takes a 404 to mean missing, if the store itself sent it.
func explain(err, missing error) error {
	var (
		refusal *googleapi.Error
		network *url.Error
	)
	switch {
	case errors.As(err, &network):
		return network.Err
	case !errors.As(err, &refusal):
		return err
	case refusal.Code != http.StatusNotFound:
		return wire.Classify(refusal.Code, "", refusal.Message)
	case refusal.Message == "":
		return wire.NotTheStore(refusal.Code)
	case strings.Contains(refusal.Message, "bucket does not exist"):
		return objectstore.ErrNoBucket
	}
	return missing
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// insert makes one request, whose checksum lets the store refuse a body that was damaged on the way.
func (b *bucket) insert(ctx context.Context, name string, data []byte) *storage.ObjectsInsertCall {
	sum := base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli)))
	return b.objects.Insert(b.name, &storage.Object{Name: b.prefix + name, Crc32c: sum}).
		Media(bytes.NewReader(data), googleapi.ChunkSize(0), googleapi.ContentType(contentType)).Context(ctx)
}

// stored refuses a success that names no object.
func stored(object *storage.Object, err error) error {
	if err == nil && object.Generation == 0 {
		return wire.NotTheStore(object.HTTPStatusCode)
	}
	return err
}

func (b *bucket) Put(ctx context.Context, name string, data []byte) error {
	return explain(stored(b.insert(ctx, name, data).Do()), objectstore.ErrNoBucket)
}

func (b *bucket) PutIfAbsent(ctx context.Context, name string, data []byte) error {
	return explain(stored(b.insert(ctx, name, data).IfGenerationMatch(0).Do()), objectstore.ErrNoBucket)
}

func (b *bucket) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	call, wanted := b.objects.Get(b.name, b.prefix+name).Context(ctx), wire.RangeHeader(offset, length)
	if wanted != "" {
		call.Header().Set("Range", wanted)
	}
	response, err := call.Download()
	if refusal, ok := errors.AsType[*googleapi.Error](err); ok && refusal.Code == http.StatusNotFound {
		// A download's 404 is plain text, as a proxy's is. That of the object's description is not.
		if _, err = b.objects.Get(b.name, b.prefix+name).Context(ctx).Do(); err == nil {
			err = errors.New("the object was not found, and then it was")
		}
	}
	if err != nil {
		return nil, wire.Unless(explain(err, objectstore.ErrNotFound), wire.ErrPastEnd)
	}
	if err := wire.CheckObject(response, wanted, "X-Goog-Generation"); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return wire.ReadBody(response.Body, response.ContentLength, length)
}

func (b *bucket) ListPage(ctx context.Context, prefix, after string) ([]objectstore.Object, bool, error) {
	return b.list(ctx, prefix, after, false)
}

// list returns either objects, or the staged parts of uploads.
func (b *bucket) list(ctx context.Context, prefix, after string, staged bool) ([]objectstore.Object, bool, error) {
	call := b.objects.List(b.name).Prefix(b.prefix+prefix).MaxResults(wire.PageSize).Context(ctx).
		Fields("kind", "nextPageToken", "items(name,size,updated)")
	if after != "" {
		call.StartOffset(b.prefix + after) // which is listed too
	}
	return wire.ListPage(ctx, func(token string) (page []objectstore.Object, more bool, next string, err error) {
		if token != "" {
			call.PageToken(token)
		}
		listing, err := call.Do()
		if err != nil {
			return nil, false, "", explain(err, objectstore.ErrNoBucket)
		}
		if listing.Kind != "storage#objects" {
			return nil, false, "", wire.NotTheStore(listing.HTTPStatusCode)
		}
		for _, item := range listing.Items {
			modified, err := time.Parse(time.RFC3339, item.Updated)
			if err != nil {
				return nil, false, "", fmt.Errorf("the time of %q: %w", item.Name, err)
			}
			if name := strings.TrimPrefix(item.Name, b.prefix); name != after && strings.HasPrefix(name, staging) == staged {
				page = append(page, objectstore.Object{Name: name, Size: int64(item.Size), Modified: modified})
			}
		}
		return page, listing.NextPageToken != "", listing.NextPageToken, nil
	})
}

func (b *bucket) Delete(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := explain(b.objects.Delete(b.name, b.prefix+name).Context(ctx).Do(), nil); err != nil {
			return err
		}
	}
	return nil
}
