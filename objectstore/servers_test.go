//go:build servers

package objectstore_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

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

func TestAClockThatIsYearsBehindMinIOs(t *testing.T) {
	server := rig.StartMinIO(t)
	// No connection may outlive its request, or the false clock would stand still.
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", server.Addr },
	}
	addr := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		proxy.ServeHTTP(w, r)
	}))
	for _, url := range []string{rig.S3URL(addr, "s3"), rig.MinIOURL(addr, "minio")} {
		synctest.Test(t, func(t *testing.T) {
			for _, test := range []func(*testing.T, objectstore.Bucket){testRanges, testUploads} {
				b := open(t, url, objectstore.Options{AccessKey: rig.AccessKey, SecretKey: rig.SecretKey})
				test(t, b)
				rig.Must(t, b.Delete(t.Context(), listed(t, b, "", "")...))
			}
		})
	}
}

func TestAPartThatIsDamagedOnTheWayIsSentAgain(t *testing.T) {
	server := rig.StartMinIO(t)
	for _, url := range []func(addr, prefix string) string{rig.S3URL, rig.MinIOURL} {
		var damaged atomic.Bool
		addr := serve(t, &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			if r.Out.URL.Scheme, r.Out.URL.Host = "http", server.Addr; r.In.URL.Query().Has("partNumber") && !damaged.Swap(true) {
				r.Out.Body = io.NopCloser(strings.NewReader("wrong"))
			}
		}})
		b := open(t, url(addr, rand.Text()), objectstore.Options{AccessKey: rig.AccessKey, SecretKey: rig.SecretKey})
		upload, err := b.StartUpload(t.Context(), "a")
		rig.Must(t, err)
		tag, err := b.PutPart(t.Context(), upload, 1, []byte("right"))
		rig.Must(t, err)
		rig.Must(t, b.CompleteUpload(t.Context(), upload, []string{tag}))
		stored, err := b.Get(t.Context(), "a", 0, objectstore.ToEnd)
		rig.Must(t, err)
		rig.Same(t, "true right", fmt.Sprint(damaged.Load(), " ", string(stored)))
	}
}
