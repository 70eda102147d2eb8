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

func TestRecordsLeaveRoomOnDevsDiskToDeleteThem(t *testing.T) {
	const diskBytes = 50 << 20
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
