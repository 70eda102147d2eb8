package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/objectstore"
)

const (
	// NameplateName is the object that ties a bucket to its cluster.
	NameplateName = "cluster.json"
	// maxNameplateBytes bounds the read of whatever lies under that name.
	maxNameplateBytes = 64 << 10
)

// Nameplate reads and writes the object that says which cluster a bucket belongs to.
type Nameplate struct {
	Bucket objectstore.Bucket
	// URL names the bucket in errors.
	URL string
}

// String returns the bucket's URL.
func (n Nameplate) String() string { return n.URL }

// ReadNameplate returns nil if there is none.
func (n Nameplate) ReadNameplate(ctx context.Context) (*metadata.Nameplate, error) {
	data, err := n.Bucket.Get(ctx, NameplateName, 0, maxNameplateBytes)
	if errors.Is(err, objectstore.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the nameplate of bucket %s: %w", n, err)
	}
	var m metadata.Nameplate
	if err := json.Unmarshal(data, &m); err != nil || m.ClusterID == "" || m.Format == 0 {
		return nil, fmt.Errorf("%s in bucket %s is not a nameplate: restore it, or give --store an unused prefix", NameplateName, n)
	}
	return &m, nil
}

// Require returns the nameplate of a bucket that must hold a cluster which this build can read.
func (n Nameplate) Require(ctx context.Context) (metadata.Nameplate, error) {
	plate, err := n.ReadNameplate(ctx)
	switch {
	case err != nil:
		return metadata.Nameplate{}, err
	case plate == nil:
		return metadata.Nameplate{}, fmt.Errorf("bucket %s holds no cluster, as it has no %s: check --store", n, NameplateName)
	}
	return *plate, plate.Matches(*plate, n) // which checks its format
}

// CreateNameplate does nothing if there is one.
func (n Nameplate) CreateNameplate(ctx context.Context, m metadata.Nameplate) error {
	if err := n.CheckListing(ctx); err != nil {
		return err
	}
	if err := n.CheckConditionalWrites(ctx); err != nil {
		return err
	}
	if err := n.write(ctx, m, n.Bucket.PutIfAbsent); !errors.Is(err, objectstore.ErrExists) {
		return err
	}
	return nil
}

func (n Nameplate) write(ctx context.Context, m metadata.Nameplate, put func(context.Context, string, []byte) error) error {
	if err := put(ctx, NameplateName, append(encodeNameplate(m), '\n')); err != nil {
		return fmt.Errorf("writing the nameplate of bucket %s: %w: check that this user may write there", n, err)
	}
	return nil
}

// HoldsData reports whether there are objects of a cluster, the nameplate aside.
func (n Nameplate) HoldsData(ctx context.Context) (bool, error) {
	prefixes := []string{Prefix}
	for _, kind := range segment.Kinds {
		prefixes = append(prefixes, kind.Prefix())
	}
	for _, prefix := range prefixes {
		page, _, err := n.Bucket.ListPage(ctx, prefix, "")
		if err != nil {
			return false, fmt.Errorf("listing bucket %s: %w", n, err)
		}
		for _, object := range page {
			_, isBackup := parseName(object.Name)
			if _, _, isData := segment.ParseName(object.Name); isData || isBackup {
				return true, nil
			}
		}
	}
	return false, nil
}

func encodeNameplate(m metadata.Nameplate) []byte {
	data, _ := json.Marshal(m) // a plain struct always does
	return data
}
