package objectstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// probeTimeout bounds Open's first request, so that a wrong address is reported within seconds.
const probeTimeout = 6 * time.Second

const urlForms = "write s3://bucket/prefix, minio://host:port/bucket/prefix or file:///directory"

// Encryption is how the store encrypts objects at rest.
type Encryption string

// The kinds of server-side encryption. Without one, the bucket's own default applies.
const (
	SSES3  Encryption = "sse-s3"
	SSEKMS Encryption = "sse-kms"
)

// Options adjusts Open. The zero value is fine.
type Options struct {
	// AccessKey and SecretKey replace the credentials from the environment.
	AccessKey, SecretKey string
	// CAFile names a PEM file of authorities to trust besides the system's.
	CAFile string
	// Encryption asks the store to encrypt each object.
	Encryption Encryption
	// KMSKeyID picks the key for SSEKMS, in place of the store's default one.
	KMSKeyID string
	// CreateDirectory makes a file:// store that is missing. Buckets are never created.
	CreateDirectory bool
	// Retry bounds each request.
	Retry RetryPolicy
	// Observer, if set, is told of every attempt.
	Observer Observer
	// DateObserver, if set, is told the time by the store's own clock. A directory has none.
	DateObserver DateObserver
}

func (o Options) check() error {
	switch {
	case o.Encryption != "" && o.Encryption != SSES3 && o.Encryption != SSEKMS:
		return fmt.Errorf("unknown encryption %q: use %s or %s", o.Encryption, SSES3, SSEKMS)
	case o.KMSKeyID != "" && o.Encryption != SSEKMS:
		return fmt.Errorf("a KMS key has no effect without encryption %s: set both, or neither", SSEKMS)
	}
	return nil
}

// Open connects to the store at a URL, and checks that it can be listed. The Bucket it returns retries
// and times out by itself, and across a network it hedges slow reads and paces deletes.
// An error is one line, with the cause and what to do.
func Open(ctx context.Context, storeURL string, options Options) (Bucket, error) {
	u, err := url.Parse(storeURL)
	if err != nil {
		return nil, fmt.Errorf("the store URL is malformed: %s", urlForms) // the parser's error would repeat any secret in it
	}
	if u.User != nil {
		return nil, errors.New("the store URL holds credentials: remove them, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	b, err := connect(ctx, u, options)
	if err != nil {
		u.RawQuery = ""
		return nil, fmt.Errorf("store %q: %w", u, err)
	}
	if options.Observer != nil {
		b = WithObserver(b, options.Observer)
	}
	probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if _, _, err := WithRetries(b, RetryPolicy{}).ListPage(probeCtx, "probe/", ""); err != nil {
		return nil, fmt.Errorf("store %q: %w: %s", storeURL, errors.Unwrap(err), remedy(u.Scheme, err))
	}
	if b = WithRetries(b, options.Retry); u.Scheme != "file" {
		b = newRemote(b)
	}
	return b, nil
}

func connect(ctx context.Context, u *url.URL, options Options) (Bucket, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	switch u.Scheme {
	case "s3":
		return openS3(ctx, u, options)
	case "minio":
		return openMinIO(u, options)
	case "file":
		return openDirectory(u, options)
	}
	return nil, fmt.Errorf("unknown kind of store: %s", urlForms)
}

// parameters returns u's query, and refuses a mistyped name rather than ignore it.
func parameters(u *url.URL, known ...string) (url.Values, error) {
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("its parameters are malformed: write ?name=value&name=value")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown parameter %q: %s:// takes only %q", name, u.Scheme, known)
		}
	}
	return query, nil
}

func remedy(scheme string, err error) string {
	var certificate *tls.CertificateVerificationError
	switch {
	case errors.Is(err, ErrNoBucket):
		return "create the bucket, or correct its name"
	case errors.Is(err, errClock):
		return "set this machine's clock, or the store's"
	case errors.Is(err, ErrDenied) && scheme == "file":
		return "give this user the right to read and write the directory"
	case errors.Is(err, ErrDenied):
		return "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the role, and that they may list, read, write and delete in the bucket"
	case errors.As(err, &certificate):
		return "check the host name, or supply the certificate of the store's authority"
	case scheme == "minio" && (errors.Is(err, http.ErrSchemeMismatch) || strings.Contains(err.Error(), "HTTP response to HTTPS")):
		return "add ?tls=false to the URL"
	case errors.Is(err, ErrRejected), errors.Is(err, ErrNotFound), errors.Is(err, errNotTheStore):
		return "check the URL's region, and that it points at the store's S3 port"
	}
	return "check the address, and that the store is running and reachable"
}
