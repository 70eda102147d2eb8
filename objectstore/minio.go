package objectstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/millrace/millrace/objectstore/internal/wire"
)

type minioBucket struct {
	core       *minio.Core
	send       wire.RoundTripper
	connect    func(wire.RoundTripper) (*minio.Core, error)
	bucket     string
	prefix     string
	encryption encrypt.ServerSide
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func openMinIO(_ context.Context, u *url.URL, options Options) (Bucket, error) {
	query, err := wire.Parameters(u, "tls", "region")
	if err != nil {
		return nil, err
	}
	secure, err := strconv.ParseBool(cmp.Or(query.Get("tls"), "true"))
	if err != nil {
		return nil, errors.New("its tls parameter is malformed: write tls=true or tls=false")
	}
	bucket, path, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
	if u.Host == "" || s3utils.CheckValidBucketName(bucket) != nil {
		return nil, errors.New("it lacks a host or a valid bucket name: write minio://host:port/bucket/prefix")
	}
	b := &minioBucket{bucket: bucket}
	if b.prefix, err = wire.KeyPrefix(path); err != nil {
		return nil, err
	}
	switch options.Encryption {
	case SSES3:
		b.encryption = encrypt.NewSSE()
	case SSEKMS:
		if b.encryption, err = encrypt.NewSSEKMS(options.KMSKeyID, nil); err != nil {
			return nil, err
		}
	}
	transport, err := wire.Transport(options.CAFile, options.DateObserver)
	if err != nil {
		return nil, err
	}
	creds := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.EnvMinio{}})
	if options.AccessKey != "" {
		creds = credentials.NewStaticV4(options.AccessKey, options.SecretKey, "")
	}
	region := cmp.Or(query.Get("region"), defaultRegion)
	b.send = checkingAnswers(byStoresClock(transport, creds, region))
	b.connect = func(send wire.RoundTripper) (*minio.Core, error) {
		return minio.NewCore(u.Host, &minio.Options{
			Creds: creds, Secure: secure, Transport: send, BucketLookup: minio.BucketLookupPath, Region: region, MaxRetries: 1,
		})
	}
	b.core, err = b.connect(b.send)
	return b, err
}

func minioError(err error) error {
	var (
		refusal minio.ErrorResponse
		network *url.Error
	)
	switch {
	case errors.As(err, &refusal):
		return wire.Classify(refusal.StatusCode, refusal.Code, refusal.Message)
	case errors.As(err, &network):
		return network.Err
	}
	return err
}

const checksumHeader = "X-Amz-Checksum-Crc32c"

// checksumOf is a CRC-32C, which MinIO checks, and which costs a fraction of an MD5.
func checksumOf(data []byte) string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli)))
}

func (b *minioBucket) put(ctx context.Context, name string, data []byte, ifAbsent bool) error {
	options := minio.PutObjectOptions{
		ServerSideEncryption: b.encryption, DisableContentSha256: true,
		UserMetadata: map[string]string{checksumHeader: checksumOf(data)},
	}
	if ifAbsent {
		options.SetMatchETagExcept("*")
	}
	_, err := b.core.PutObject(ctx, b.bucket, b.prefix+name, bytes.NewReader(data), int64(len(data)), "", "", options)
	return minioError(err)
}

func (b *minioBucket) Put(ctx context.Context, name string, data []byte) error {
	return b.put(ctx, name, data, false)
}

func (b *minioBucket) PutIfAbsent(ctx context.Context, name string, data []byte) error {
	return b.put(ctx, name, data, true)
}

func (b *minioBucket) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	var options minio.GetObjectOptions
	if header := wire.RangeHeader(offset, length); header != "" {
		options.Set("Range", header)
	}
	body, info, _, err := b.core.GetObject(ctx, b.bucket, b.prefix+name, options)
	if err != nil {
		return nil, wire.Unless(minioError(err), wire.ErrPastEnd)
	}
	return wire.ReadBody(body, info.Size, length)
}

func (b *minioBucket) ListPage(ctx context.Context, prefix, after string) (page []Object, more bool, err error) {
	// The client's call for a single page takes no context, so it gets a client whose requests all have this one.
	core, err := b.connect(func(r *http.Request) (*http.Response, error) { return b.send(r.WithContext(ctx)) })
	if err != nil {
		return nil, false, err
	}
	if after != "" {
		after = b.prefix + after
	}
	return wire.ListPage(ctx, func(token string) (page []Object, more bool, next string, err error) {
		out, err := core.ListObjectsV2(b.bucket, b.prefix+prefix, after, token, "", pageSize)
		for _, o := range out.Contents {
			page = append(page, Object{strings.TrimPrefix(o.Key, b.prefix), o.Size, o.LastModified})
		}
		return page, out.IsTruncated, out.NextContinuationToken, minioError(err)
	})
}

func (b *minioBucket) Delete(ctx context.Context, names ...string) error {
	objects := make([]minio.ObjectInfo, len(names))
	for i, name := range names {
		objects[i].Key = b.prefix + name
	}
	results, err := b.core.RemoveObjectsWithIter(ctx, b.bucket, slices.Values(objects), minio.RemoveObjectsOptions{})
	if err != nil {
		return minioError(err)
	}
	for result := range results {
		if err := wire.Unless(minioError(result.Err), ErrNotFound); err != nil {
			return fmt.Errorf("the store kept %q: %w", result.ObjectName, err)
		}
	}
	return ctx.Err()
}

func (b *minioBucket) StartUpload(ctx context.Context, name string) (Upload, error) {
	id, err := b.core.NewMultipartUpload(ctx, b.bucket, b.prefix+name, minio.PutObjectOptions{
		ServerSideEncryption: b.encryption, UserMetadata: map[string]string{"X-Amz-Checksum-Algorithm": "CRC32C"},
	})
	return Upload{name, id}, minioError(err)
}

// PutPart gives the checksum and the ETag as its tag, since both are needed again.
func (b *minioBucket) PutPart(ctx context.Context, u Upload, number int, data []byte) (string, error) {
	sum := checksumOf(data)
	part, err := b.core.PutObjectPart(ctx, b.bucket, b.prefix+u.Name, u.ID, number, bytes.NewReader(data), int64(len(data)),
		minio.PutObjectPartOptions{CustomHeader: http.Header{checksumHeader: {sum}}, DisableContentSha256: true})
	return sum + " " + part.ETag, minioError(err)
}

func (b *minioBucket) CompleteUpload(ctx context.Context, u Upload, tags []string) error {
	parts := make([]minio.CompletePart, len(tags))
	for i, tag := range tags {
		sum, etag, _ := strings.Cut(tag, " ")
		parts[i] = minio.CompletePart{PartNumber: i + 1, ETag: etag, ChecksumCRC32C: sum}
	}
	_, err := b.core.CompleteMultipartUpload(ctx, b.bucket, b.prefix+u.Name, u.ID, parts, minio.PutObjectOptions{})
	return minioError(err)
}

func (b *minioBucket) AbortUpload(ctx context.Context, u Upload) error {
	return wire.Unless(minioError(b.core.AbortMultipartUpload(ctx, b.bucket, b.prefix+u.Name, u.ID)), ErrNotFound)
}

// Uploads filters by prefix itself, since MinIO takes a prefix for an exact name.
func (b *minioBucket) Uploads(ctx context.Context) (uploads []Upload, err error) {
	for key, id := "", ""; ; {
		page, err := b.core.ListMultipartUploads(ctx, b.bucket, "", key, id, "", pageSize)
		if err != nil {
			return nil, wire.Unless(minioError(err), ErrNotFound)
		}
		for _, u := range page.Uploads {
			if name, ours := strings.CutPrefix(u.Key, b.prefix); ours {
				uploads = append(uploads, Upload{name, u.UploadID})
			}
		}
		if !page.IsTruncated {
			return uploads, nil
		}
		key, id = page.NextKeyMarker, page.NextUploadIDMarker
	}
}
