package objectstore_test

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
)

func refuses(t *testing.T, url string, options objectstore.Options, want string) {
	t.Helper()
	_, err := objectstore.Open(t.Context(), url, options)
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("%s: got %v, want one line with %q", url, err, want)
	}
}

func TestOpenNamesCauseAndRemedy(t *testing.T) {
	addr := serve(t, fakeS3(t))
	hangsUp := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	for url, want := range map[string]string{
		"":                                    "write s3://",
		"ftp://bucket":                        "write s3://",
		"s3://key:hunter2@bucket":             "AWS_ACCESS_KEY_ID",
		"s3://key:hunter2@bucket/%zz":         "malformed",
		"s3://records--use1-az4--x-s3/p":      "general purpose bucket",
		"s3:///prefix":                        "names no bucket",
		"s3://bucket?regoin=x":                `unknown parameter "regoin"`,
		"s3://bucket?endpoint=" + addr:        "endpoint=https://",
		"minio://" + addr:                     "minio://host:port/bucket",
		"minio://" + addr + "/bucket/../x":    "prefix",
		"minio://" + addr + "/bucket?tls=no":  "tls=false",
		"minio://" + addr + "/bucket":         "add ?tls=false",
		"file://relative/path":                "three slashes",
		"file://" + t.TempDir() + "/mistyped": "create the directory",
	} {
		refuses(t, url, fakeKeys, want)
	}
	for _, url := range httpURLs(addr, "missing") {
		refuses(t, url, fakeKeys, "create the bucket")
	}
	for _, url := range httpURLs(hangsUp, "bucket") {
		refuses(t, url, fakeKeys, "running and reachable")
	}
	refuses(t, "file://"+t.TempDir(), objectstore.Options{Encryption: objectstore.SSES3}, "cannot encrypt")
	refuses(t, "file://"+t.TempDir(), objectstore.Options{KMSKeyID: "key"}, "set both")
}

func TestCustomAuthorityAndEncryption(t *testing.T) {
	store := fakeS3(t)
	var encrypted atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Amz-Server-Side-Encryption") == "aws:kms" && r.Header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id") == "key" {
			encrypted.Add(1)
		}
		if signature := r.Header.Get("Authorization"); strings.Contains(signature, "accept-encoding") {
			t.Errorf("Accept-Encoding is signed: %s", signature)
		}
		store.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	options := fakeKeys
	options.CAFile, options.Encryption, options.KMSKeyID = filepath.Join(t.TempDir(), "ca.pem"), objectstore.SSEKMS, "key"
	rig.Must(t, os.WriteFile(options.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))

	for _, url := range []string{"s3://bucket?endpoint=" + server.URL, "minio://" + server.Listener.Addr().String() + "/bucket"} {
		refuses(t, url, fakeKeys, "certificate of the store's authority")
		b := open(t, url, options)
		rig.Must(t, b.Put(t.Context(), "whole", []byte("x")))
		_, err := b.StartUpload(t.Context(), "in-parts")
		rig.Must(t, err)
		if n := encrypted.Swap(0); n != 2 {
			t.Errorf("%s: %d of 2 writes asked for encryption", url, n)
		}
	}
}

func TestDirectoryKeepsNamesInside(t *testing.T) {
	root := filepath.Join(t.TempDir(), "made", "on demand")
	b := open(t, "file://"+root, objectstore.Options{CreateDirectory: true})
	for _, name := range []string{"", ".", "../out", "/abs", "a//b", "a/", ".staging/x"} {
		if b.Put(t.Context(), name, nil) == nil || b.Delete(t.Context(), name) == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}
