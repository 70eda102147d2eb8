package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/snapshot"
	"go.uber.org/zap"
)

// Etcd is a running etcd cluster.
type Etcd struct {
	Members []*EtcdMember
}

// EtcdMember is one etcd process. Addr is the host:port for clients.
type EtcdMember struct {
	*Process
	Addr string
}

// StartEtcd starts a cluster of that many members of a current etcd, each with the extra flags.
func StartEtcd(t T, members int, flags ...string) *Etcd {
	t.Helper()
	return startEtcd(t, EtcdCommand, members, flags)
}

// StartOldEtcd is StartEtcd for the installed program, which stands for the oldest series that Millrace works with.
func StartOldEtcd(t T, members int, flags ...string) *Etcd {
	t.Helper()
	return startEtcd(t, func(t T, args ...string) *exec.Cmd { return Command(t, "etcd", args...) }, members, flags)
}

func startEtcd(t T, command func(T, ...string) *exec.Cmd, members int, flags []string) *Etcd {
	t.Helper()
	peers := make([]string, members)
	for i := range peers {
		peers[i] = fmt.Sprintf("etcd-%d=http://%s", i, FreeAddr(t))
	}
	cluster := &Etcd{}
	for _, peer := range peers {
		name, peerURL, _ := strings.Cut(peer, "=")
		addr := FreeAddr(t)
		cmd := command(t, append([]string{
			"--name", name, "--data-dir", t.TempDir() + "/data", "--logger", "zap", "--log-level", "warn",
			"--listen-client-urls", "http://" + addr, "--advertise-client-urls", "http://" + addr,
			"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
			"--initial-cluster", strings.Join(peers, ","),
		}, flags...)...)
		cluster.Members = append(cluster.Members, &EtcdMember{launch(t, name, cmd, answers200("http://"+addr+"/health?exclude=NOSPACE")), addr})
	}
	for _, member := range cluster.Members { // none is healthy before a majority runs
		member.WaitReady()
	}
	return cluster
}

// Endpoints returns the members' client URLs.
func (e *Etcd) Endpoints() []string {
	urls := make([]string, len(e.Members))
	for i, member := range e.Members {
		urls[i] = "http://" + member.Addr
	}
	return urls
}

// URLs returns the value for --etcd.
func (e *Etcd) URLs() string { return strings.Join(e.Endpoints(), ",") }

// Flag returns the value that a member was started with, such as its --data-dir.
func (m *EtcdMember) Flag(name string) string {
	return m.recipe.Args[slices.Index(m.recipe.Args, name)+1]
}

// Snapshot saves a member's data, as `etcdctl snapshot save` does, and returns the file.
func (m *EtcdMember) Snapshot() (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	file := filepath.Join(m.t.TempDir(), "snapshot")
	_, err := snapshot.SaveWithVersion(ctx, zap.NewNop(), clientv3.Config{Endpoints: []string{m.Addr}, Logger: zap.NewNop()}, file)
	return file, err
}

// Wipe kills a member and deletes its data.
func (m *EtcdMember) Wipe() {
	m.Kill()
	Must(m.t, os.RemoveAll(m.Flag("--data-dir")))
}

// Restore kills a member and replaces its data with a snapshot.
func (m *EtcdMember) Restore(file string) {
	m.Wipe()
	args := []string{"snapshot", "restore", file}
	for _, name := range []string{"--name", "--data-dir", "--initial-cluster", "--initial-advertise-peer-urls"} {
		args = append(args, name, m.Flag(name))
	}
	Run(m.t, etcdutl(m.t, args...))
}
