package compaction

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/objectstore"
)

const (
	// MarkerName is the object that ties a bucket to its cluster.
	MarkerName = "cluster.json"
	// maxMarkerBytes bounds the read of whatever lies under that name.
	maxMarkerBytes = 64 << 10
)

// Home is a bucket as the home of a cluster. It implements metadata.Bucket.
type Home struct {
	Bucket objectstore.Bucket
	// URL names the bucket in errors.
	URL string
}

// String returns the bucket's URL.
func (h Home) String() string { return h.URL }

// ReadNameplate returns nil if there is none.
func (h Home) ReadNameplate(ctx context.Context) (*metadata.Nameplate, error) {
	data, err := h.Bucket.Get(ctx, MarkerName, 0, maxMarkerBytes)
	if errors.Is(err, objectstore.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the cluster marker of bucket %s: %w", h, err)
	}
	var m metadata.Nameplate
	if err := json.Unmarshal(data, &m); err != nil || m.ClusterID == "" || m.Format == 0 {
		return nil, fmt.Errorf("%s in bucket %s is not a cluster marker: restore it, or give --store an unused prefix", MarkerName, h)
	}
	return &m, nil
}

// RequireMarker returns the marker of a bucket that must hold a cluster which this build can read.
func (h Home) RequireMarker(ctx context.Context) (metadata.Nameplate, error) {
	marker, err := h.ReadNameplate(ctx)
	switch {
	case err != nil:
		return metadata.Nameplate{}, err
	case marker == nil:
		return metadata.Nameplate{}, fmt.Errorf("bucket %s holds no cluster, as it has no %s: check --store", h, MarkerName)
	}
	return *marker, marker.Matches(*marker, h) // which checks its format
}

// CreateNameplate does nothing if there is one.
func (h Home) CreateNameplate(ctx context.Context, m metadata.Nameplate) error {
	if err := h.checkConditionalPuts(ctx); err != nil {
		return err
	}
	if err := h.writeMarker(ctx, m, h.Bucket.PutIfAbsent); !errors.Is(err, objectstore.ErrExists) {
		return err
	}
	return nil
}

// checkConditionalPuts refuses a store that ignores If-None-Match, on which recovery could not fence the backup.
func (h Home) checkConditionalPuts(ctx context.Context) error {
	name := "probe-" + rand.Text()
	if err := h.Bucket.Put(ctx, name, []byte{1}); err != nil {
		return fmt.Errorf("writing to bucket %s: %w: check that this user may write there", h, err)
	}
	again := h.Bucket.PutIfAbsent(ctx, name, []byte{2})
	if err := h.Bucket.Delete(ctx, name); err != nil {
		return fmt.Errorf("deleting from bucket %s: %w: check that this user may delete there", h, err)
	}
	if !errors.Is(again, objectstore.ErrExists) {
		return fmt.Errorf("bucket %s does not honour If-None-Match on PUT (%w): use a store that does", h, cmp.Or(again, errors.New("it overwrote an object")))
	}
	return nil
}

func (h Home) writeMarker(ctx context.Context, m metadata.Nameplate, put func(context.Context, string, []byte) error) error {
	data, err := json.Marshal(m)
	if err == nil {
		err = put(ctx, MarkerName, append(data, '\n'))
	}
	if err != nil {
		return fmt.Errorf("writing the cluster marker of bucket %s: %w: check that this user may write there", h, err)
	}
	return nil
}

// HoldsData reports whether there are objects of a cluster, the marker aside.
func (h Home) HoldsData(ctx context.Context) (bool, error) {
	for _, prefix := range []string{backupPrefix, segment.Intake.Prefix(), segment.Pack.Prefix(), segment.Sealed.Prefix()} {
		page, _, err := h.Bucket.ListPage(ctx, prefix, "")
		if err != nil {
			return false, fmt.Errorf("listing bucket %s: %w", h, err)
		}
		for _, object := range page {
			_, isBackup := parseBackupName(object.Name)
			if _, _, isData := segment.ParseName(object.Name); isData || isBackup {
				return true, nil
			}
		}
	}
	return false, nil
}
