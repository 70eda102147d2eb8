//go:build servers

package objectstore_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/rig/clouds"
)

func relayTo(addr string) http.Handler {
	return &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", addr }}
}

func TestGooglesAndAzuresStores(t *testing.T) {
	for scheme, start := range clouds.Start {
		t.Run(scheme, func(t *testing.T) {
			store := start(t)
			fresh := func(t *testing.T) objectstore.Bucket {
				b := open(t, store.URL(store.Addr, rand.Text()), objectstore.Options{})
				if scheme == "azblob" {
					return freesUploadsItself{b}
				}
				return b
			}
			t.Run("awkward answers", func(t *testing.T) { testAwkwardAnswers(t, store) })
			t.Run("many parts", func(t *testing.T) { testManyParts(t, fresh(t)) })
			acceptance(t, fresh)

			url := store.URL(store.Addr, "p")
			refuses(t, strings.Replace(url, "://"+rig.Bucket, "://missing", 1), objectstore.Options{}, "create the bucket")
			refuses(t, url+"&regoin=x", objectstore.Options{}, "unknown parameter")
			refuses(t, url, objectstore.Options{Encryption: objectstore.SSES3}, "drop the encryption")
			refuses(t, scheme+":///p", objectstore.Options{}, "write "+scheme+"://")
			if scheme == "azblob" {
				refuses(t, url, objectstore.Options{SecretKey: "aHVudGVyMg=="}, "check AZURE_STORAGE_KEY")
				refuses(t, url, objectstore.Options{SecretKey: "hunter2"}, "not base64")
				refuses(t, strings.Replace(url, "account=", "account=a/", 1), objectstore.Options{}, "AZURE_STORAGE_ACCOUNT")
			}
		})
	}
}

// testManyParts has more than Google composes at once.
func testManyParts(t *testing.T, b objectstore.Bucket) {
	upload, err := b.StartUpload(t.Context(), "long")
	rig.Must(t, err)
	var want string
	var tags []string
	for number := 1; number <= 70; number++ {
		tag, err := b.PutPart(t.Context(), upload, number, fmt.Appendln(nil, number))
		rig.Must(t, err)
		want, tags = want+fmt.Sprintln(number), append(tags, tag)
	}
	rig.Must(t, b.CompleteUpload(t.Context(), upload, tags))
	got, err := b.Get(t.Context(), "long", -1000, objectstore.ToEnd)
	rig.Must(t, err)
	rig.Same(t, want, string(got))
	left, err := b.Uploads(t.Context())
	rig.Must(t, err)
	rig.Same(t, 0, len(left))
}

func testAwkwardAnswers(t *testing.T, store clouds.Store) {
	var box atomic.Pointer[middlebox]
	var dates atomic.Int64
	options := oneAttempt
	options.DateObserver = func(time.Time, time.Duration) { dates.Add(1) }
	b := open(t, store.URL(serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answer := box.Load(); answer == nil || !(*answer)(w, r) {
			relayTo(store.Addr).ServeHTTP(w, r)
		}
	})), rand.Text()), options)
	rig.Must(t, b.Put(t.Context(), "a", []byte("abcdef")))
	rig.Same(t, 2, dates.Load())

	for _, status := range []int{http.StatusOK, http.StatusNotFound} {
		for _, body := range []string{"", "{}", "Not Found", "<html></html>"} {
			box.Store(new(answering(status, body)))
			_, getErr := b.Get(t.Context(), "a", 0, objectstore.ToEnd)
			_, _, listErr := b.ListPage(t.Context(), "", "")
			for i, err := range []error{getErr, listErr, b.Put(t.Context(), "b", nil)} {
				if err == nil || errors.Is(err, objectstore.ErrNotFound) {
					t.Errorf("request %d, answered by a proxy with %d %q, gave %v", i, status, body, err)
				}
			}
		}
	}
	box.Store(new(middlebox(func(_ http.ResponseWriter, r *http.Request) bool {
		r.Header.Del("Range") // Azure's is signed, and so it is refused
		r.Header.Del("X-Ms-Range")
		return false
	})))
	if got, err := b.Get(t.Context(), "a", 2, 2); err == nil {
		t.Errorf("an ignored range gave %q", got)
	}

	var query atomic.Value
	box.Store(new(middlebox(func(_ http.ResponseWriter, r *http.Request) bool { query.Store(r.URL.RawQuery); return false })))
	if listed(t, b, "", "somewhere"); !strings.Contains(query.Load().(string), "somewhere") {
		t.Errorf("the store is not told where to start: %s", query.Load())
	}
}

// secureServer returns the host:port of a server with TLS, and options that trust it.
func secureServer(t *testing.T, handler http.HandlerFunc) (string, objectstore.Options) {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	options := objectstore.Options{CAFile: filepath.Join(t.TempDir(), "ca.pem")}
	rig.Must(t, os.WriteFile(options.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return server.Listener.Addr().String(), options
}

// bearerOnly answers those who show the token that issueToken gives.
func bearerOnly(answer string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("X-Ms-Request-Id", "1"); r.Header.Get("Authorization") != "Bearer issued" {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = io.WriteString(w, answer)
	}
}

func issueToken(w http.ResponseWriter, _ *http.Request) {
	_, _ = fmt.Fprintf(w, `{"access_token": "issued", "token_type": "Bearer", "expires_in": 3600, "expires_on": "%d"}`, time.Now().Add(time.Hour).Unix())
}

func TestGooglesDefaultCredentials(t *testing.T) {
	addr, options := secureServer(t, bearerOnly(`{"kind": "storage#objects"}`))
	url := "gs://bucket?endpoint=https://" + addr
	refuses(t, url, options, "set GOOGLE_APPLICATION_CREDENTIALS")

	private, err := rsa.GenerateKey(rand.Reader, 2048)
	rig.Must(t, err)
	key := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(private)})
	account, err := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "test@example.com", "private_key": string(key), "token_uri": "http://" + serve(t, http.HandlerFunc(issueToken)),
	})
	rig.Must(t, err)
	file := filepath.Join(t.TempDir(), "account.json")
	rig.Must(t, os.WriteFile(file, account, 0o600))
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", file)
	open(t, url, options)
}

func TestAzuresDefaultCredentials(t *testing.T) {
	addr, options := secureServer(t, bearerOnly(`<EnumerationResults ContainerName="bucket"><Blobs/></EnumerationResults>`))
	url := "azblob://bucket?account=test&endpoint=https://" + addr
	t.Setenv("AZURE_STORAGE_KEY", "")
	refuses(t, url, options, "managed or workload identity")
	refuses(t, strings.Replace(url, "https:", "http:", 1), options, "only over TLS")

	// This is how App Service and Container Apps name their issuer.
	t.Setenv("IDENTITY_ENDPOINT", "http://"+serve(t, http.HandlerFunc(issueToken)))
	t.Setenv("IDENTITY_HEADER", "test")
	t.Setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
	open(t, url, options)
}
