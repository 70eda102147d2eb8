//go:build servers

package cluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

func TestABadStartExitsWithOneLine(t *testing.T) {
	t.Parallel()
	etcd, minio := rig.StartEtcd(t, 1), rig.StartMinIO(t)
	for _, store := range []string{minio.StoreURL("c"), rig.S3URL(minio.Addr, "c")} {
		for _, test := range []struct{ store, env, want string }{
			{strings.Replace(store, rig.Bucket, "absent", 1), "", "absent"},
			{store, "AWS_SECRET_ACCESS_KEY=not-the-secret", "access denied"},
			{strings.Replace(store, "://", ":/", 1), "", "://"},
		} {
			cmd := rig.Millrace(t, "agent", "--etcd", etcd.URLs(), "--store", test.store, "--listen=127.0.0.1:0", "--http=")
			if test.env != "" {
				cmd.Env = append(cmd.Env, test.env)
			}
			_, stderr, _ := rig.Try(cmd)
			if cmd.ProcessState.ExitCode() != 1 || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, test.want) || strings.Contains(stderr, "not-the-secret") {
				t.Errorf("%s %s: exit %d with %q", test.store, test.env, cmd.ProcessState.ExitCode(), stderr)
			}
		}
	}
}

// shell runs a page's commands in dir, with this tree's program as millrace and as bin/millrace.
func shell(t *testing.T, dir, script string) *exec.Cmd {
	rig.Must(t, os.MkdirAll(filepath.Join(dir, "bin"), 0o700))
	rig.Must(t, os.Symlink(rig.Millrace(t).Path, filepath.Join(dir, "bin", "millrace")))
	cmd := rig.Command(t, "bash", "-euo", "pipefail", "-c", `PATH="$PWD/bin:$PATH"`+"\n"+script)
	cmd.Dir = dir
	return cmd
}

// testedCommands returns a page's blocks that are marked as tested.
func testedCommands(t *testing.T, page string) (blocks []string) {
	text, err := os.ReadFile(filepath.Join("..", "..", page))
	rig.Must(t, err)
	for _, match := range regexp.MustCompile("(?s)<!-- tested -->\n```\\w+\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func TestTheREADMEsCommands(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	dev := rig.StartDev(t, filepath.Join(dir, "millrace-data"))
	cmd := shell(t, dir, strings.ReplaceAll(strings.Join(testedCommands(t, "README.md"), ""), "127.0.0.1:9092", dev.Addr))
	cmd.Env = append(cmd.Env, "MILLRACE_BROKERS="+dev.Addr)
	out := rig.Run(t, cmd)
	for _, want := range []string{"hello\n", `{"id": 1}` + "\n", dev.Addr} {
		if !strings.Contains(out, want) {
			t.Errorf("the output lacks %q:\n%s", want, out)
		}
	}
	if code := dev.Terminate(); code != 0 || !strings.Contains(dev.Log(), "kcat -P -b "+dev.Addr) {
		t.Errorf("dev exited with %d, after:\n%s", code, dev.Log())
	}
}
