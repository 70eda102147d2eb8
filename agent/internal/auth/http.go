package auth

import (
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

// These stand in the place of a SASL mechanism.
const basic, bearer = "HTTP password", "HTTP token"

// Refusal is why an HTTP request has no caller. Its text is for the client.
type Refusal struct {
	Status int
	error
}

var (
	errNeedsTLS = Refusal{http.StatusForbidden, errors.New("a password or a token would cross the network in the clear: start the agent with --tls-cert and no http:// in --http, or with --allow-plain-without-tls")}
	errNoLogin  = Refusal{http.StatusUnauthorized, errors.New("log in first")}
)

// StatusOf returns the HTTP status for an error from Identify.
func StatusOf(err error) int {
	refused := Refusal{Status: http.StatusServiceUnavailable}
	errors.As(err, &refused)
	return refused.Status
}

// HostOf returns the IP address that a request came from.
func HostOf(r *http.Request) string {
	remote, _ := netip.ParseAddrPort(r.RemoteAddr)
	return remote.Addr().Unmap().String()
}

// Identify finds the caller of any HTTP route: by a client certificate, a bearer token or Basic authentication.
// Without those it is Anonymous, unless a login is Required. An error is a Refusal, and is in the audit trail if need be.
func (g *Guard) Identify(r *http.Request) (Caller, error) {
	caller := Caller{User: Anonymous, Host: HostOf(r)}
	if !g.Authenticates() {
		return caller, nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	user, password, hasPassword := r.BasicAuth()
	var login Login
	var err error
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		if login.User, err = g.Subjects.UserOf(r.TLS.VerifiedChains[0][0]); err == nil {
			return Caller{login.User, caller.Host}, nil
		}
	}
	switch {
	case strings.EqualFold(scheme, "Bearer") && g.Issuer != nil:
		login, err = g.LogInWithToken(r, strings.TrimSpace(token))
	case hasPassword && g.TakesPasswords():
		login, err = g.LogInWithPassword(r, user, password)
	case err != nil:
		g.RecordFailure(caller.Host, "", ByCertificate, err)
		err = Refusal{http.StatusForbidden, err}
	case !g.Required():
		return caller, nil
	case !g.TakesPasswords() && g.Issuer == nil:
		err = Refusal{http.StatusForbidden, errors.New("this cluster knows users by their client certificates: give your browser or client one")}
	case !g.SecretsOverHTTP:
		err = errNeedsTLS
	default:
		err = errNoLogin
	}
	return Caller{login.User, caller.Host}, err
}

// LogInWithPassword checks a password that came in a request. Its errors are those of Identify.
func (g *Guard) LogInWithPassword(r *http.Request, user, password string) (Login, error) {
	if !g.TakesPasswords() {
		return Login{}, Refusal{http.StatusForbidden, errors.New("this cluster takes no passwords")}
	}
	return g.logIn(r, basic, func() (Login, error) { return g.checkPassword(r.Context(), user, password) })
}

// LogInWithToken is LogInWithPassword for a token.
func (g *Guard) LogInWithToken(r *http.Request, token string) (Login, error) {
	if g.Issuer == nil {
		return Login{}, Refusal{http.StatusForbidden, errors.New("this cluster takes no tokens")}
	}
	return g.logIn(r, bearer, func() (Login, error) { return g.Issuer.check(r.Context(), token, g.Journal.Now()) })
}

func (g *Guard) logIn(r *http.Request, mechanism string, check func() (Login, error)) (Login, error) {
	if !g.SecretsOverHTTP {
		return Login{}, errNeedsTLS
	}
	login, err := check()
	if err == nil {
		return login, nil
	}
	g.RecordFailure(HostOf(r), "", mechanism, err)
	if errors.Is(err, ErrIssuerUnreachable) {
		return Login{}, Refusal{http.StatusServiceUnavailable, err}
	}
	time.Sleep(FailureDelay)
	return Login{}, Refusal{http.StatusUnauthorized, err}
}
