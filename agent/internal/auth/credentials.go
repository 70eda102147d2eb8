package auth

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"hash"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace/millrace/metadata/state"
)

// The SASL mechanisms.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
)

const (
	// MinIterations and MaxIterations are Kafka's bounds on a SCRAM credential.
	MinIterations, MaxIterations = 4096, 16384
	// MaxUserBytes caps a user's name, and MaxSaltBytes a credential's salt.
	MaxUserBytes, MaxSaltBytes = 255, 1024

	// FailureDelay comes before the answer to a failed login, to slow guessing down.
	FailureDelay = 100 * time.Millisecond

	saltBytes = 24
)

// ErrLogin is the one answer to a wrong password, an unknown user and a garbled exchange.
var ErrLogin = errors.New("invalid user name or password")

// Scram is a SCRAM mechanism by Kafka's number for it.
type Scram int8

// The SCRAM mechanisms.
const (
	SHA256 Scram = 1
	SHA512 Scram = 2
)

// Valid reports whether the number is that of a mechanism.
func (m Scram) Valid() bool { return m == SHA256 || m == SHA512 }

func (m Scram) String() string {
	if m == SHA512 {
		return ScramSHA512
	}
	return ScramSHA256
}

func (m Scram) hash() hash.Hash {
	if m == SHA512 {
		return sha512.New()
	}
	return sha256.New()
}

// KeyBytes is the length of a salted password.
func (m Scram) KeyBytes() int { return m.hash().Size() }

func (m Scram) sign(key []byte, message string) []byte {
	mac := hmac.New(m.hash, key)
	mac.Write([]byte(message))
	return mac.Sum(nil)
}

func (m Scram) digest(data []byte) []byte {
	h := m.hash()
	h.Write(data)
	return h.Sum(nil)
}

// Verifier makes what is stored for a salted password, which is itself as good as the password.
func (m Scram) Verifier(saltedPassword, salt []byte, iterations int32) state.Credential {
	return state.Credential{
		Iterations: iterations, Salt: salt,
		StoredKey: m.digest(m.sign(saltedPassword, "Client Key")), ServerKey: m.sign(saltedPassword, "Server Key"),
	}
}

func (m Scram) derive(password string, salt []byte, iterations int32) (state.Credential, error) {
	salted, err := pbkdf2.Key(m.hash, password, salt, int(iterations), m.KeyBytes())
	return m.Verifier(salted, salt, iterations), err
}

// FirstUser returns the command that makes a user with both SCRAM credentials, unless it exists.
func FirstUser(name, password string) (*state.AlterUser, error) {
	command := &state.AlterUser{Name: name, OnlyIfNew: true, Set: map[int8]state.Credential{}}
	for _, m := range []Scram{SHA256, SHA512} {
		salt := make([]byte, saltBytes)
		_, _ = rand.Read(salt)
		credential, err := m.derive(password, salt, MinIterations)
		if err != nil {
			return nil, err
		}
		command.Set[int8(m)] = credential
	}
	return command, nil
}

// Login is a user who has authenticated.
type Login struct {
	User string
	// Expires is set for a token, and the rest for a password.
	Expires time.Time
	// Created tells the user from a later one of the same name.
	Created uint64
	// Mechanism is that of the credential that was checked, and Fingerprint tells it from a later one.
	Mechanism   Scram
	Fingerprint uint64
}

func fingerprint(c state.Credential) uint64 { return xxhash.Sum64(c.StoredKey) }

// Stands reports whether the user still exists, with the password that was given. A token needs no user.
func (l Login) Stands(s *state.State) bool {
	u := s.Users[l.User]
	return l.Created == 0 || u != nil && u.Created == l.Created && (l.Fingerprint == 0 || l.Fingerprint == fingerprint(u.Credentials[int8(l.Mechanism)]))
}

// WithAnyPassword returns a login that a change of password does not end.
func (l Login) WithAnyPassword() *Login {
	l.Fingerprint = 0
	return &l
}

// WithPasswordIn undoes that, for the password that the user has now.
func (l Login) WithPasswordIn(s *state.State) *Login {
	if u := s.Users[l.User]; u != nil {
		l.Fingerprint = fingerprint(u.Credentials[int8(l.Mechanism)])
	}
	return &l
}

// account is what a login is checked against. For an unknown user it is made up, the same each time,
// so that the exchange takes the same course and then fails.
type account struct {
	login      Login
	credential state.Credential
	// refusal is the error for a password that does not fit.
	refusal failure
}

func (g *Guard) account(ctx context.Context, name string, mechanisms ...Scram) account {
	if g.Journal.Healthy() {
		_ = g.Journal.Barrier(ctx) // without etcd, the users last seen can still log in
	}
	var user *state.User
	g.Journal.View(func(s *state.State) { user = s.Users[name] })
	refusal := failure{error: ErrLogin, cause: "there is no such user"}
	for _, m := range mechanisms {
		if user == nil {
			break
		}
		if credential, ok := user.Credentials[int8(m)]; ok {
			return account{Login{User: name, Created: user.Created, Mechanism: m, Fingerprint: fingerprint(credential)}, credential, failure{ErrLogin, name, "the password is wrong"}}
		}
		refusal = failure{ErrLogin, name, "the user has no password for this mechanism"}
	}
	m := mechanisms[0]
	salt := m.sign([]byte(g.Journal.Nameplate().ClusterID), name)[:saltBytes]
	return account{Login{Mechanism: m}, state.Credential{Iterations: MinIterations, Salt: salt}, refusal}
}

// checkPassword checks a password against the user's SCRAM verifier.
func (g *Guard) checkPassword(ctx context.Context, user, password string) (Login, error) {
	a := g.account(ctx, user, SHA256, SHA512)
	given, err := a.login.Mechanism.derive(password, a.credential.Salt, a.credential.Iterations)
	if err != nil || !hmac.Equal(given.StoredKey, a.credential.StoredKey) {
		return Login{}, a.refusal
	}
	return a.login, nil
}

// Exchange takes a client's next SASL message. It returns the reply, and the login once that is proven.
type Exchange func(ctx context.Context, message []byte) (reply []byte, login *Login, err error)

// NewExchange begins an exchange in one of the mechanisms.
func (g *Guard) NewExchange(mechanism string) Exchange {
	switch mechanism {
	case ScramSHA256:
		return (&scramExchange{guard: g, mechanism: SHA256}).step
	case ScramSHA512:
		return (&scramExchange{guard: g, mechanism: SHA512}).step
	case OAuthBearer:
		return g.oauthBearer
	}
	return g.plain
}

// plain reads RFC 4616's message: the user to act as, the user, and the password.
func (g *Guard) plain(ctx context.Context, message []byte) ([]byte, *Login, error) {
	parts := strings.Split(string(message), "\x00")
	if len(parts) != 3 || parts[0] != "" && parts[0] != parts[1] {
		return nil, nil, ErrLogin
	}
	login, err := g.checkPassword(ctx, parts[1], parts[2])
	if err != nil {
		return nil, nil, err
	}
	return nil, &login, nil
}
