//go:build faults

package faults

import (
	"bytes"
	"context"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

type bucketFault int32

const (
	bucketSound bucketFault = iota
	bucketSlow
	bucketUnavailable
	// bucketCutsBodies drops the connection half way through an answer.
	bucketCutsBodies
	// bucketLies carries a write out, and reports that it failed.
	bucketLies
	// bucketWritesLate reports that a write failed, and carries it out seconds later.
	bucketWritesLate
)

// bucketProxy stands between one agent and the store.
type bucketProxy struct {
	addr, target string
	transport    http.Transport
	fault        atomic.Int32
	// percent is how many requests meet the fault.
	percent atomic.Int32
}

func startBucketProxy(t *testing.T, target string) *bucketProxy {
	p := &bucketProxy{target: target, transport: http.Transport{MaxIdleConnsPerHost: 16, DisableCompression: true}}
	server := httptest.NewServer(p)
	p.addr = server.Listener.Addr().String()
	t.Cleanup(server.Close)
	t.Cleanup(p.transport.CloseIdleConnections)
	return p
}

func (p *bucketProxy) set(fault bucketFault, percent int32) {
	p.percent.Store(percent)
	p.fault.Store(int32(fault))
}

func (p *bucketProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	// The request goes on even if the agent hangs up, and keeps its Host, which is signed.
	out := r.Clone(context.Background())
	out.RequestURI, out.URL.Scheme, out.URL.Host, out.Body = "", "http", p.target, http.NoBody
	if len(body) > 0 {
		out.Body = io.NopCloser(bytes.NewReader(body))
	}
	fault := bucketFault(p.fault.Load())
	if rand.Int32N(100) >= p.percent.Load() {
		fault = bucketSound
	}
	writes := r.Method != http.MethodGet && r.Method != http.MethodHead
	switch {
	case fault == bucketSlow:
		time.Sleep(rand.N(4 * time.Second))
	case fault == bucketUnavailable:
		refuse(w, http.StatusServiceUnavailable, "SlowDown")
		return
	case fault == bucketWritesLate && writes:
		time.AfterFunc(rand.N(6*time.Second), func() { _, _, _ = p.forward(out) })
		refuse(w, http.StatusInternalServerError, "InternalError")
		return
	}
	response, answer, err := p.forward(out)
	if err != nil || fault == bucketLies && writes {
		refuse(w, http.StatusInternalServerError, "InternalError")
		return
	}
	if fault == bucketCutsBodies && len(answer) == 0 {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	if fault == bucketCutsBodies {
		_, _ = w.Write(answer[:len(answer)/2])
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	_, _ = w.Write(answer)
}

func (p *bucketProxy) forward(r *http.Request) (*http.Response, []byte, error) {
	response, err := p.transport.RoundTrip(r)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response, body, err
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, "<Error><Code>"+code+"</Code><Message>an injected fault</Message></Error>")
}
