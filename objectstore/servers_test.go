//go:build servers

package objectstore_test

import (
	"crypto/rand"
	"net/http"
	"net/http/httputil"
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
