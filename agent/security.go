package agent

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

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
	// CertFile and KeyFile turn TLS on for every listener, HTTP too. They are read again when they change.
	CertFile, KeyFile string
	// ClientCAFile lets a client certificate's subject be the user. Without SASL, one is required.
	ClientCAFile string

	// SASL makes clients log in with a password.
	SASL bool
	// Mechanisms narrows the choice. By default it is SCRAM-SHA-256, SCRAM-SHA-512, and PLAIN where that is allowed.
	Mechanisms []string
	// AllowPlainWithoutTLS lets passwords cross the network as they are.
	AllowPlainWithoutTLS bool

	// Superusers are exempt from ACLs. With SuperuserPassword, the first is created if it does not exist.
	Superusers        []string
	SuperuserPassword string
	// DisableACLs lets everyone who has authenticated do anything.
	DisableACLs bool
}

func (s SecurityConfig) authenticates() bool { return s.SASL || s.ClientCAFile != "" }

func (s SecurityConfig) allowsPlain() bool { return s.CertFile != "" || s.AllowPlainWithoutTLS }

func (s SecurityConfig) check() error {
	for _, name := range s.Mechanisms {
		if !slices.Contains([]string{auth.Plain, auth.ScramSHA256, auth.ScramSHA512}, name) {
			return fmt.Errorf("--sasl-mechanisms has %q: choose from %s, %s and %s", name, auth.Plain, auth.ScramSHA256, auth.ScramSHA512)
		}
	}
	return firstError(
		unless((s.CertFile == "") == (s.KeyFile == ""), "--tls-cert and --tls-key go together: give both"),
		unless(s.ClientCAFile == "" || s.CertFile != "", "--tls-client-ca needs TLS: add --tls-cert and --tls-key"),
		unless(s.SASL || len(s.Mechanisms) == 0, "--sasl-mechanisms has no effect without --sasl: add that"),
		unless(s.allowsPlain() || !slices.Contains(s.Mechanisms, auth.Plain),
			"PLAIN would send passwords in the clear: add --tls-cert and --tls-key, or --allow-plain-without-tls"),
		unless(s.authenticates() || len(s.Superusers) == 0, "--superuser has no effect without authentication: add --sasl or --tls-client-ca"),
		unless(!s.authenticates() || s.DisableACLs || len(s.Superusers) > 0, "with ACLs on, nobody could do anything: name a --superuser"),
		unless(s.SuperuserPassword == "" || len(s.Superusers) > 0, "a superuser's password is given, but no name: add --superuser"),
	)
}

func (s SecurityConfig) guard(journal *metadata.Journal) *auth.Guard {
	g := &auth.Guard{Journal: journal, Mechanisms: s.Mechanisms, Certificates: s.ClientCAFile != "", ACLs: s.authenticates() && !s.DisableACLs}
	for _, name := range s.Superusers {
		g.Superusers = append(g.Superusers, strings.TrimPrefix(name, "User:"))
	}
	if s.SASL && len(g.Mechanisms) == 0 {
		g.Mechanisms = []string{auth.ScramSHA256, auth.ScramSHA512}
		if s.allowsPlain() {
			g.Mechanisms = append(g.Mechanisms, auth.Plain)
		}
	}
	return g
}

// listenerTLS returns nil for plain text. Health checks show no certificate, so HTTP never demands one.
func (s SecurityConfig) listenerTLS(log *slog.Logger) (kafka, http *tls.Config, err error) {
	if s.CertFile == "" {
		return nil, nil, nil
	}
	files := tlsfiles.Files{Cert: s.CertFile, Key: s.KeyFile, CA: s.ClientCAFile}
	if kafka, err = files.Server(!s.SASL, log); err == nil {
		http, err = files.Server(false, slog.New(slog.DiscardHandler))
	}
	return kafka, http, err
}

// ensureFirstUser sees to it that somebody can log in. An existing user keeps its password.
func (s SecurityConfig) ensureFirstUser(ctx context.Context, g *auth.Guard) error {
	if !s.SASL {
		return nil
	}
	var anyone, exists bool
	g.Journal.View(func(st *state.State) {
		anyone, exists = len(st.Users) > 0, len(g.Superusers) > 0 && st.Users[g.Superusers[0]] != nil
	})
	if s.SuperuserPassword == "" || exists {
		return unless(anyone || g.Certificates,
			"there is no user who could log in: name a --superuser, with its password in --superuser-password-file or MILLRACE_SUPERUSER_PASSWORD")
	}
	command, err := auth.FirstUser(g.Superusers[0], s.SuperuserPassword)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, firstUserTimeout)
		defer cancel()
		_, err = g.Journal.Append(ctx, command)
	}
	if err != nil {
		return fmt.Errorf("cannot create the superuser (%w): check etcd", err)
	}
	return nil
}
