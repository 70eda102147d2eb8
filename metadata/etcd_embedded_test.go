//go:build !servers

package metadata

import (
	"testing"

	"github.com/millrace/millrace/internal/embeddedetcd"
	"github.com/millrace/millrace/test/rig"
)

// startEtcd returns the URLs of a new etcd. Under the tag `servers` the same tests run on real processes.
func startEtcd(t *testing.T, quotaBytes int64) []string {
	etcd, err := embeddedetcd.Start(t.Context(), t.TempDir(), embeddedetcd.Options{Listen: "127.0.0.1:0", QuotaBytes: quotaBytes})
	rig.Must(t, err)
	t.Cleanup(etcd.Close)
	return []string{etcd.URL()}
}
