//go:build linux && servers

package cluster

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sys/unix"

	"github.com/millrace/millrace/test/rig"
)

// A limit on the size of files stands in for a full disk, since mounting a small one needs privileges.
func TestDevSaysWhyItsEtcdEndsIt(t *testing.T) {
	t.Parallel()
	const fileBytes = 16 << 10 // enough for the log
	dir := t.TempDir()
	dev := rig.StartDev(t, dir)
	writeAndRead(t, dev)
	rig.Must(t, unix.Prlimit(dev.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: fileBytes, Max: fileBytes}, nil))
	admin := kadm.NewClient(kafkaClient(t, dev))
	go func() { _, _ = admin.CreateTopic(t.Context(), 1, 1, nil, "more") }()
	code, log := dev.Wait(), dev.Log()
	if code != 1 || !strings.Contains(log, "file too large") || !strings.Contains(log, "if its disk is full") || strings.Contains(log, "goroutine") {
		t.Fatalf("exit %d after:\n%s", code, log)
	}
	writeAndRead(t, rig.StartDev(t, dir))
}
