package azure

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/objectstore/internal/wire"
)

type bucket struct {
	container *container.Client
	prefix    string
}

func explain(err error) error {
	refusal, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return err
	}
	switch bloberror.Code(refusal.ErrorCode) {
	case bloberror.ContainerNotFound:
		return objectstore.ErrNoBucket
	case bloberror.BlobNotFound:
		return objectstore.ErrNotFound
	case bloberror.BlobAlreadyExists:
		return objectstore.ErrExists
	case bloberror.MD5Mismatch:
		return errors.New("the body was damaged on its way to the store")
	case bloberror.LeaseIDMissing: // a 412, which would pass for a name that is taken
		return fmt.Errorf("%w: somebody holds a lease on the blob", objectstore.ErrRejected)
	}
	if refusal.StatusCode == http.StatusNotFound {
		return wire.NotTheStore(refusal.StatusCode)
	}
	return wire.Classify(refusal.StatusCode, "", refusal.ErrorCode)
}

func (b *bucket) blob(name string) *blockblob.Client {
	return b.container.NewBlockBlobClient(b.prefix + name)
}

func checksum(data []byte) blob.TransferValidationType {
	sum := md5.Sum(data)
	return blob.TransferValidationTypeMD5(sum[:])
}

func (b *bucket) put(ctx context.Context, name string, data []byte, conditions *blob.AccessConditions) error {
	_, err := b.blob(name).Upload(ctx, streaming.NopCloser(bytes.NewReader(data)),
		&blockblob.UploadOptions{TransactionalValidation: checksum(data), AccessConditions: conditions})
	return explain(err)
}

func (b *bucket) Put(ctx context.Context, name string, data []byte) error {
	return b.put(ctx, name, data, nil)
}

func (b *bucket) PutIfAbsent(ctx context.Context, name string, data []byte) error {
	return b.put(ctx, name, data, &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)}})
}

func (b *bucket) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	if offset < 0 { // Azure has no range that counts from the end
		properties, err := b.blob(name).GetProperties(ctx, nil)
		if err != nil {
			return nil, explain(err)
		}
		offset = max(0, value(properties.ContentLength)+offset)
	}
	wanted := blob.HTTPRange{Offset: offset}
	if length != objectstore.ToEnd {
		wanted.Count = max(length, 1) // zero would mean all
	}
	var response *http.Response
	_, err := b.blob(name).DownloadStream(policy.WithCaptureResponse(ctx, &response), &blob.DownloadStreamOptions{Range: wanted})
	if err != nil {
		return nil, wire.Unless(explain(err), wire.ErrPastEnd)
	}
	if err := wire.CheckObject(response, wire.RangeHeader(offset, length), "ETag"); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return wire.ReadBody(response.Body, response.ContentLength, length)
}

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

func (b *bucket) ListPage(ctx context.Context, prefix, after string) ([]objectstore.Object, bool, error) {
	if after > prefix {
		ctx = context.WithValue(ctx, startFrom{}, b.prefix+after) // which is listed too
	}
	return wire.ListPage(ctx, func(token string) (page []objectstore.Object, more bool, next string, err error) {
		options := &container.ListBlobsFlatOptions{Prefix: new(b.prefix + prefix), MaxResults: new(int32(wire.PageSize))}
		if token != "" {
			options.Marker = &token
		}
		listing, err := b.container.NewListBlobsFlatPager(options).NextPage(ctx)
		if err != nil {
			return nil, false, "", explain(err)
		}
		if listing.ContainerName == nil {
			return nil, false, "", wire.NotTheStore(http.StatusOK)
		}
		for _, item := range value(listing.Segment).BlobItems {
			if name, is := strings.TrimPrefix(value(item.Name), b.prefix), value(item.Properties); name > after {
				page = append(page, objectstore.Object{Name: name, Size: value(is.ContentLength), Modified: value(is.LastModified)})
			}
		}
		next = value(listing.NextMarker)
		return page, next != "", next, nil
	})
}

func (b *bucket) Delete(ctx context.Context, names ...string) error {
	for _, name := range names {
		_, err := b.blob(name).Delete(ctx, &blob.DeleteOptions{DeleteSnapshots: new(blob.DeleteSnapshotsOptionTypeInclude)})
		if err := wire.Unless(explain(err), objectstore.ErrNotFound); err != nil {
			return err
		}
	}
	return nil
}

// An upload's parts are the uncommitted blocks of its blob. Azure discards those after a week, and the only ways to
// do so sooner would also delete or create the blob. So there is nothing to list or to abort.

func (b *bucket) StartUpload(_ context.Context, name string) (objectstore.Upload, error) {
	return objectstore.Upload{Name: name, ID: rand.Text()}, nil
}

func (b *bucket) PutPart(ctx context.Context, u objectstore.Upload, number int, data []byte) (string, error) {
	id := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%s-%06d", u.ID, number)) // all of a blob's must be of one length
	_, err := b.blob(u.Name).StageBlock(ctx, id, streaming.NopCloser(bytes.NewReader(data)), &blockblob.StageBlockOptions{TransactionalValidation: checksum(data)})
	return id, explain(err)
}

func (b *bucket) CompleteUpload(ctx context.Context, u objectstore.Upload, tags []string) error {
	_, err := b.blob(u.Name).CommitBlockList(ctx, tags, nil)
	return explain(err)
}

func (b *bucket) AbortUpload(context.Context, objectstore.Upload) error { return nil }

func (b *bucket) Uploads(context.Context) ([]objectstore.Upload, error) { return nil, nil }
