package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Format1 is the commit that was released with format 1.
const Format1 = "afb57d6"

// Build says which millrace to run. The zero one is the working tree's, as users build it.
type Build struct {
	// Commit, if set, is built from git in place of the working tree.
	Commit string
	// Faults gives it the build tag with which upkeep does in seconds what otherwise takes hours.
	Faults bool
	// Race builds it with the race detector.
	Race bool
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(goMod))), err
})

// compiled holds a sync.OnceValues for each program, by name.
var compiled sync.Map

// compile builds a program once per test binary. The output has a fixed path, so that Go skips the link
// when nothing has changed.
func compile(t T, name, commit string, args ...string) string {
	t.Helper()
	root, err := moduleRoot()
	Must(t, err)
	binary := filepath.Join(root, "bin", "test", name)
	once, _ := compiled.LoadOrStore(name, sync.OnceValue(func() (err error) {
		dir := root
		if commit != "" {
			if dir, err = checkOut(root, commit); err != nil {
				return err
			}
		}
		return runIn(dir, "go", append([]string{"build", "-buildvcs=false", "-o", binary}, args...)...)
	}))
	Must(t, once.(func() error)())
	return binary
}

// checkOut puts a commit's files in the tools folder, where Go's patterns do not reach.
func checkOut(root, commit string) (string, error) {
	dir := filepath.Join(ToolsDir(), "millrace-"+commit)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(ToolsDir(), 0o755); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(ToolsDir(), "partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := runIn(root, "bash", "-o", "pipefail", "-c", `git archive "$0" | tar -x -C "$1"`, commit, partial); err != nil {
		return "", fmt.Errorf("%w: a shallow clone needs `git fetch --unshallow`", err)
	}
	if err := os.Rename(partial, dir); err != nil && !os.IsExist(err) { // another test binary may have won
		return "", err
	}
	return dir, nil
}

func runIn(dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// Command returns a command that runs the build, for Run, Try or Start.
func (b Build) Command(t T, args ...string) *exec.Cmd {
	t.Helper()
	name, flags := strings.TrimSuffix("millrace-"+b.Commit, "-"), []string(nil)
	if b.Faults {
		name, flags = name+"-faults", append(flags, "-tags=faults")
	}
	if b.Race {
		name, flags = name+"-race", append(flags, "-race")
	}
	return Command(t, compile(t, name, b.Commit, append(flags, "./cmd/millrace")...), args...)
}

// etcdutl returns a command that runs the tool which goes with EtcdCommand.
func etcdutl(t T, args ...string) *exec.Cmd {
	t.Helper()
	return Command(t, compile(t, "etcdutl", "", "go.etcd.io/etcd/etcdutl/v3"), args...)
}

// EtcdCommand returns a command that runs a current etcd: the one whose server `millrace dev` embeds.
func EtcdCommand(t T, args ...string) *exec.Cmd {
	t.Helper()
	return Command(t, compile(t, "etcd", "", "go.etcd.io/etcd/server/v3"), args...)
}
