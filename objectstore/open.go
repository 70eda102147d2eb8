package objectstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/millrace/millrace/objectstore/internal/wire"
)

// probeTimeout bounds Open's first request, so that a wrong address is reported within seconds.
const probeTimeout = 6 * time.Second

// Encryption is how the store encrypts objects at rest.
type Encryption string

// The kinds of server-side encryption. Without one, the bucket's own default applies.
const (
	SSES3  Encryption = "sse-s3"
	SSEKMS Encryption = "sse-kms"
)

// Options adjusts Open. The zero value is fine.
type Options struct {
	// AccessKey and SecretKey replace the credentials from the environment. For Azure they are an account and its key.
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
		return nil, fmt.Errorf("the store URL is malformed: %s", urlForms()) // the parser's error would repeat any secret in it
	}
	driver := drivers[u.Scheme]
	if u.User != nil {
		return nil, fmt.Errorf("the store URL holds credentials: remove them, and set %s", cmp.Or(driver.Credentials, awsCredentials))
	}
	b, err := driver.connect(ctx, u, options)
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
	if b = WithRetries(b, options.Retry); driver.DeletesSingly {
		b = deletingSingly{b}
	}
	if u.Scheme != "file" {
		b = newRemote(b)
	}
	return b, nil
}

func remedy(scheme string, err error) string {
	var certificate *tls.CertificateVerificationError
	switch {
	case errors.Is(err, ErrNoBucket):
		return "create the bucket, or correct its name"
	case errors.Is(err, wire.ErrClock):
		return "set this machine's clock, or the store's"
	case errors.Is(err, ErrDenied) && scheme == "file":
		return "give this user the right to read and write the directory"
	case errors.Is(err, ErrDenied):
		return "check " + drivers[scheme].Credentials + ", or the role, and that they may list, read, write and delete in the bucket"
	case errors.As(err, &certificate):
		return "check the host name, or supply the certificate of the store's authority"
	case scheme == "minio" && (errors.Is(err, http.ErrSchemeMismatch) || strings.Contains(err.Error(), "HTTP response to HTTPS")):
		return "add ?tls=false to the URL"
	case errors.Is(err, ErrRejected), errors.Is(err, ErrNotFound), errors.Is(err, wire.ErrNotTheStore):
		return "check the URL's region or account, and that it points at the port of the store's API"
	}
	return "check the address, and that the store is running and reachable"
}
