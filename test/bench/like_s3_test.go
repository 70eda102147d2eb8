//go:build bench

package bench

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"
)

// What the simulated S3 adds to MinIO.
const (
	firstByte      = 25 * time.Millisecond
	slowEvery      = 100
	slowFactor     = 10
	bytesPerSecond = 80 << 20
)

// likeS3 starts a proxy to MinIO that is about as slow as S3, and returns its address.
func likeS3(t *testing.T, minio string) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: minio})
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}
	proxy.ErrorLog = log.New(io.Discard, "", 0) // hedged uploads are cancelled on purpose
	proxy.ModifyResponse = func(r *http.Response) error {
		r.Body = &paced{ReadCloser: r.Body}
		return nil
	}
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		wait := firstByte
		if requests.Add(1)%slowEvery == 0 {
			wait *= slowFactor
		}
		time.Sleep(wait)
		r.Body = &paced{ReadCloser: r.Body}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// paced is a body that comes no faster than one connection to S3.
type paced struct {
	io.ReadCloser
	began time.Time
	bytes int
}

func (p *paced) Read(into []byte) (int, error) {
	if p.began.IsZero() {
		p.began = time.Now()
	}
	n, err := p.ReadCloser.Read(into)
	p.bytes += n
	time.Sleep(time.Until(p.began.Add(time.Duration(float64(p.bytes) / bytesPerSecond * float64(time.Second)))))
	return n, err
}
