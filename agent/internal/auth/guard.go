// Package auth checks who a client is, against the users in the journal, an OIDC issuer or a certificate, and
// what it may do, against the ACLs in the journal.
package auth

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/metadata"
)

// Caller is who asks.
type Caller struct {
	// User is a user's name, or what a token or a certificate comes to. In an ACL it has "User:" before it.
	User string
	// Host is an IP address.
	Host string
}

// Listener is how the clients of one Kafka listener say who they are.
type Listener struct {
	// Mechanisms lists its SASL mechanisms.
	Mechanisms []string
	// Certificates is set if a client certificate can name the user.
	Certificates bool
}

// Open reports whether its clients are all Anonymous.
func (l Listener) Open() bool { return len(l.Mechanisms) == 0 && !l.Certificates }

// Guard holds an agent's access settings.
type Guard struct {
	Journal   *metadata.Journal
	Audit     *audit.Trail
	Listeners []Listener
	// Issuer is nil if no token is taken.
	Issuer   *Issuer
	Subjects SubjectRules
	// MaxSession, unless it is zero, is how long a SASL login lasts at most.
	MaxSession time.Duration
	// SecretsOverHTTP is set if a password or a token would not cross a network in the clear there, or is allowed to.
	SecretsOverHTTP bool

	// ACLs is set if they are on. With LogOnly they deny nothing, and say what they would. Superusers are exempt.
	ACLs, LogOnly bool
	Superusers    []string

	mu    sync.Mutex
	rules *Rules
}

// Authenticates reports whether there is any way to say who one is.
func (g *Guard) Authenticates() bool {
	return slices.ContainsFunc(g.Listeners, func(l Listener) bool { return !l.Open() })
}

// Required reports whether HTTP clients must authenticate. They need not while a cluster is on its way to being secured.
func (g *Guard) Required() bool {
	return g.Authenticates() && (!g.LogOnly || !slices.ContainsFunc(g.Listeners, Listener.Open))
}

// TakesPasswords reports whether any listener does.
func (g *Guard) TakesPasswords() bool {
	return slices.ContainsFunc(g.Listeners, func(l Listener) bool {
		return slices.ContainsFunc(l.Mechanisms, func(m string) bool { return m != OAuthBearer })
	})
}

// Permit is Rules.Allows for something that the caller has asked for, rather than for a list: a denial goes into the
// audit trail. It must not be called while the state is being viewed.
func (g *Guard) Permit(c Caller, action string, op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	if g.Rules().Grants(c, op, kind, name) {
		return true
	}
	g.Audit.Record(Denial(c, action, op, kind, name, g.LogOnly))
	return g.LogOnly
}

// Denial is the event for an operation that no ACL grants.
func Denial(c Caller, action string, op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string, letThrough bool) audit.Event {
	e := audit.Event{User: c.User, Host: c.Host, Action: action, Resource: strings.ToLower(kind.String()), Name: name, Detail: op.String(), Outcome: audit.Denied}
	if letThrough {
		e.Outcome = audit.WouldDeny
	}
	return e
}

// failure is a login that was refused. As an error it is what the client may be told; the rest is for the audit trail.
type failure struct {
	error
	// user is empty unless the name is known to be one: people type passwords into that field.
	user, cause string
}

func (f failure) Unwrap() error { return f.error }

// ByCertificate stands in the place of a SASL mechanism.
const ByCertificate = "certificate"

// RecordFailure puts a failed login in the audit trail.
func (g *Guard) RecordFailure(host, clientID, mechanism string, err error) {
	refused := failure{cause: err.Error()}
	errors.As(err, &refused)
	credential := audit.Password
	switch mechanism {
	case OAuthBearer, bearer:
		credential = audit.Token
	case ByCertificate:
		credential = audit.Certificate
	}
	g.Audit.RecordFailedLogin(credential, audit.Event{User: refused.user, Host: host, ClientID: clientID, Detail: mechanism, Cause: refused.cause})
}
