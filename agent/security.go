package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/internal/tlsfiles"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// firstUserTimeout bounds the creation of the first superuser.
const firstUserTimeout = 10 * time.Second

// SecurityConfig says who may connect and what they may do. The zero value lets anyone do anything.
// All agents of a cluster should have the same.
type SecurityConfig struct {
	// CertFile and KeyFile turn TLS on for every listener that names no protocol, HTTP too. They are read again when they change.
	CertFile, KeyFile string
	// ClientCAFile lets a client certificate's subject be the user. On a listener without SASL, one is required.
	ClientCAFile string
	// SubjectRules turn that subject into another name, as Kafka's ssl.principal.mapping.rules do.
	SubjectRules string

	// SASL makes the clients of every listener that names no protocol log in.
	SASL bool
	// Mechanisms narrows the choice. By default it is SCRAM-SHA-256 and SCRAM-SHA-512, and, where secrets may be
	// sent, PLAIN, and OAUTHBEARER if there is an issuer.
	Mechanisms []string
	// AllowPlainWithoutTLS lets passwords and tokens cross the network as they are.
	AllowPlainWithoutTLS bool
	OIDC                 OIDCConfig
	// MaxSession, unless it is zero, is how soon a connection must log in again. One with a token always must when that expires.
	MaxSession time.Duration

	// Superusers are exempt from ACLs. With SuperuserPassword, the first is created if it does not exist.
	Superusers        []string
	SuperuserPassword string
	// DisableACLs lets everyone who has authenticated do anything.
	DisableACLs bool
	// LogACLs does so too, but lets ACLs be made, and puts what they would deny in the audit trail.
	LogACLs bool
}

// OIDCConfig says whose tokens are taken. With an empty Issuer, none are.
type OIDCConfig struct {
	Issuer, Audience string
	// UserClaim is the claim that names the user. Empty means "sub".
	UserClaim string
	// CAFile holds the authority of the issuer's certificate, if that is none of the system's.
	CAFile string
}

var mechanisms = []string{auth.ScramSHA256, auth.ScramSHA512, auth.Plain, auth.OAuthBearer}

// listeners says how each one's clients authenticate. A mechanism that sends its secret is left out where that would be in the clear.
func (c *Config) listeners() (all []auth.Listener) {
	s := &c.Security
	for _, p := range c.protocols() {
		l := auth.Listener{Certificates: p.hasTLS() && s.ClientCAFile != ""}
		if p.hasSASL() {
			if l.Mechanisms = slices.Clone(s.Mechanisms); len(l.Mechanisms) == 0 {
				l.Mechanisms = slices.Clone(mechanisms)
			}
			l.Mechanisms = slices.DeleteFunc(l.Mechanisms, func(m string) bool {
				return (m == auth.Plain || m == auth.OAuthBearer) && !p.hasTLS() && !s.AllowPlainWithoutTLS || m == auth.OAuthBearer && s.OIDC.Issuer == ""
			})
		}
		all = append(all, l)
	}
	return all
}

func (c *Config) checkSecurity() error {
	s, protocols, listeners := &c.Security, c.protocols(), c.listeners()
	for _, name := range s.Mechanisms {
		if !slices.Contains(mechanisms, name) {
			return fmt.Errorf("--sasl-mechanisms has %q: choose from %s", name, strings.Join(mechanisms, ", "))
		}
	}
	if _, err := auth.ParseSubjectRules(s.SubjectRules); err != nil {
		return fmt.Errorf("--tls-subject-rules: %w", err)
	}
	if err := auth.CheckIssuerURL(s.OIDC.Issuer); s.OIDC.Issuer != "" && err != nil {
		return fmt.Errorf("--oidc-issuer: %w", err)
	}
	offered := func(mechanism string) bool {
		return slices.ContainsFunc(listeners, func(l auth.Listener) bool { return slices.Contains(l.Mechanisms, mechanism) })
	}
	sasl, noMechanism := slices.ContainsFunc(protocols, protocol.hasSASL), false
	for i, p := range protocols {
		noMechanism = noMechanism || p.hasSASL() && len(listeners[i].Mechanisms) == 0
	}
	authenticates, issuer := sasl || s.ClientCAFile != "", s.OIDC.Issuer != ""
	const addTLS = ": add --tls-cert and --tls-key, or --allow-plain-without-tls"
	return firstError(
		unless((s.CertFile == "") == (s.KeyFile == ""), "--tls-cert and --tls-key go together: give both"),
		unless(s.ClientCAFile == "" || s.CertFile != "", "--tls-client-ca needs TLS: add --tls-cert and --tls-key"),
		unless(s.ClientCAFile != "" || s.SubjectRules == "", "--tls-subject-rules has no effect without --tls-client-ca: add that"),
		unless(sasl || len(s.Mechanisms) == 0, "--sasl-mechanisms has no effect without --sasl: add that"),
		unless(sasl || s.MaxSession == 0, "--connections-max-reauth-ms has no effect without --sasl: add that"),
		unless(s.MaxSession == 0 || s.MaxSession >= time.Second, "--connections-max-reauth-ms must be 0, or at least 1000"),
		unless(sasl || !issuer, "--oidc-issuer has no effect without --sasl: add that"),
		unless(issuer || !slices.Contains(s.Mechanisms, auth.OAuthBearer) && s.OIDC.Audience == "" && s.OIDC.CAFile == "", "tokens need an issuer: add --oidc-issuer"),
		unless(!issuer || s.OIDC.Audience != "", "--oidc-issuer needs --oidc-audience, or a token for any other service would do here: add that"),
		unless(!issuer || len(s.Mechanisms) == 0 || slices.Contains(s.Mechanisms, auth.OAuthBearer), "--oidc-issuer has no effect: add OAUTHBEARER to --sasl-mechanisms"),
		unless(offered(auth.Plain) || !slices.Contains(s.Mechanisms, auth.Plain), "PLAIN would send passwords in the clear"+addTLS),
		unless(offered(auth.OAuthBearer) || !issuer, "OAUTHBEARER would send tokens in the clear"+addTLS),
		unless(!noMechanism, "a SASL_PLAINTEXT listener would send secrets in the clear: add a SCRAM mechanism to --sasl-mechanisms, or --allow-plain-without-tls"),
		unless(!s.DisableACLs || !s.LogACLs, "ACLs cannot be both off and logged: choose one value of --acls"),
		unless(authenticates || s.LogACLs || len(s.Superusers) == 0, "--superuser has no effect without authentication: add --sasl or --tls-client-ca"),
		unless(!authenticates || s.DisableACLs || len(s.Superusers) > 0, "with ACLs on, nobody could do anything: name a --superuser"),
		unless(s.SuperuserPassword == "" || len(s.Superusers) > 0, "a superuser's password is given, but no name: add --superuser"),
	)
}

// loadTLS leaves nil for plain text. Health checks show no certificate, so HTTP never demands one.
func (a *Agent) loadTLS() (err error) {
	c, log := &a.config, a.log
	files := tlsfiles.Files{Cert: c.Security.CertFile, Key: c.Security.KeyFile, CA: c.Security.ClientCAFile}
	load := func(wanted, mustShow bool) (config *tls.Config) {
		if wanted && err == nil {
			config, err = files.Server(mustShow, log)
			log = slog.New(slog.DiscardHandler) // one line for a renewal is enough
		}
		return config
	}
	for _, p := range c.protocols() {
		a.kafkaTLS = append(a.kafkaTLS, load(p.hasTLS(), !p.hasSASL()))
	}
	a.httpTLS = load(c.HTTPS(), false)
	return err
}

// findIssuer comes before anything is written, since it may find that the issuer is misspelt.
func (a *Agent) findIssuer(ctx context.Context) error {
	o := a.config.Security.OIDC
	if o.Issuer == "" {
		return nil
	}
	secure, err := tlsfiles.Files{CA: o.CAFile}.Client(a.log)
	if err != nil {
		return fmt.Errorf("--oidc-ca: %w", err)
	}
	a.issuer, err = auth.NewIssuer(ctx, auth.IssuerConfig{URL: o.Issuer, Audience: o.Audience, UserClaim: cmp.Or(o.UserClaim, "sub"), TLS: secure, Logger: a.log})
	if err == nil {
		a.onClose(inBackground(a.issuer.Run))
	}
	return err
}

const logOnlyAdvice = "Everybody may do anything, and the audit trail says what would be denied. Drop --acls=log once it no longer says so."

func (a *Agent) makeGuard(ctx context.Context) error {
	c, s := &a.config, &a.config.Security
	subjects, _ := auth.ParseSubjectRules(s.SubjectRules) // Check has seen them
	g := &auth.Guard{
		Journal: a.journal, Listeners: c.listeners(), Issuer: a.issuer, Subjects: subjects, MaxSession: s.MaxSession, LogOnly: s.LogACLs,
		SecretsOverHTTP: c.HTTPS() || s.AllowPlainWithoutTLS || a.httpListener != nil && isLoopback(a.httpListener),
		Audit: audit.New(audit.Config{
			Logger: a.log, Metrics: a.metrics.Registry, Now: a.clock.Now, Agent: a.slots.Self().NodeID, ToTopic: c.AuditTopicDays > 0,
		}),
	}
	g.ACLs = s.LogACLs || g.Authenticates() && !s.DisableACLs
	for _, name := range s.Superusers {
		g.Superusers = append(g.Superusers, strings.TrimPrefix(name, "User:"))
	}
	if a.guard = g; g.LogOnly {
		a.log.Warn("ACLs are NOT ENFORCED. " + logOnlyAdvice)
	}
	return s.ensureFirstUser(ctx, g)
}

// ensureFirstUser sees to it that somebody can log in. An existing user keeps its password.
func (s SecurityConfig) ensureFirstUser(ctx context.Context, g *auth.Guard) error {
	if !g.TakesPasswords() {
		return nil
	}
	var anyone, exists bool
	g.Journal.View(func(st *state.State) {
		anyone, exists = len(st.Users) > 0, len(g.Superusers) > 0 && st.Users[g.Superusers[0]] != nil
	})
	if s.SuperuserPassword == "" || exists {
		return unless(anyone || s.ClientCAFile != "" || g.Issuer != nil,
			"there is no user who could log in: name a --superuser, with its password in --superuser-password-file or MILLRACE_SUPERUSER_PASSWORD")
	}
	command, err := auth.FirstUser(g.Superusers[0], s.SuperuserPassword)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, firstUserTimeout)
		defer cancel()
		var result state.Result
		result, err = g.Journal.Append(ctx, command)
		event := audit.Event{Action: "start", Resource: "user", Name: command.Name, Detail: "create the first superuser"}
		event.Outcome, event.Cause = audit.OutcomeOf(metadata.Outcome{Result: result, Err: err})
		g.Audit.Record(event)
	}
	if err != nil {
		return fmt.Errorf("cannot create the superuser (%w): check etcd", err)
	}
	return nil
}
