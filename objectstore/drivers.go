package objectstore

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

const awsCredentials = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

// Driver is a kind of store.
type Driver struct {
	// Open returns a Bucket that tries each request once. Package objectstore adds retries and time-outs.
	Open func(context.Context, *url.URL, Options) (Bucket, error)
	// Form shows its URL in errors, and Credentials names the variables that hold them.
	Form, Credentials string
	// DeletesSingly says that each deletion is a request, so that Delete is to be given one name at a time.
	DeletesSingly bool
}

var drivers = map[string]Driver{
	"s3":    {Open: openS3, Form: "s3://bucket/prefix", Credentials: awsCredentials},
	"minio": {Open: openMinIO, Form: "minio://host:port/bucket/prefix", Credentials: awsCredentials},
	"file":  {Open: openDirectory, Form: "file:///directory"},
}

// Register teaches Open a scheme. Call it only from an init function. It panics if the scheme is taken.
func Register(scheme string, driver Driver) {
	if _, taken := drivers[scheme]; taken {
		panic("objectstore: the scheme " + scheme + " is registered twice")
	}
	drivers[scheme] = driver
}

func urlForms() string {
	var forms []string
	for _, scheme := range slices.Backward(slices.Sorted(maps.Keys(drivers))) { // S3 first
		forms = append(forms, drivers[scheme].Form)
	}
	return "write " + strings.Join(forms, " or ")
}

func (d Driver) connect(ctx context.Context, u *url.URL, options Options) (Bucket, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	if d.Open == nil {
		return nil, fmt.Errorf("unknown kind of store: %s", urlForms())
	}
	return d.Open(ctx, u, options)
}

// deletesAtOnce comes near deletesPerSecond on a store that takes 30 ms for each.
const deletesAtOnce = 32

// deletingSingly gives each deletion its own attempts and time-out.
type deletingSingly struct{ Bucket }

func (d deletingSingly) Delete(ctx context.Context, names ...string) error {
	deletes, ctx := errgroup.WithContext(ctx)
	deletes.SetLimit(deletesAtOnce)
	for _, name := range names {
		deletes.Go(func() error { return d.Bucket.Delete(ctx, name) })
	}
	return deletes.Wait()
}
