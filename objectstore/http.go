package objectstore

import (
	"crypto/md5"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

const (
	defaultRegion = "us-east-1"
	dialTimeout   = 3 * time.Second
	// idleConnections keeps enough connections open for a burst of uploads and read-ahead.
	idleConnections = 256
	// idleTimeout is below the 20 s after which S3 closes a connection, which would fail the next request.
	idleTimeout = 15 * time.Second
	// socketBufferBytes moves large bodies in few system calls.
	socketBufferBytes = 64 << 10
	// maxObjectBytes bounds the memory that a store's Content-Length can claim.
	maxObjectBytes = 2 << 30
)

// tuneTransport returns the settings that both HTTP back ends share.
func tuneTransport(caFile string) (func(*http.Transport), error) {
	var roots *x509.CertPool
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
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

// keyPrefix turns a URL's path into what precedes every name: nothing, or a folder.
func keyPrefix(path string) (string, error) {
	if path = strings.Trim(path, "/"); path == "" {
		return "", nil
	}
	if checkName(path) != nil {
		return "", fmt.Errorf("the prefix %q has an empty part, or one that is . or ..: remove it", path)
	}
	return path + "/", nil
}

// rangeHeader returns the Range for Get's arguments, or nothing for the whole object.
func rangeHeader(offset, length int64) string {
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

// readBody reads a response of the announced size, and returns at most length bytes of it.
func readBody(body io.ReadCloser, size, length int64) (data []byte, err error) {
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

// contentMD5 lets the store refuse a body that was damaged on the way. Every S3-compatible store knows it.
func contentMD5(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

var (
	errPastEnd   = errors.New("the range starts past the object's end")
	errThrottled = errors.New("the store is overloaded")
	// errClock is worth a retry, which is signed by the store's clock.
	errClock = errors.New("this machine's clock is too far from the store's")
)

// classify turns a store's refusal into a sentinel where there is one. Any other error is worth a retry.
func classify(status int, code, message string) error {
	detail := fmt.Sprintf("the store answered %d %s %.200q", status, code, message)
	var sentinel error
	switch {
	case code == "NoSuchBucket":
		return ErrNoBucket
	case code == "NoSuchKey", code == "NoSuchUpload":
		return ErrNotFound
	case status == http.StatusPreconditionFailed:
		return ErrExists
	case status == http.StatusRequestedRangeNotSatisfiable:
		return errPastEnd
	case code == "RequestTimeTooSkewed":
		sentinel = errClock
	case status == http.StatusServiceUnavailable, status == http.StatusTooManyRequests:
		sentinel = errThrottled
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		sentinel = ErrDenied
	case code == "RequestTimeout", code == "ExpiredToken", code == "BadDigest", code == "IncompleteBody",
		code == "XAmzContentChecksumMismatch", status == http.StatusRequestTimeout, status == http.StatusConflict:
		return errors.New(detail)
	case status >= 300 && status < 500, status == http.StatusNotImplemented:
		sentinel = ErrRejected
	default:
		return errors.New(detail)
	}
	return fmt.Errorf("%w (%s)", sentinel, detail)
}

// unless returns err, or nil if it is the one that a caller expects.
func unless(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
