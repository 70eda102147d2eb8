package agent_test

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/test/rig"
)

const rootPassword, userPassword = "root's-0wn-secret", "a-user's-secret"

func withSASL(c *agent.Config) {
	s := &c.Security
	s.SASL, s.AllowPlainWithoutTLS, s.Superusers, s.SuperuserPassword = true, true, []string{"root"}, rootPassword
}

func as(user, password string) kgo.Opt {
	return kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism())
}

func (n *node) root() *kadm.Client { return kadm.NewClient(n.client(as("root", rootPassword))) }

func (n *node) addUser(name string) {
	n.Helper()
	altered, err := n.root().AlterUserSCRAMs(rig.Patiently(n), nil, []kadm.UpsertSCRAM{{User: name, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: userPassword}})
	rig.Must(n, errors.Join(err, altered.Error()))
}

func (n *node) addACLs(acls *kadm.ACLBuilder) {
	n.Helper()
	results, err := n.root().CreateACLs(rig.Patiently(n), acls)
	rig.Must(n, err)
	for _, r := range results {
		rig.Must(n, r.Err)
	}
}

func (w *wire) logIn(user, password string) *kmsg.SASLAuthenticateResponse {
	w.call(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	return w.call(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + user + "\x00" + password)}).(*kmsg.SASLAuthenticateResponse)
}

func TestEachMechanismLogsInAndHidesWhoExists(t *testing.T) {
	f, ca := newFleet(t), rig.NewAuthority(t)
	files := ca.Issue(t, "agent")
	n := f.start(withSASL, func(c *agent.Config) { c.Security.CertFile, c.Security.KeyFile = files.CertFile, files.KeyFile })
	for _, mechanism := range []func(user, password string) sasl.Mechanism{
		func(u, p string) sasl.Mechanism { return plain.Auth{User: u, Pass: p}.AsMechanism() },
		func(u, p string) sasl.Mechanism { return scram.Auth{User: u, Pass: p}.AsSha256Mechanism() },
		func(u, p string) sasl.Mechanism { return scram.Auth{User: u, Pass: p}.AsSha512Mechanism() },
	} {
		try := func(user, password string) error {
			return n.client(kgo.DialTLSConfig(ca.ClientTLS(t)), kgo.SASL(mechanism(user, password))).Ping(rig.Patiently(n))
		}
		rig.Must(t, try("root", rootPassword))
		wrong, unknown := try("root", "guess"), try("nobody", rootPassword)
		if !errors.Is(wrong, kerr.SaslAuthenticationFailed) || unknown == nil || wrong.Error() != unknown.Error() {
			t.Errorf("a wrong password got %v, and an unknown user %v", wrong, unknown)
		}
	}
}

func TestTokensMayFollowTheOldHandshakeBare(t *testing.T) {
	w := newFleet(t).start(withSASL).dial()
	w.call(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
	token := "\x00root\x00" + rootPassword
	_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...))
	rig.Must(t, err)
	if reply, err := w.readFrame(); err != nil || len(reply) > 0 || len(w.metadata().Brokers) != 1 {
		t.Fatalf("got %q, %v", reply, err)
	}
}

func TestAStrangerGetsSmallFramesAndLittleTime(t *testing.T) {
	n := newFleet(t).start(withSASL, func(c *agent.Config) { c.Security.AllowPlainWithoutTLS = false })
	large, silent, clear := n.dial(), n.dial(), n.dial()
	large.send(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: make([]byte, 20<<10)})
	large.expectClosed()
	if code := clear.call(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).(*kmsg.SASLHandshakeResponse).ErrorCode; code != kerr.UnsupportedSaslMechanism.Code {
		t.Errorf("PLAIN without TLS got code %d", code)
	}
	silent.expectClosed()
}

func TestACertificateNamesTheUserAndCanBeRenewed(t *testing.T) {
	f, ca := newFleet(t), rig.NewAuthority(t)
	files := ca.Issue(t, "first")
	n := f.start(func(c *agent.Config) {
		c.Security = agent.SecurityConfig{CertFile: files.CertFile, KeyFile: files.KeyFile, ClientCAFile: ca.File, Superusers: []string{"CN=admin"}}
	})
	n.createTopic("orders", 1, kgo.DialTLSConfig(ca.ClientTLS(t, ca.Issue(t, "admin"))))
	if seen := dial(t, n.Addr(), ca.ClientTLS(t, ca.Issue(t, "guest"))).metadata().Topics; len(seen) > 0 {
		t.Errorf("a user without ACLs sees %v", seen)
	}
	for _, secure := range []*tls.Config{nil, ca.ClientTLS(t), ca.ClientTLS(t, rig.NewAuthority(t).Issue(t, "admin"))} {
		w := dial(t, n.Addr(), secure)
		_, _ = w.Write(w.frames(&kmsg.MetadataRequest{}))
		w.expectClosed()
	}

	renewed := ca.Issue(t, "the second")
	rig.Must(t, errors.Join(os.Rename(renewed.KeyFile, files.KeyFile), os.Rename(renewed.CertFile, files.CertFile)))
	web := http.Client{Transport: &http.Transport{TLSClientConfig: ca.ClientTLS(t), DisableKeepAlives: true}}
	response, err := web.Get("https://" + n.HTTPAddr() + "/healthz")
	rig.Must(t, err)
	defer response.Body.Close()
	w := dial(t, n.Addr(), ca.ClientTLS(t, ca.Issue(t, "guest")))
	w.metadata()
	for _, state := range []tls.ConnectionState{*response.TLS, w.Conn.(*tls.Conn).ConnectionState()} {
		if name := state.PeerCertificates[0].Subject.CommonName; name != "the second" {
			t.Errorf("the agent still shows %q", name)
		}
	}
}

func TestDeletingAUserEndsItsConnectionsOnEveryAgent(t *testing.T) {
	f := newFleet(t)
	a, b := f.start(withSASL), f.start(withSASL)
	a.addUser("ada")
	doomed, bystander := b.dial(), b.dial()
	if doomed.logIn("ada", userPassword).ErrorCode != 0 || bystander.logIn("root", rootPassword).ErrorCode != 0 {
		t.Fatal("cannot log in")
	}
	altered, err := a.root().AlterUserSCRAMs(rig.Patiently(a), []kadm.DeleteSCRAM{{User: "ada", Mechanism: kadm.ScramSha256}}, nil)
	rig.Must(t, errors.Join(err, altered.Error()))
	doomed.expectClosed()
	bystander.metadata()
}

func TestACLsDecideAsInKafka(t *testing.T) {
	n := newFleet(t).start(withSASL)
	n.addUser("ada")
	for _, topic := range []string{"shop.orders", "shop.cards", "payroll"} {
		n.createTopic(topic, 1, as("root", rootPassword))
	}
	n.addACLs(kadm.NewACLs().Allow("User:ada").Topics("shop.").Groups("shop.").ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpRead, kadm.OpWrite))
	n.addACLs(kadm.NewACLs().Deny("User:*").Topics("shop.cards").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpWrite))
	n.addACLs(kadm.NewACLs().Allow("User:ada").AllowHosts("127.0.0.9").Topics("*").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll))

	ada := n.client(as("ada", userPassword))
	for topic, want := range map[string]error{"shop.orders": nil, "shop.cards": kerr.TopicAuthorizationFailed, "payroll": kerr.TopicAuthorizationFailed} {
		if err := n.client(as("ada", userPassword)).ProduceSync(rig.Patiently(n), &kgo.Record{Topic: topic}).FirstErr(); !errors.Is(err, want) {
			t.Errorf("writing to %s gave %v", topic, err)
		}
	}
	n.consume("shop.orders", 1, as("ada", userPassword), kgo.ConsumerGroup("shop.billing"))
	topics, err := kadm.NewClient(ada).ListTopics(rig.Patiently(n))
	if rig.Must(t, err); fmt.Sprint(topics.Names()) != "[shop.cards shop.orders]" {
		t.Errorf("ada sees %v", topics.Names())
	}

	covering := kadm.NewACLs().Topics("shop.orders").ResourcePatternType(kadm.ACLPatternMatch).Allow().AllowHosts().Deny().DenyHosts().Operations(kadm.OpAny)
	deleted, err := n.root().DeleteACLs(rig.Patiently(n), covering)
	if rig.Must(t, err); len(deleted[0].Deleted) != 3 {
		t.Errorf("deleted %+v", deleted)
	}
	if topics, err = kadm.NewClient(n.client(as("ada", userPassword))).ListTopics(rig.Patiently(n)); err != nil || len(topics) > 0 {
		t.Errorf("without her ACLs ada sees %v, %v", topics.Names(), err)
	}
}

func TestNoSecretIsShownOrStored(t *testing.T) {
	f := newFleet(t)
	n := f.start(withSASL)
	n.addUser("ada")
	refusal := n.dial().logIn(userPassword, rootPassword) // the password, typed where the name goes
	configs, err := n.root().DescribeBrokerConfigs(rig.Patiently(n), n.nodeID())
	rig.Must(t, err)
	_, metrics := n.get("/metrics")
	shown := []string{n.log.String(), metrics, *refusal.ErrorMessage}
	for _, config := range configs[0].Configs {
		shown = append(shown, config.MaybeValue())
	}
	etcd, err := clientv3.NewFromURL(f.etcd)
	rig.Must(t, err)
	defer etcd.Close()
	stored, err := etcd.Get(rig.Patiently(n), "/", clientv3.WithPrefix())
	rig.Must(t, err)
	for _, kv := range stored.Kvs {
		shown = append(shown, string(kv.Value))
	}
	all := strings.Join(shown, "\n")
	if !strings.Contains(all, "ada") || !strings.Contains(all, "there is no such user") || strings.Contains(all, rootPassword) || strings.Contains(all, userPassword) {
		t.Fatalf("logs, metrics, errors, configs and etcd hold:\n%q", all)
	}
}

func (n *node) nodeID() int32 {
	brokers, err := n.root().ListBrokers(rig.Patiently(n))
	rig.Must(n, err)
	return brokers[0].NodeID
}

func TestAnACLIsFoundByTheHostThatItWasMadeWith(t *testing.T) {
	root := newFleet(t).start(withSASL).root()
	for _, host := range []string{"0:0:0:0:0:0:0:1", "::ffff:10.0.0.1", "FE80::A"} {
		acl := kadm.NewACLs().Allow("User:ann").AllowHosts(host).Topics("t").Operations(kadm.OpRead).ResourcePatternType(kadm.ACLPatternLiteral)
		_, err := root.CreateACLs(t.Context(), acl)
		rig.Must(t, err)
		described, err := root.DescribeACLs(t.Context(), acl)
		rig.Must(t, err)
		deleted, err := root.DeleteACLs(t.Context(), acl)
		rig.Must(t, err)
		rig.Same(t, []int{1, 1}, []int{len(described[0].Described), len(deleted[0].Deleted)})
	}
}
