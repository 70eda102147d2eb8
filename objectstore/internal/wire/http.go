// Package wire holds what the back ends of package objectstore share.
package wire

import (
	"crypto/md5"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/millrace/millrace/internal/tlsfiles"
)

const (
	// ToEnd and PageSize are those of package objectstore.
	ToEnd    = -1
	PageSize = 1000

	dialTimeout = 3 * time.Second
	// idleConnections keeps enough connections open for a burst of uploads and read-ahead.
	idleConnections = 256
	// idleTimeout is below the 20 s after which S3 closes a connection, which would fail the next request.
	idleTimeout = 15 * time.Second
	// socketBufferBytes moves large bodies in few system calls.
	socketBufferBytes = 64 << 10
	// maxObjectBytes bounds the memory that a store's Content-Length can claim.
	maxObjectBytes = 2 << 30
)

// TuneTransport returns the settings that all HTTP back ends share.
func TuneTransport(caFile string) (func(*http.Transport), error) {
	var roots *x509.CertPool
	if caFile != "" {
		pem, err := tlsfiles.Read(caFile)
		if err != nil {
			return nil, fmt.Errorf("read the store's CA file: %w", err)
		}
		if roots, err = x509.SystemCertPool(); err != nil {
			roots = x509.NewCertPool()
		}
		if !roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%q holds no certificate: supply the authority's, in PEM form", caFile)
		}
	}
	return func(t *http.Transport) {
		t.Proxy = http.ProxyFromEnvironment
		t.DialContext = (&net.Dialer{Timeout: dialTimeout}).DialContext
		t.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
		t.MaxIdleConns, t.MaxIdleConnsPerHost, t.IdleConnTimeout = idleConnections, idleConnections, idleTimeout
		t.WriteBufferSize, t.ReadBufferSize = socketBufferBytes, socketBufferBytes
		t.DisableCompression = true
	}, nil
}

// RangeHeader returns the Range for Get's arguments, or nothing for the whole object.
func RangeHeader(offset, length int64) string {
	switch {
	case offset < 0:
		return fmt.Sprintf("bytes=%d", offset)
	case length != ToEnd:
		return fmt.Sprintf("bytes=%d-%d", offset, offset+max(length, 1)-1) // HTTP has no empty range
	case offset > 0:
		return fmt.Sprintf("bytes=%d-", offset)
	}
	return ""
}

// ReadBody reads a response of the announced size, and returns at most length bytes of it.
func ReadBody(body io.ReadCloser, size, length int64) (data []byte, err error) {
	defer func() { _ = body.Close() }()
	switch {
	case size > maxObjectBytes:
		return nil, fmt.Errorf("%w: %d bytes are too many to read at once", ErrRejected, size)
	case size < 0:
		data, err = io.ReadAll(io.LimitReader(body, maxObjectBytes))
	default:
		data = make([]byte, size)
		_, err = io.ReadFull(body, data)
	}
	if err != nil {
		return nil, fmt.Errorf("read the body: %w", err)
	}
	if length != ToEnd {
		data = data[:min(length, int64(len(data)))]
	}
	return data, nil
}

// ContentMD5 lets the store refuse a body that was damaged on the way. Every S3-compatible store knows it.
func ContentMD5(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

// RoundTripper lets a function be an http.RoundTripper, and the AWS SDK's HTTP client.
type RoundTripper func(*http.Request) (*http.Response, error)

func (f RoundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
func (f RoundTripper) Do(r *http.Request) (*http.Response, error)        { return f(r) }

// ObservingDates tells observe, unless it is nil, the time by the store's clock.
func ObservingDates(send RoundTripper, observe func(time.Time, time.Duration)) RoundTripper {
	if observe == nil {
		return send
	}
	return func(request *http.Request) (*http.Response, error) {
		began := time.Now()
		response, err := send(request)
		// A cache repeats an old Date, and a gateway that fails gives its own.
		if err == nil && response.StatusCode < http.StatusInternalServerError && response.Header.Get("Age") == "" {
			if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
				observe(date, time.Since(began))
			}
		}
		return response, err
	}
}

// Transport is for a library that takes one whole.
func Transport(caFile string, observe func(time.Time, time.Duration)) (RoundTripper, error) {
	tune, err := TuneTransport(caFile)
	if err != nil {
		return nil, err
	}
	transport := new(http.Transport)
	tune(transport)
	return ObservingDates(transport.RoundTrip, observe), nil
}
