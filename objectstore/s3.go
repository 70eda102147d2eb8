package objectstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/millrace/millrace/objectstore/internal/wire"
)

const (
	defaultRegion = "us-east-1"
	// directoryBucketSuffix ends the name of every directory bucket, and of no other.
	directoryBucketSuffix = "--x-s3"
)

type s3Bucket struct {
	client     *s3.Client
	bucket     *string
	prefix     string
	encryption types.ServerSideEncryption
	kmsKeyID   *string
}

// unsignedPayload spares a SHA-256 of each body, which Content-MD5 already guards.
var unsignedPayload = s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)

func openS3(ctx context.Context, u *url.URL, options Options) (Bucket, error) {
	query, err := wire.Parameters(u, "region", "endpoint")
	if err != nil {
		return nil, err
	}
	if u.Host == "" || u.Port() != "" {
		return nil, errors.New("it names no bucket: write s3://bucket/prefix, and ?endpoint=http://host:port for a store other than AWS")
	}
	if strings.HasSuffix(u.Host, directoryBucketSuffix) {
		return nil, errors.New("it is an S3 Express directory bucket, which lists out of order: use a general purpose bucket")
	}
	endpoint, err := wire.Endpoint(query)
	if err != nil {
		return nil, err
	}
	b := &s3Bucket{bucket: &u.Host, kmsKeyID: optional(options.KMSKeyID)}
	if b.prefix, err = wire.KeyPrefix(u.Path); err != nil {
		return nil, err
	}
	b.encryption = map[Encryption]types.ServerSideEncryption{
		SSES3: types.ServerSideEncryptionAes256, SSEKMS: types.ServerSideEncryptionAwsKms,
	}[options.Encryption]

	cfg, err := loadAWSConfig(ctx, query.Get("region"), options)
	if err != nil {
		return nil, err
	}
	b.client = s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.Region = cmp.Or(o.Region, defaultRegion)
		o.Retryer = aws.NopRetryer{} // the SDK's retry quota runs dry in an outage; WithRetries has none
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.ContinueHeaderThresholdBytes = -1 // "Expect: 100-continue" costs a round trip
		o.APIOptions = append(o.APIOptions, leaveAcceptEncodingUnsigned)
		o.HTTPClient = checkingAnswers(wire.ObservingDates(o.HTTPClient.Do, options.DateObserver))
		if endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
		o.UsePathStyle = o.BaseEndpoint != nil
	})
	return b, nil
}

// leaveAcceptEncodingUnsigned drops the SDK's header. Google's store changes it on the way, which breaks the signature.
func leaveAcceptEncodingUnsigned(stack *middleware.Stack) error {
	_, _ = stack.Finalize.Remove("DisableAcceptEncodingGzip") // an operation without it is fine
	return nil
}

// checkByMD5Alone is for a request that needs a checksum, to which the SDK adds a CRC32 whatever its settings.
// Some stores refuse that, and older ones insist on Content-MD5.
func checkByMD5Alone(stack *middleware.Stack) error {
	_, _ = stack.Initialize.Remove("AWSChecksum:SetupInputContext") // a test notices if it is renamed
	return smithyhttp.AddContentChecksumMiddleware(stack)
}

func loadAWSConfig(ctx context.Context, region string, options Options) (aws.Config, error) {
	tune, err := wire.TuneTransport(options.CAFile)
	if err != nil {
		return aws.Config{}, err
	}
	load := []func(*config.LoadOptions) error{
		config.WithRegion(region),
		config.WithLogger(logging.Nop{}),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(tune)),
	}
	if options.AccessKey != "" {
		load = append(load, config.WithCredentialsProvider(
			credentials.NewStaticCredentialsProvider(options.AccessKey, options.SecretKey, "")))
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	cfg, err := config.LoadDefaultConfig(ctx, load...)
	if err != nil {
		return cfg, fmt.Errorf("%w: correct AWS_PROFILE or the AWS config file", err)
	}
	if _, err := cfg.Credentials.Retrieve(ctx); err != nil {
		return cfg, fmt.Errorf("%w: found no AWS credentials (%.200q): set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "+
			"or run under a role", ErrDenied, err.Error())
	}
	return cfg, nil
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func s3Error(err error) error {
	var (
		response *awshttp.ResponseError
		refusal  smithy.APIError
		network  *url.Error
		unsent   *smithyhttp.RequestSendError
	)
	switch {
	case errors.As(err, &refusal) && errors.As(err, &response):
		return wire.Classify(response.HTTPStatusCode(), refusal.ErrorCode(), refusal.ErrorMessage())
	case errors.As(err, &network):
		return network.Err
	case errors.As(err, &unsent):
		return unsent.Err
	}
	return err
}

func (b *s3Bucket) key(name string) *string { return aws.String(b.prefix + name) }

func (b *s3Bucket) put(ctx context.Context, name string, data []byte, ifNoneMatch string) error {
	_, err := b.client.PutObject(ctx, &s3.PutObjectInput{
		Bucket: b.bucket, Key: b.key(name), Body: bytes.NewReader(data), ContentMD5: aws.String(wire.ContentMD5(data)),
		IfNoneMatch: optional(ifNoneMatch), ServerSideEncryption: b.encryption, SSEKMSKeyId: b.kmsKeyID,
	}, unsignedPayload)
	return s3Error(err)
}

func (b *s3Bucket) Put(ctx context.Context, name string, data []byte) error {
	return b.put(ctx, name, data, "")
}

func (b *s3Bucket) PutIfAbsent(ctx context.Context, name string, data []byte) error {
	return b.put(ctx, name, data, "*")
}

func (b *s3Bucket) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	out, err := b.client.GetObject(ctx, &s3.GetObjectInput{
		Bucket: b.bucket, Key: b.key(name), Range: optional(wire.RangeHeader(offset, length)),
	})
	if err != nil {
		return nil, wire.Unless(s3Error(err), wire.ErrPastEnd)
	}
	size := int64(-1)
	if out.ContentLength != nil {
		size = *out.ContentLength
	}
	return wire.ReadBody(out.Body, size, length)
}

func (b *s3Bucket) ListPage(ctx context.Context, prefix, after string) (page []Object, more bool, err error) {
	in := &s3.ListObjectsV2Input{Bucket: b.bucket, Prefix: b.key(prefix), MaxKeys: aws.Int32(pageSize)}
	if after != "" {
		in.StartAfter = b.key(after)
	}
	return wire.ListPage(ctx, func(token string) (page []Object, more bool, next string, err error) {
		in.ContinuationToken = optional(token)
		out, err := b.client.ListObjectsV2(ctx, in)
		if err != nil {
			return nil, false, "", s3Error(err)
		}
		for _, o := range out.Contents {
			name := strings.TrimPrefix(aws.ToString(o.Key), b.prefix)
			page = append(page, Object{name, aws.ToInt64(o.Size), aws.ToTime(o.LastModified)})
		}
		return page, aws.ToBool(out.IsTruncated), aws.ToString(out.NextContinuationToken), nil
	})
}

func (b *s3Bucket) Delete(ctx context.Context, names ...string) error {
	for page := range slices.Chunk(names, pageSize) {
		objects := make([]types.ObjectIdentifier, len(page))
		for i, name := range page {
			objects[i].Key = b.key(name)
		}
		out, err := b.client.DeleteObjects(ctx, &s3.DeleteObjectsInput{
			Bucket: b.bucket, Delete: &types.Delete{Objects: objects, Quiet: aws.Bool(true)},
		}, s3.WithAPIOptions(checkByMD5Alone))
		if err != nil {
			return s3Error(err)
		}
		for _, failure := range out.Errors { // these come inside a 200
			if code := aws.ToString(failure.Code); code != "NoSuchKey" {
				return fmt.Errorf("the store kept %q: %s %.200q", aws.ToString(failure.Key), code, aws.ToString(failure.Message))
			}
		}
	}
	return nil
}

func (b *s3Bucket) StartUpload(ctx context.Context, name string) (Upload, error) {
	out, err := b.client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{
		Bucket: b.bucket, Key: b.key(name), ServerSideEncryption: b.encryption, SSEKMSKeyId: b.kmsKeyID,
	})
	if err != nil {
		return Upload{}, s3Error(err)
	}
	return Upload{name, aws.ToString(out.UploadId)}, nil
}

func (b *s3Bucket) PutPart(ctx context.Context, u Upload, number int, data []byte) (string, error) {
	out, err := b.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: b.bucket, Key: b.key(u.Name), UploadId: &u.ID, PartNumber: aws.Int32(int32(number)),
		Body: bytes.NewReader(data), ContentMD5: aws.String(wire.ContentMD5(data)),
	}, unsignedPayload)
	if err != nil {
		return "", s3Error(err)
	}
	return aws.ToString(out.ETag), nil
}

func (b *s3Bucket) CompleteUpload(ctx context.Context, u Upload, tags []string) error {
	parts := make([]types.CompletedPart, len(tags))
	for i := range tags {
		parts[i] = types.CompletedPart{PartNumber: aws.Int32(int32(i + 1)), ETag: &tags[i]}
	}
	_, err := b.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: b.bucket, Key: b.key(u.Name), UploadId: &u.ID, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	return s3Error(err)
}

func (b *s3Bucket) AbortUpload(ctx context.Context, u Upload) error {
	_, err := b.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: b.bucket, Key: b.key(u.Name), UploadId: &u.ID})
	return wire.Unless(s3Error(err), ErrNotFound)
}

// Uploads filters by prefix itself, since MinIO takes a prefix for an exact name.
func (b *s3Bucket) Uploads(ctx context.Context) (uploads []Upload, err error) {
	for in := (&s3.ListMultipartUploadsInput{Bucket: b.bucket}); ; {
		out, err := b.client.ListMultipartUploads(ctx, in)
		if err != nil {
			return nil, wire.Unless(s3Error(err), ErrNotFound)
		}
		for _, u := range out.Uploads {
			if name, ours := strings.CutPrefix(aws.ToString(u.Key), b.prefix); ours {
				uploads = append(uploads, Upload{name, aws.ToString(u.UploadId)})
			}
		}
		if !aws.ToBool(out.IsTruncated) {
			return uploads, nil
		}
		in.KeyMarker, in.UploadIdMarker = out.NextKeyMarker, out.NextUploadIdMarker
	}
}
