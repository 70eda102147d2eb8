//go:build servers

package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/millrace/millrace/test/rig"
)

const password = "an-admin's-password"

// startSecured starts `dev` with TLS, SASL and client certificates, and returns its address.
func startSecured(t *testing.T, ca *rig.Authority) string {
	files, address, web := ca.Issue(t, "agent"), rig.FreeAddr(t), rig.FreeAddr(t)
	cmd := rig.Millrace(t, "dev", "--data", t.TempDir(), "--listen", address, "--http", web, "--tls-cert", files.CertFile, "--tls-key", files.KeyFile,
		"--tls-client-ca", ca.File, "--sasl", "--superuser", "admin", "--superuser", "CN=robot")
	cmd.Env = append(cmd.Env, "MILLRACE_SUPERUSER_PASSWORD="+password)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: ca.ClientTLS(t), DisableKeepAlives: true}}
	rig.Start(t, "millrace dev", cmd, func() error {
		response, err := client.Get("https://" + web + "/readyz")
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
	return address
}

func kcatLogin(ca *rig.Authority, mechanism, user, secret string) []string {
	return []string{"security.protocol=SASL_SSL", "ssl.ca.location=" + ca.File, "sasl.mechanism=" + mechanism, "sasl.username=" + user, "sasl.password=" + secret}
}

func kcat(t *testing.T, address string, settings []string, args ...string) (string, error) {
	for _, setting := range settings {
		args = slices.Insert(args, 0, "-X", setting)
	}
	cmd := rig.Command(t, "kcat", slices.Insert(args, 0, "-b", address)...)
	cmd.Stdin = strings.NewReader("hello\n")
	stdout, stderr, err := rig.Try(cmd)
	if err != nil {
		err = fmt.Errorf("%w: %s", err, stderr)
	}
	return stdout, err
}

func TestKcatLogsInEveryWay(t *testing.T) {
	t.Parallel()
	ca := rig.NewAuthority(t)
	address, robot := startSecured(t, ca), ca.Issue(t, "robot")
	for topic, settings := range map[string][]string{
		"plain":       kcatLogin(ca, "PLAIN", "admin", password),
		"sha256":      kcatLogin(ca, "SCRAM-SHA-256", "admin", password),
		"sha512":      kcatLogin(ca, "SCRAM-SHA-512", "admin", password),
		"certificate": {"security.protocol=SSL", "ssl.ca.location=" + ca.File, "ssl.certificate.location=" + robot.CertFile, "ssl.key.location=" + robot.KeyFile},
	} {
		_, err := kcat(t, address, settings, "-P", "-t", topic)
		rig.Must(t, err)
		if got, err := kcat(t, address, settings, "-C", "-e", "-t", topic); err != nil || got != "hello\n" {
			t.Errorf("%s: read %q, %v", topic, got, err)
		}
	}
	if _, err := kcat(t, address, kcatLogin(ca, "SCRAM-SHA-256", "admin", "guess"), "-P", "-t", "plain"); err == nil || !strings.Contains(err.Error(), "invalid user name or password") {
		t.Errorf("a wrong password gave %v", err)
	}
}

func TestTheManualsSecuredCluster(t *testing.T) {
	t.Parallel()
	ca, dir := rig.NewAuthority(t), t.TempDir()
	address, blocks := startSecured(t, ca), testedCommands(t, "docs/security.md")
	properties := strings.NewReplacer("agent-1.example.com:9092", address, "ca.pem", ca.File, "...", password).Replace(blocks[0])
	rig.Must(t, os.WriteFile(filepath.Join(dir, "admin.properties"), []byte(properties), 0o600))
	cmd := shell(t, dir, blocks[1])
	cmd.Stdin = strings.NewReader("billing's-password\n")
	rig.Run(t, cmd)

	billing := kcatLogin(ca, "SCRAM-SHA-512", "billing", "billing's-password")
	_, err := kcat(t, address, billing, "-P", "-t", "invoices")
	rig.Must(t, err)
	if got, err := kcat(t, address, append(billing, "auto.offset.reset=earliest"), "-c", "1", "-G", "billing", "invoices"); err != nil || got != "hello\n" {
		t.Errorf("billing read %q, %v", got, err)
	}
	if _, err := kcat(t, address, billing, "-P", "-t", "payroll"); err == nil || !strings.Contains(err.Error(), "uthorization failed") {
		t.Errorf("writing to another topic gave %v", err)
	}

	java := fmt.Sprintf("security.protocol=SASL_SSL\nssl.truststore.type=PEM\nssl.truststore.location=%s\nsasl.mechanism=SCRAM-SHA-512\n"+
		"sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=\"admin\" password=%q;\n", ca.File, password)
	rig.Must(t, os.WriteFile(filepath.Join(dir, "java.properties"), []byte(java), 0o600))
	tool := func(name string, args ...string) string {
		return rig.Run(t, rig.Kafka4.Tool(t, name, append(args, "--bootstrap-server", address, "--command-config", filepath.Join(dir, "java.properties"))...))
	}
	if listed := tool("acls", "--list", "--topic", "invoices"); !strings.Contains(listed, "principal=User:billing, host=*, operation=WRITE") {
		t.Errorf("kafka-acls lists:\n%s", listed)
	}
	if listed := tool("configs", "--describe", "--entity-type", "users"); !strings.Contains(listed, "'billing'") {
		t.Errorf("kafka-configs lists:\n%s", listed)
	}
}

func TestEtcdWithTLSAndAPassword(t *testing.T) {
	t.Parallel()
	ca := rig.NewAuthority(t)
	member, agent, url, peer := ca.Issue(t, "etcd"), ca.Issue(t, "stranger"), "https://"+rig.FreeAddr(t), "http://"+rig.FreeAddr(t)
	rig.Start(t, "etcd", rig.EtcdCommand(t, "--data-dir", t.TempDir(), "--listen-client-urls", url, "--advertise-client-urls", url,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer,
		"--cert-file", member.CertFile, "--key-file", member.KeyFile, "--trusted-ca-file", ca.File, "--client-cert-auth"), func() error {
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "https://"))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{url}, TLS: ca.ClientTLS(t, agent), Logger: zap.NewNop()})
	rig.Must(t, err)
	defer etcd.Close()
	secret := rand.Text()
	_, added := etcd.UserAdd(t.Context(), "root", secret)
	_, granted := etcd.UserGrantRole(t.Context(), "root", "root")
	_, enabled := etcd.AuthEnable(t.Context())
	rig.Must(t, errors.Join(added, granted, enabled))

	file, store := filepath.Join(t.TempDir(), "password"), "file://"+t.TempDir()
	flags := []string{"--etcd-ca", ca.File, "--etcd-cert", agent.CertFile, "--etcd-key", agent.KeyFile, "--etcd-user", "root", "--etcd-password-file", file}
	rig.Must(t, os.WriteFile(file, []byte("wrong-"+secret), 0o600))
	for want, flags := range map[string][]string{"--etcd-user": flags, "certificate": nil} {
		_, stderr, err := rig.Try(rig.Millrace(t, append([]string{"agent", "--etcd", url, "--store", store, "--listen=127.0.0.1:0", "--http="}, flags...)...))
		if err == nil || !strings.Contains(stderr, want) || strings.Contains(stderr, secret) {
			t.Errorf("a start that should name %s gave %q", want, stderr)
		}
	}
	rig.Must(t, os.WriteFile(file, []byte(secret), 0o600))
	address := rig.StartAgent(t, url, store, flags...).Addr
	_, err = kcat(t, address, nil, "-P", "-t", "orders")
	rig.Must(t, err)
}
