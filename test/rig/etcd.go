package rig

import (
	"fmt"
	"os/exec"
	"strings"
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
		cluster.Members = append(cluster.Members, &EtcdMember{launch(t, name, cmd, answers200("http://"+addr+"/health")), addr})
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
