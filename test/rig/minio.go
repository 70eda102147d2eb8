package rig

import (
	"bytes"
	"context"
	"io"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// The credentials of every MinIO that the rig starts, and the bucket that it makes there.
const (
	AccessKey = "millrace-test"
	SecretKey = "millrace-test-secret"
	Bucket    = "millrace"
)

// MinIO is a running MinIO server. Addr is its host:port.
type MinIO struct {
	*Process
	Addr   string
	Client *minio.Client
}

// StartMinIO starts a server that holds one empty bucket, named Bucket.
func StartMinIO(t T) *MinIO {
	t.Helper()
	addr := FreeAddr(t)
	cmd := Command(t, "minio", "server", "--quiet", "--address", addr, "--certs-dir", t.TempDir(), t.TempDir())
	cmd.Env = append(cmd.Env, "MINIO_BROWSER=off", "MINIO_ROOT_USER="+AccessKey, "MINIO_ROOT_PASSWORD="+SecretKey)
	process := Start(t, "minio", cmd, answers200("http://"+addr+"/minio/health/cluster"))
	client, err := minio.New(addr, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, "")})
	Must(t, err)
	Eventually(t, "MinIO to make a bucket", func() error {
		return client.MakeBucket(context.Background(), Bucket, minio.MakeBucketOptions{})
	})
	return &MinIO{process, addr, client}
}

// StoreURL returns the value for --store that reaches a prefix of the bucket through the MinIO back end.
func (m *MinIO) StoreURL(prefix string) string { return MinIOURL(m.Addr, prefix) }

// MinIOURL is StoreURL for a server at addr, which may be a proxy's.
func MinIOURL(addr, prefix string) string {
	return "minio://" + addr + "/" + Bucket + "/" + prefix + "?tls=false"
}

// S3URL is MinIOURL for the S3 back end.
func S3URL(addr, prefix string) string {
	return "s3://" + Bucket + "/" + prefix + "?region=us-east-1&endpoint=http://" + addr
}

// Objects returns the ETags of what lies under a prefix, by name without it.
func (m *MinIO) Objects(prefix string) map[string]string {
	tags := map[string]string{}
	for object := range m.Client.ListObjectsIter(context.Background(), Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		Must(m.t, object.Err)
		tags[strings.TrimPrefix(object.Key, prefix)] = object.ETag
	}
	return tags
}

// Copy copies what lies under one prefix to another, as `aws s3 sync` does, except what is deleted meanwhile.
func (m *MinIO) Copy(from, to string) {
	for name := range m.Objects(from) {
		_, err := m.Client.CopyObject(context.Background(),
			minio.CopyDestOptions{Bucket: Bucket, Object: to + name}, minio.CopySrcOptions{Bucket: Bucket, Object: from + name})
		if minio.ToErrorResponse(err).Code != minio.NoSuchKey {
			Must(m.t, err)
		}
	}
}

// FlipBit damages an object, at a fraction of its length.
func (m *MinIO) FlipBit(name string, at float64) error {
	object, err := m.Client.GetObject(context.Background(), Bucket, name, minio.GetObjectOptions{})
	if err != nil {
		return err
	}
	data, err := io.ReadAll(object)
	if err == nil {
		data[int(at*float64(len(data)))] ^= 1
		_, err = m.Client.PutObject(context.Background(), Bucket, name, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
	}
	return err
}
