//go:build servers

package upgrade

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace/millrace/test/rig"
)

// committed returns the group's offsets, and a topic setting, which only the metadata holds.
func committed(t *testing.T, broker string) (map[int32]int64, string) {
	offsets, err := kadm.NewClient(connect(t, []string{broker})).FetchOffsets(rig.Patiently(t), "billing")
	rig.Must(t, err)
	at := map[int32]int64{}
	offsets.Each(func(o kadm.OffsetResponse) { at[o.Partition] = o.At })
	for line := range strings.Lines(rig.Run(t, current.Command(t, "topic", "describe", "orders", "--brokers", broker))) {
		if strings.Contains(line, "segment.ms") {
			return at, strings.Join(strings.Fields(line), " ")
		}
	}
	return at, ""
}

func TestWhatTheReleaseStoredOpensWhole(t *testing.T) {
	t.Parallel()
	written := t.TempDir()
	dev := released.StartDev(t, written)
	l := startLoad(t, dev.Addr)
	rig.Eventually(t, "a sealed segment", func() error {
		l.flow()
		if found, _ := filepath.Glob(written + "/bucket/topics/*/*/*/*.timeindex"); found == nil {
			return errors.New("there is none")
		}
		return nil
	})
	l.flow()
	want := l.finish()
	offsets, setting := committed(t, dev.Addr)
	if code := dev.Terminate(); code != 0 || len(offsets) != partitions || setting == "" {
		t.Fatalf("dev exited with %d, and had offsets %v and %q", code, offsets, setting)
	}

	for _, how := range []string{"as it is", "from its bucket alone"} {
		t.Run(how, func(t *testing.T) {
			dir := t.TempDir()
			rig.Must(t, os.CopyFS(dir, os.DirFS(written)))
			if how != "as it is" {
				rig.Must(t, os.RemoveAll(filepath.Join(dir, "etcd")))
				rig.Run(t, current.Command(t, "recover", "--data", dir, "--quiet-period=10ms"))
			}
			dev := current.StartDev(t, dir)
			if !strings.Contains(dev.Log(), "from format 1 to 2") {
				t.Error("dev does not say that it raised its format")
			}
			rig.Same(t, want, readWithKcat(t, dev.Addr))
			gotOffsets, gotSetting := committed(t, dev.Addr)
			rig.Same(t, setting, gotSetting)
			for partition, offset := range offsets {
				if gotOffsets[partition] < offset {
					t.Errorf("the group is at %v, and was at %v", gotOffsets, offsets)
				}
			}
			rig.Same(t, 0, dev.Terminate())
			rig.Run(t, current.Command(t, "verify", "--data", dir))
			if _, stderr, err := rig.Try(released.Command(t, "dev", "--data", dir, "--listen=127.0.0.1:0", "--http=")); err == nil || !strings.Contains(stderr, "upgrade Millrace") {
				t.Errorf("the older build started with %v, %s", err, stderr)
			}
		})
	}
}
