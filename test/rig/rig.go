// Package rig starts real servers and programs for black-box tests: etcd, MinIO, Apache Kafka and its
// tools, millrace itself, and proxies to put between them.
//
// Everything listens on loopback and stops when its test ends. A failed test shows the end of each
// server's log. A program that is not installed fails the test; `make tools` installs them all.
//
//	etcd, minio := rig.StartEtcd(t, 1), rig.StartMinIO(t)
//	agent := rig.StartAgent(t, etcd.URLs(), minio.StoreURL("orders"))
//	rig.Run(t, rig.Kafka4.Tool(t, "topics", "--bootstrap-server", agent.Addr, "--list"))
//
// The rig is for this project's own tests, and may change at any time.
package rig

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// Patience bounds every wait. It is generous because tests share a loaded machine, and only a
// failing test waits it out.
const Patience = 2 * time.Minute

// pollInterval is the pause between two looks at a condition.
const pollInterval = 25 * time.Millisecond

// T is the part of testing.TB that the rig uses. Main supplies one where there is no test.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	TempDir() string
}

// Eventually calls check until it returns nil, and fails the test with its last error after Patience.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", Patience, what, err)
		}
		time.Sleep(pollInterval)
	}
}

// ToolsDir is where `make tools` puts what is not on PATH, each in a folder of its own name.
func ToolsDir() string {
	cache := os.Getenv("XDG_CACHE_HOME")
	if cache == "" {
		cache = filepath.Join(os.Getenv("HOME"), ".cache")
	}
	return filepath.Join(cache, "millrace-tools")
}

// Program returns the path of an outside program, from PATH or else from the tools folder.
func Program(t T, name string) string {
	t.Helper()
	for _, candidate := range []string{name, filepath.Join(ToolsDir(), name, "bin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Fatalf("%s is neither on PATH nor in %s: run `make tools`", name, ToolsDir())
	return ""
}

// Ports are drawn from below the range that the kernel gives to outgoing connections, one of which
// could otherwise take a server's port while it restarts.
const (
	firstPort = 12000
	portCount = 20000
	portTries = 1000
)

// FreeAddr returns a loopback host:port that stays this test's until it ends.
func FreeAddr(t T) string {
	t.Helper()
	for range portTries {
		addr := net.JoinHostPort("127.0.0.1", strconv.Itoa(firstPort+rand.IntN(portCount)))
		// Holding the UDP port of the same number keeps other test processes off it.
		claim, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		probe, err := net.Listen("tcp", addr)
		if err != nil {
			_ = claim.Close()
			continue
		}
		_ = probe.Close()
		t.Cleanup(func() { _ = claim.Close() })
		return addr
	}
	t.Fatalf("no free port on 127.0.0.1 in %d tries", portTries)
	return ""
}

var probeClient = &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// answers200 is a readiness check on url.
func answers200(url string) func() error {
	return func() error {
		resp, err := probeClient.Get(url)
		if err != nil {
			return err
		}
		_ = resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answers %s", url, resp.Status)
		}
		return nil
	}
}

// Listens is a readiness check on a host:port.
func Listens(addr string) func() error {
	return func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}
