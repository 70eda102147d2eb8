package backup_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/backup"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/objectstore"
	"github.com/millrace/millrace/test/rig"
	"github.com/millrace/millrace/test/sim"
)

// blindBucket lists nothing while it is told to.
type blindBucket struct {
	objectstore.Bucket
	blind bool
}

func (b *blindBucket) ListPage(ctx context.Context, prefix, after string) ([]objectstore.Object, bool, error) {
	if b.blind {
		return nil, false, nil
	}
	return b.Bucket.ListPage(ctx, prefix, after)
}

func TestAnEmptyListingIsNeverEnoughToDeleteOrOverwrite(t *testing.T) {
	t.Parallel()
	bucket := &blindBucket{Bucket: sim.DirectoryBucket(t)}
	c := sim.NewClusterOn(t, bucket)
	id := c.CreateTopic("t", 1)[0]
	c.Send(id, "a")
	c.Front.Settle()
	c.Recover() // which leaves the backup's first numbers free
	c.Front.Settle()
	c.Advance(6 * time.Hour)
	c.Front.Take(c.Front.Seal)
	intake := c.Names("intake/")
	nameplate, err := c.Nameplate().Require(t.Context())
	rig.Must(t, err)

	bucket.blind = true
	a := c.Join()
	_ = a.Backup.Write(t.Context())
	a.Take(a.Collect)
	rig.Must(t, bucket.Delete(t.Context(), backup.Name(1)))
	_, recoverErr := c.TryRecover()
	foundErr := c.Nameplate().CreateNameplate(t.Context(), metadata.Nameplate{Format: 1, ClusterID: "other", Incarnation: 1})
	if recoverErr == nil || foundErr == nil {
		t.Errorf("recovery gave %v, and founding a cluster %v", recoverErr, foundErr)
	}

	bucket.blind = false
	rig.Same(t, intake, c.Names("intake/"))
	now, err := c.Nameplate().Require(t.Context())
	rig.Must(t, err)
	rig.Same(t, nameplate, now)
}

func TestTheChainIsFoundBehindMillionsOfDeleteMarkers(t *testing.T) {
	t.Parallel()
	const live, perPage = 10_000_000, 1000
	var lists atomic.Int64
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if !query.Has("list-type") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		after, _ := strconv.Atoi(strings.TrimPrefix(query.Get("start-after"), backup.Prefix))
		token, _ := strconv.Atoi(query.Get("continuation-token"))
		var page string
		switch at := max(after, token); {
		case !strings.HasPrefix(query.Get("prefix"), backup.Prefix) || at >= live || lists.Add(1) > 50:
		case at+perPage >= live:
			page = "<Contents><Key>" + backup.Name(live) + "</Key></Contents>"
		default:
			page = fmt.Sprintf("<IsTruncated>true</IsTruncated><NextContinuationToken>%d</NextContinuationToken>", at+perPage)
		}
		_, _ = io.WriteString(w, "<ListBucketResult>"+page+"</ListBucketResult>")
	}))
	defer store.Close()
	bucket, err := objectstore.Open(t.Context(), "minio://"+store.Listener.Addr().String()+"/bucket?tls=false", objectstore.Options{AccessKey: "test", SecretKey: "test"})
	rig.Must(t, err)
	if _, err := backup.Load(t.Context(), bucket); !errors.Is(err, objectstore.ErrDenied) || !strings.Contains(err.Error(), backup.Name(live)) {
		t.Fatalf("after %d pages it did not ask for the last object: %v", lists.Load(), err)
	}
}
