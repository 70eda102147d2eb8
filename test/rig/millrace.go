package rig

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Agent is a running `millrace agent` or `millrace dev`. Addr is the host:port for Kafka clients, and
// HTTP that of /readyz and /metrics.
type Agent struct {
	*Process
	Addr, HTTP string
}

// build compiles the program once per test binary. The output has a fixed place, so that Go skips the
// link when nothing has changed.
var build = sync.OnceValues(func() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	binary := filepath.Join(root, "bin", "test", "millrace")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "./cmd/millrace")
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building millrace: %w\n%s", err, out)
	}
	return binary, nil
})

// Millrace returns a command that runs this working tree's millrace, for Run, Try or Start.
func Millrace(t T, args ...string) *exec.Cmd {
	t.Helper()
	binary, err := build()
	Must(t, err)
	return Command(t, binary, args...)
}

// StartDev starts `millrace dev` on a data directory, with the extra flags.
func StartDev(t T, dir string, flags ...string) *Agent {
	t.Helper()
	return startMillrace(t, FreeAddr(t), append([]string{"dev", "--data", dir}, flags...))
}

// StartAgent starts `millrace agent` with those values for --etcd and --store, and the extra flags.
func StartAgent(t T, etcd, store string, flags ...string) *Agent {
	t.Helper()
	return StartAgentAt(t, FreeAddr(t), etcd, store, flags...)
}

// StartAgentAt is StartAgent with the loopback host:port to listen on.
func StartAgentAt(t T, addr, etcd, store string, flags ...string) *Agent {
	t.Helper()
	return startMillrace(t, addr, append([]string{"agent", "--etcd", etcd, "--store", store}, flags...))
}

func startMillrace(t T, addr string, args []string) *Agent {
	t.Helper()
	a := &Agent{Addr: addr, HTTP: FreeAddr(t)}
	cmd := Millrace(t, append(args, "--listen", a.Addr, "--http", a.HTTP)...)
	a.Process = Start(t, "millrace "+args[0]+" on "+a.Addr, cmd, answers200("http://"+a.HTTP+"/readyz"))
	return a
}
