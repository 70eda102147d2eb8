//go:build clients

package clients

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace/millrace/test/rig"
)

// tokenSeconds is short enough for a test to outlive, and long enough for a busy machine to log in.
const tokenSeconds = 10

// team is one library's use of a cluster with a listener for each way of logging in.
type team struct {
	user
	*cluster
	issuer *rig.Issuer
	// bySASL and byCertificate are the addresses of those listeners.
	bySASL, byCertificate []string
}

// mainLibraries are Java, librdkafka and franz-go.
func mainLibraries() []library {
	return slices.DeleteFunc(slices.Clone(libraries), func(l library) bool {
		return !slices.Contains([]string{"Java " + string(rig.Kafka4), "confluent-kafka-python 2.16", "franz-go 1.22"}, l.name)
	})
}

func tlsFlags(t *testing.T) []string {
	files := authority.Issue(t, "agent")
	return []string{"--tls-cert", files.CertFile, "--tls-key", files.KeyFile}
}

// startListening starts an agent with that value of --listen, in which addr is the plain listener.
func startListening(t *testing.T, cluster, addr, listen string, flags ...string) *rig.Agent {
	web := rig.FreeAddr(t)
	cmd := rig.Millrace(t, slices.Concat([]string{"agent", "--etcd", etcd.URLs(), "--store", minio.StoreURL(cluster), "--http", "http://" + web, "--listen", listen},
		clusterFlags(cluster), flags)...)
	if slices.Contains(flags, "admin") {
		cmd.Env = append(cmd.Env, "MILLRACE_SUPERUSER_PASSWORD="+password)
	}
	return &rig.Agent{Addr: addr, Process: rig.Start(t, "an agent", cmd, func() error {
		if err := rig.Listens(web)(); err != nil {
			return err
		}
		return rig.Differs("ready\n", rig.Get(t, "http://"+web+"/readyz"))
	})}
}

func TestTeamsShareASecuredCluster(t *testing.T) {
	t.Parallel()
	issuer, name := rig.StartIssuer(t), unique("teams")
	issuer.Lifetime.Store(tokenSeconds)
	flags := append(tlsFlags(t), "--superuser", "ANONYMOUS", "--tls-client-ca", authority.File, "--tls-subject-rules", "RULE:^CN=APP-(.*)$/$1/L",
		"--oidc-issuer", issuer.URL, "--oidc-audience", rig.Audience, "--connections-max-reauth-ms", fmt.Sprint(1000*tokenSeconds))
	var agents []*rig.Agent
	var bySASL, byCertificate []string
	for range 2 {
		inside, sasl, ssl := rig.FreeAddr(t), rig.FreeAddr(t), rig.FreeAddr(t)
		agents = append(agents, startListening(t, name, inside, fmt.Sprintf("PLAINTEXT://%s,SASL_SSL://%s,SSL://%s", inside, sasl, ssl), flags...))
		bySASL, byCertificate = append(bySASL, sasl), append(byCertificate, ssl)
	}
	c := reach(t, agents...)
	for _, l := range mainLibraries() {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			m := team{user{t, l, l.start(t)}, c, issuer, bySASL, byCertificate}
			m.awaitDriver(c.brokers)
			m.showsACertificate()
			m.isThrottled()
			m.outlivesItsLogins()
		})
	}
}

// newUser makes a topic, and a user with a password who may use only that and its group.
func (m team) newUser() settings {
	s := m.topic(m.T, partitions)
	s.Brokers, s.CA, s.User, s.Password = m.bySASL, authority.File, unique("user"), password
	users, err := m.admin.AlterUserSCRAMs(rig.Patiently(m), nil, []kadm.UpsertSCRAM{{User: s.User, Mechanism: kadm.ScramSha512, Iterations: 4096, Password: password}})
	rig.Must(m, errors.Join(err, users.Error()))
	acls, err := m.admin.CreateACLs(rig.Patiently(m),
		kadm.NewACLs().Allow("User:"+s.User).Topics(s.Topic).Groups(s.Group).Operations(kadm.OpAll).ResourcePatternType(kadm.ACLPatternLiteral))
	rig.Must(m, err)
	rig.Must(m, errors.Join(acls[0].Err, acls[1].Err))
	return s
}

func (m team) logs() string { return m.agents[0].Log() + m.agents[1].Log() }

func (m team) showsACertificate() {
	s := m.newUser()
	files := authority.Issue(m, "APP-"+strings.ToUpper(s.User))
	key, keyErr := os.ReadFile(files.KeyFile)
	certificate, err := os.ReadFile(files.CertFile)
	s.Brokers, s.CertFile = m.byCertificate, filepath.Join(m.TempDir(), "client.pem")
	rig.Must(m, errors.Join(keyErr, err, os.WriteFile(s.CertFile, append(key, certificate...), 0o600)))
	p := m.producer(s)
	p.send(round("certified"))

	p.Topic = m.topic(m.T, partitions).Topic
	if err := p.try(request{Verb: "send", Records: round("forbidden")[:1]}); err == nil {
		m.Fatal("it wrote to another team's topic")
	}
	rig.Eventually(m, "the denial", func() error {
		return rig.Differs(true, slices.ContainsFunc(strings.Split(m.logs(), "\n"), func(line string) bool {
			return strings.Contains(line, "user="+s.User+" ") && strings.Contains(line, "name="+p.Topic+" ") && strings.Contains(line, "outcome=denied")
		}))
	})
}

func (m team) isThrottled() {
	s := m.newUser()
	altered, err := m.admin.AlterClientQuotas(rig.Patiently(m), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: &s.User}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 20_000}},
	}})
	rig.Must(m, err)
	rig.Must(m, altered[0].Err)
	var noise strings.Builder
	for noise.Len() < 60_000 {
		noise.WriteString(rand.Text())
	}
	p := m.producer(s)
	rig.Eventually(m, "the producer to be told to wait", func() error {
		p.send([]record{{Key: "large", Value: noise.String()}})
		return rig.Differs(true, p.call("throttled", 0) > 100)
	})
	p.send(round("after the wait"))
}

// outlivesItsLogins writes and reads with a token and with a password, until both have had to log in again.
func (m team) outlivesItsLogins() {
	byPassword, byToken := m.newUser(), m.newUser()
	byToken.TokenURL, byToken.Password = m.issuer.TokenURL(), rig.ClientSecret
	producers, consumers := []*handle{m.producer(byPassword), m.producer(byToken)}, []*consumer{m.consumer(byPassword), m.consumer(byToken)}
	var keys []string
	write := func() {
		keys = append(keys, fmt.Sprint(len(keys)))
		for i, p := range producers {
			p.send(round(keys[len(keys)-1]))
			consumers[i].awaitRounds(keys...)
		}
	}
	write()
	for expired := time.Now().Add(tokenSeconds * time.Second); time.Now().Before(expired); {
		write()
	}
	write()
	for _, c := range consumers {
		rig.Must(m, errors.Join(c.leave(), c.err))
	}
	for line := range strings.Lines(m.logs()) {
		if strings.Contains(line, "action=login") || strings.Contains(line, "login has expired") {
			m.Errorf("a client did not log in again in time: %s", line)
		}
	}
}
