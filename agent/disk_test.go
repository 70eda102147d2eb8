package agent_test

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/test/rig"
)

const diskBytes = 50 << 20

// shrinkDisk puts the bucket of a dev broker on a disk of diskBytes.
func shrinkDisk(t *testing.T) {
	real := *agent.FreeBytes
	t.Cleanup(func() { *agent.FreeBytes = real })
	*agent.FreeBytes = func(dir string) int64 {
		free := int64(diskBytes)
		_ = filepath.Walk(filepath.Join(dir, "bucket"), func(_ string, file fs.FileInfo, err error) error {
			if err == nil {
				free -= file.Size()
			}
			return nil
		})
		return free
	}
}

func TestSpoolsLeaveThatRoomToo(t *testing.T) {
	shrinkDisk(t)
	dir := t.TempDir()
	n := (&fleet{TB: t}).start(func(c *agent.Config) { c.DataDir, c.Store, c.Etcd.URLs = dir, "", nil })
	n.createTopic("orders", 1)
	n.makeQuick("orders")
	resume := n.failPuts("spools/")
	w, value := n.dial(), make([]byte, 100<<10)
	var err error
	for written := 0; err == nil && written < diskBytes/2; written += len(value) {
		_, _ = rand.Read(value)
		_, err = w.produce("orders", record.Anonymous, string(value))
	}
	resume()
	rig.Eventually(t, "the spools", func() error { return rig.Differs(0, n.metric("millrace_quick_resting_bytes")) })
	if free := (*agent.FreeBytes)(dir); free < 32<<20 {
		t.Errorf("%d MiB are free, and the last write got %v", free>>20, err)
	}
}

func TestRecordsLeaveRoomOnDevsDiskToDeleteThem(t *testing.T) {
	shrinkDisk(t)
	n := (&fleet{TB: t}).startDev()
	n.createTopic("orders", 1)
	w, value := n.dial(), make([]byte, 900<<10)
	_, _ = rand.Read(value)
	var err error
	for written := 0; err == nil && written < diskBytes; written += len(value) {
		_, err = w.produce("orders", record.Anonymous, string(value))
	}
	if status, body := n.get("/readyz"); !errors.Is(err, kerr.KafkaStorageError) || status != http.StatusServiceUnavailable || !strings.Contains(body, "disk is full") {
		t.Fatalf("a write got %v, and /readyz %d %s", err, status, body)
	}
	_, err = kadm.NewClient(n.client()).DeleteTopic(rig.Patiently(t), "orders")
	rig.Must(t, err)
	n.awaitStatus("/readyz", http.StatusOK)
}
