//go:build servers

package objectstore_test

import (
	"crypto/rand"
	"testing"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

func TestAcceptanceOnMinIO(t *testing.T) {
	server := rig.StartMinIO(t)
	keys := objectstore.Options{AccessKey: rig.AccessKey, SecretKey: rig.SecretKey}
	for name, url := range map[string]func(addr, prefix string) string{"s3": rig.S3URL, "minio": rig.MinIOURL} {
		t.Run(name, func(t *testing.T) {
			acceptance(t, func(t *testing.T) objectstore.Bucket { return open(t, url(server.Addr, rand.Text()), keys) })
			refuses(t, url(server.Addr, "p"), objectstore.Options{AccessKey: rig.AccessKey, SecretKey: "hunter2"}, "AWS_SECRET_ACCESS_KEY")
		})
	}
	for _, url := range httpURLs(server.Addr, "missing") {
		refuses(t, url, keys, "create the bucket")
	}
}
