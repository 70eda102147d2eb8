package agent_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/test/rig"
)

func withIssuer(issuer *rig.Issuer) func(*agent.Config) {
	return func(c *agent.Config) { c.Security.OIDC = agent.OIDCConfig{Issuer: issuer.URL, Audience: rig.Audience} }
}

func bearerRequest(token string) *kmsg.SASLAuthenticateRequest {
	return &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("n,,\x01auth=Bearer " + token + "\x01\x01")}
}

func (w *wire) showToken(token string) *kmsg.SASLAuthenticateResponse {
	w.call(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"})
	return w.call(bearerRequest(token)).(*kmsg.SASLAuthenticateResponse)
}

// awaitCutOff keeps asking until the agent hangs up.
func (w *wire) awaitCutOff() {
	w.Helper()
	rig.Eventually(w, "the connection to be closed", func() error {
		_, _ = w.Write(w.frames(&kmsg.MetadataRequest{}))
		if _, err := w.readFrame(); !errors.Is(err, io.EOF) {
			return fmt.Errorf("it gave %v", err)
		}
		return nil
	})
}

func TestAnExpiredTokenEndsAConnectionUnlessItLogsInAgain(t *testing.T) {
	f, issuer := newFleet(t), rig.StartIssuer(t)
	n := f.start(withSASL, withIssuer(issuer))
	brief := issuer.Token("root", map[string]any{"exp": time.Now().Unix() + 8})
	lapsing, renewing, turncoat := n.dial(), n.dial(), n.dial()
	for _, w := range []*wire{lapsing, renewing, turncoat} {
		if login := w.showToken(brief); login.ErrorCode != 0 || login.SessionLifetimeMillis < 1 || login.SessionLifetimeMillis > 8000 {
			t.Fatalf("got %+v", login)
		}
	}
	rig.Same(t, kerr.IllegalSaslState.Code, turncoat.call(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).(*kmsg.SASLHandshakeResponse).ErrorCode)
	rig.Same(t, kerr.SaslAuthenticationFailed.Code, turncoat.showToken(issuer.Token("ada", nil)).ErrorCode)
	turncoat.expectClosed()

	lapsing.awaitCutOff()
	rig.Same(t, true, renewing.showToken(issuer.Token("root", nil)).SessionLifetimeMillis > 3000_000)
	renewing.metadata()
	rig.Eventually(t, "the token to be refused", func() error {
		return rig.Differs(kerr.SaslAuthenticationFailed.Code, n.dial().showToken(brief).ErrorCode)
	})
	n.awaitAudit("user=root ", "action=login detail=OAUTHBEARER outcome=failed", "token is expired")
	rig.Same(t, false, strings.Contains(n.log.String(), brief[len(brief)-20:]))

	// A client would take a refusal for final.
	issuer.Rotate()
	issuer.Down.Store(true)
	w := n.dial()
	w.call(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"})
	w.send(bearerRequest(issuer.Token("root", nil)))
	w.expectClosed()
}

func TestASessionHasALongestTimeIfAskedFor(t *testing.T) {
	w := newFleet(t).start(withSASL, func(c *agent.Config) { c.Security.MaxSession = time.Second }).dial()
	rig.Same(t, 0, w.logIn("root", rootPassword).ErrorCode)
	w.awaitCutOff()
}

func TestAChangedPasswordEndsOtherConnectionsThatUsedIt(t *testing.T) {
	f := newFleet(t)
	a, b := f.start(withSASL), f.start(withSASL)
	a.addUser("ada")
	changer, doomed, bystander := a.dial(), b.dial(), b.dial()
	rig.Same(t, 0, changer.logIn("root", rootPassword).ErrorCode|doomed.logIn("root", rootPassword).ErrorCode|bystander.logIn("ada", userPassword).ErrorCode)
	change := func(user string, mechanism int8) {
		response := changer.call(&kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{
			Name: user, Mechanism: mechanism, Iterations: 4096, Salt: []byte{1}, SaltedPassword: make([]byte, 32*int(mechanism)),
		}}})
		rig.Same(t, 0, response.(*kmsg.AlterUserSCRAMCredentialsResponse).Results[0].ErrorCode)
	}
	change("ada", 2) // which is not the one that she logged in with
	change("root", 1)
	doomed.expectClosed()
	change("root", 2)
	bystander.metadata()
}

func TestHTTPTakesABearerToken(t *testing.T) {
	f, issuer := newFleet(t), rig.StartIssuer(t)
	n := f.start(withSASL, withIssuer(issuer))
	n.createTopic("payroll", 1, as("root", rootPassword))
	b := n.browser()
	b.expect("/api/login", 200, `"token":true`)
	b.token = issuer.Token("root", map[string]any{"aud": "another service"})
	b.expect("/api/topics", 401, "audience")
	b.token = issuer.Token("ada", nil)
	b.expect("/api/topics", 200, "!payroll")
	b.expect("/api/topic?name=payroll", 404)
	n.awaitAudit("user=ada ", `action="GET /api/topic" resource=topic name=payroll detail=DESCRIBE outcome=denied`)
	b.token = issuer.Token("root", nil)
	b.expect("/metrics", 200, `millrace_failed_logins_total{credential="token"} 1`, `millrace_denials_total{outcome="denied"} 1`)

	b.token = ""
	b.expect("/metrics", 200, "!millrace_failed_logins_total", "!millrace_denials_total", "!millrace_throttled_seconds_total")
	b.expect(fmt.Sprintf(`/api/login {"token":%q}`, issuer.Token("root", map[string]any{"exp": time.Now().Unix() + 8})), 200)
	b.expect("/api/topics", 200, "payroll")
	rig.Eventually(t, "the cookie to end with its token", func() error {
		response, err := b.web.Get("http://" + n.HTTPAddr() + "/api/whoami")
		rig.Must(t, err)
		defer response.Body.Close()
		return rig.Differs(401, response.StatusCode)
	})
}

func TestRulesMakeAUserOfACertificate(t *testing.T) {
	f, ca := newFleet(t), rig.NewAuthority(t)
	files := ca.Issue(t, "agent")
	n := f.start(func(c *agent.Config) {
		c.Security = agent.SecurityConfig{CertFile: files.CertFile, KeyFile: files.KeyFile, ClientCAFile: ca.File, SubjectRules: `RULE:CN=(.*)\.apps/$1/L`, Superusers: []string{"admin"}}
	})
	_, err := kadm.NewClient(n.client(kgo.DialTLSConfig(ca.ClientTLS(t, ca.Issue(t, "Admin.apps"))))).CreateTopic(rig.Patiently(t), 1, 1, nil, "orders")
	rig.Must(t, err)
	n.awaitAudit("user=admin ", "name=orders")
	w := dial(t, n.Addr(), ca.ClientTLS(t, ca.Issue(t, "admin")))
	_, _ = w.Write(w.frames(&kmsg.MetadataRequest{}))
	w.expectClosed()
	n.awaitAudit(`user="CN=admin"`, "action=login detail=certificate outcome=failed")
}

func TestSecurityThatCannotWorkIsRefused(t *testing.T) {
	const issuer = "https://issuer.invalid"
	for want, test := range map[string]struct {
		listen   string
		security agent.SecurityConfig
	}{
		"SASL_SSL://":       {"TLS://:1", agent.SecurityConfig{}},
		"--tls-cert":        {"SSL://:1", agent.SecurityConfig{}},
		"name that of each": {"PLAINTEXT://:1 :2", agent.SecurityConfig{}},
		"--sasl has no":     {"PLAINTEXT://:1", agent.SecurityConfig{SASL: true}},
		"--superuser":       {"sasl_plaintext://:1", agent.SecurityConfig{}},
		"--oidc-audience":   {":1", agent.SecurityConfig{SASL: true, OIDC: agent.OIDCConfig{Issuer: issuer}}},
		"only over https":   {":1", agent.SecurityConfig{SASL: true, OIDC: agent.OIDCConfig{Issuer: "http://issuer.invalid", Audience: "a"}}},
		"tokens in the":     {":1", agent.SecurityConfig{SASL: true, OIDC: agent.OIDCConfig{Issuer: issuer, Audience: "a"}}},
		"add --oidc-issuer": {":1", agent.SecurityConfig{SASL: true, Mechanisms: []string{"OAUTHBEARER"}}},
		"secrets in the":    {"SASL_SSL://:1 SASL_PLAINTEXT://:2", agent.SecurityConfig{CertFile: "c", KeyFile: "k", Mechanisms: []string{"PLAIN"}}},
		"RULE:PATTERN":      {":1", agent.SecurityConfig{SubjectRules: "CN=(.*)"}},
	} {
		c := agent.DevConfig("unused")
		c.Listen, c.Security = strings.Fields(test.listen), test.security
		if err := c.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("where %q was due: %v", want, err)
		}
	}
}
