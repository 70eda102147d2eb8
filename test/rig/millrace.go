package rig

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
)

// Agent is a running `millrace agent` or `millrace dev`. Addr is the host:port for Kafka clients, and
// HTTP that of /readyz and /metrics.
type Agent struct {
	*Process
	Addr, HTTP string
}

// Millrace is Command of the working tree's build.
func Millrace(t T, args ...string) *exec.Cmd {
	t.Helper()
	return Build{}.Command(t, args...)
}

// StartDev is StartDev of the working tree's build.
func StartDev(t T, dir string, flags ...string) *Agent {
	t.Helper()
	return Build{}.StartDev(t, dir, flags...)
}

// StartAgent is StartAgentAt, on a free port.
func StartAgent(t T, etcd, store string, flags ...string) *Agent {
	t.Helper()
	return StartAgentAt(t, FreeAddr(t), etcd, store, flags...)
}

// StartAgentAt is StartAgentAt of the working tree's build.
func StartAgentAt(t T, addr, etcd, store string, flags ...string) *Agent {
	t.Helper()
	return Build{}.StartAgentAt(t, addr, etcd, store, flags...)
}

// StartDev starts `millrace dev` on a data directory, with the extra flags.
func (b Build) StartDev(t T, dir string, flags ...string) *Agent {
	t.Helper()
	return b.start(t, FreeAddr(t), append([]string{"dev", "--data", dir}, flags...))
}

// StartAgentAt starts `millrace agent` on a loopback host:port, with those values for --etcd and --store, and the extra flags.
func (b Build) StartAgentAt(t T, addr, etcd, store string, flags ...string) *Agent {
	t.Helper()
	return b.start(t, addr, append([]string{"agent", "--etcd", etcd, "--store", store}, flags...))
}

func (b Build) start(t T, addr string, args []string) *Agent {
	t.Helper()
	a := &Agent{Addr: addr, HTTP: FreeAddr(t)}
	cmd := b.Command(t, append(args, "--listen", a.Addr, "--http", a.HTTP)...)
	a.Process = Start(t, filepath.Base(cmd.Path)+" "+args[0]+" on "+a.Addr, cmd, answers200("http://"+a.HTTP+"/readyz"))
	return a
}

// Ready reports whether /readyz says so.
func (a *Agent) Ready() bool { return a.ready() == nil }

// Get returns one of the agent's pages.
func (a *Agent) Get(path string) string { return Get(a.t, "http://"+a.HTTP+path) }

// Get returns a page, whatever its status.
func Get(t T, url string) string {
	t.Helper()
	response, err := http.Get(url)
	Must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	Must(t, err)
	return string(page)
}

// BytesThroughEtcd adds up what the agents have acknowledged from etcd.
func BytesThroughEtcd(agents ...*Agent) (bytes float64) {
	for _, a := range agents {
		bytes += a.Metric(`millrace_quick_bytes_total{reason="",way="etcd"}`)
	}
	return bytes
}

// Metric returns the value of a series, or zero if the agent has none.
func (a *Agent) Metric(series string) (value float64) {
	a.t.Helper()
	if _, rest, found := strings.Cut(a.Get("/metrics"), "\n"+series+" "); found {
		_, err := fmt.Sscan(rest, &value)
		Must(a.t, err)
	}
	return value
}
