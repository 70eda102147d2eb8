//go:build infra

package infra

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

// fakeAWS stands in for AWS's command line: a secret and an object are files, and a metric is printed.
const fakeAWS = `#!/bin/sh
case $1 in
secretsmanager) cat "$4" ;;
s3) cp "$UPLOADED" "$5" ;;
*) echo "$@" ;;
esac
`

func TestEtcdMembersFoundRejoinAndRebuild(t *testing.T) {
	t.Parallel()
	dir, authority := t.TempDir(), rig.NewAuthority(t)
	secret := filepath.Join(dir, "secret.json")
	issue := func() string {
		own := authority.Issue(t, "member")
		text, err := json.Marshal(map[string]string{"ca": read(t, authority.File), "cert": read(t, own.CertFile), "key": read(t, own.KeyFile)})
		rig.Must(t, err)
		write(t, secret, string(text))
		return read(t, own.CertFile)
	}
	issue()
	write(t, filepath.Join(dir, "aws"), fakeAWS)

	var clients, peers []string
	for range 3 {
		clients, peers = append(clients, "https://"+rig.FreeAddr(t)), append(peers, "https://"+rig.FreeAddr(t))
	}
	tools := filepath.Dir(rig.Program(t, "etcd"))
	volume := func(i int) string { return filepath.Join(dir, fmt.Sprint(i)) }
	script := func(i int, args ...string) *exec.Cmd {
		cmd := rig.Command(t, "bash", append([]string{root + "/infra/modules/etcd/member.sh"}, args...)...)
		cmd.Env = append(cmd.Env, "PATH="+dir+":"+tools+":"+os.Getenv("PATH"), "CLUSTER=test", fmt.Sprint("INDEX=", i),
			"CLIENT_URLS="+strings.Join(clients, ","), "PEER_URLS="+strings.Join(peers, ","),
			"BIND=127.0.0.1", "DIR="+volume(i), "QUOTA_BYTES=2147483648", "SECRET="+secret)
		return cmd
	}
	client := authority.Issue(t, "client")
	ctl := func(i int, args ...string) *exec.Cmd {
		return rig.Command(t, filepath.Join(tools, "etcdctl"), append([]string{"--endpoints", clients[i],
			"--cacert", authority.File, "--cert", client.CertFile, "--key", client.KeyFile}, args...)...)
	}
	var members [3]*rig.Process
	start := func(i int) { members[i] = rig.Start(t, fmt.Sprint("member ", i), script(i, "start"), nil) }
	// await restarts a member that has exited, as systemd does.
	await := func(i int, want string, args ...string) {
		rig.Eventually(t, fmt.Sprint("member ", i), func() error {
			if !members[i].Running() {
				members[i].Relaunch()
			}
			if out, stderr, err := rig.Try(ctl(i, args...)); err != nil || !strings.Contains(out, want) {
				return fmt.Errorf("%v: %s%s", err, out, stderr)
			}
			return nil
		})
	}
	id := func(i int) string {
		id, _, _ := strings.Cut(strings.SplitN(rig.Run(t, ctl(i, "endpoint", "status")), ", ", 2)[1], ",")
		return id
	}

	start(0)
	start(1)
	await(0, "OK", "put", "key", "kept")
	start(2) // a founder that comes late
	await(2, "kept", "get", "key")
	if _, _, err := rig.Try(rig.Command(t, filepath.Join(tools, "etcdctl"), "--endpoints", clients[0], "--cacert", authority.File, "get", "key")); err == nil {
		t.Error("a client without a certificate got in")
	}

	first := id(1)
	members[1].Kill()
	if _, stderr, err := rig.Try(script(0, "defrag")); err == nil || !strings.Contains(stderr, "a member is down") {
		t.Errorf("defragmenting while a member is down: %v, %s", err, stderr)
	}
	start(1) // a new instance on the old volume
	await(1, "kept", "get", "key")
	if id(1) != first {
		t.Error("a member with its data came back as another")
	}

	members[1].Kill()
	rig.Must(t, os.RemoveAll(volume(1)))
	start(1) // a new volume
	await(1, "kept", "get", "key")
	if id(1) == first {
		t.Error("a member without its data kept its id")
	}

	renewed := issue()
	rig.Run(t, script(0, "certificates"))
	conn, err := tls.Dial("tcp", strings.TrimPrefix(clients[0], "https://"), withName(authority.ClientTLS(t, client)))
	rig.Must(t, err)
	defer conn.Close()
	if block, _ := pem.Decode([]byte(renewed)); !bytes.Equal(conn.ConnectionState().PeerCertificates[0].Raw, block.Bytes) {
		t.Error("the renewed certificate is not served")
	}
	rig.Same(t, "kept\n", rig.Run(t, script(0, "etcdctl", "get", "key", "--print-value-only")))
	if out := rig.Run(t, script(0, "report")); !strings.HasSuffix(out, "--value 3\n") {
		t.Errorf("reported %s", out)
	}
	if out := rig.Run(t, script(0, "defrag")); !strings.Contains(out, "Finished defragmenting") {
		t.Errorf("defragmenting printed %s", out)
	}
}

// withName makes the client ask by name, as on AWS. Only then does etcd read its certificate afresh.
func withName(config *tls.Config) *tls.Config {
	config.ServerName = "localhost"
	return config
}
