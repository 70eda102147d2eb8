package console

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/metadata/state"
)

const (
	cookieName = "millrace_login"
	// loginLifetime is a working day.
	loginLifetime = 12 * time.Hour
	// maxLoginBytes bounds the body of a login.
	maxLoginBytes = 4 << 10
)

// knowsHost keeps a page elsewhere from reading the console by pointing its own name at this agent.
func (c *Console) knowsHost(hostPort string) bool {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = strings.Trim(hostPort, "[]")
	}
	_, notIP := netip.ParseAddr(host)
	return notIP == nil || host != "" && slices.ContainsFunc(c.Hosts, func(known string) bool { return strings.EqualFold(known, host) })
}

// ticket is what a login cookie says.
type ticket struct {
	auth.Login
	Expires time.Time
}

func (c *Console) sign(payload string) string {
	mac := hmac.New(sha256.New, []byte(c.cookieKey))
	mac.Write([]byte(payload))
	return payload + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// identify finds the user by a login cookie, by a client certificate, or, for scripts, by Basic authentication.
func (c *Console) identify(r *http.Request) (auth.Caller, error) {
	remote, _ := netip.ParseAddrPort(r.RemoteAddr)
	caller := auth.Caller{User: auth.Anonymous, Host: remote.Addr().Unmap().String()}
	user, password, basic := r.BasicAuth()
	switch login, loggedIn := c.loginOf(r); {
	case !c.Guard.Required():
	case loggedIn:
		caller.User = login.User
	case r.TLS != nil && len(r.TLS.VerifiedChains) > 0:
		caller.User = r.TLS.VerifiedChains[0][0].Subject.String()
	case len(c.Guard.Mechanisms) == 0:
		return caller, refuse(http.StatusForbidden, "this cluster knows users by their client certificates: give your browser one")
	case basic:
		login, err := c.checkPassword(r, user, password)
		caller.User = login.User
		return caller, err
	case !c.AllowPasswords:
		return caller, errNeedsTLS
	default:
		return caller, refuse(http.StatusUnauthorized, "log in first")
	}
	return caller, nil
}

var errNeedsTLS = refuse(http.StatusForbidden, "a password would cross the network in the clear: start the agent with --tls-cert, or --allow-plain-without-tls")

func (c *Console) checkPassword(r *http.Request, user, password string) (auth.Login, error) {
	if !c.AllowPasswords || len(c.Guard.Mechanisms) == 0 {
		return auth.Login{}, errNeedsTLS
	}
	login, err := c.Guard.CheckPassword(r.Context(), user, password)
	if err != nil {
		time.Sleep(auth.FailureDelay)
		return login, refusal{http.StatusUnauthorized, err}
	}
	return login, nil
}

func (c *Console) loginOf(r *http.Request) (login auth.Login, ok bool) {
	cookie, err := r.Cookie(cookieName)
	if err != nil {
		return login, false
	}
	payload, _, _ := strings.Cut(cookie.Value, ".")
	var t ticket
	raw, _ := base64.RawURLEncoding.DecodeString(payload)
	if !hmac.Equal([]byte(cookie.Value), []byte(c.sign(payload))) || json.Unmarshal(raw, &t) != nil || c.Journal.Now().After(t.Expires) {
		return login, false
	}
	c.Journal.View(func(s *state.State) { ok = t.Stands(s) })
	return t.Login, ok
}

func setCookie(w http.ResponseWriter, r *http.Request, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: value, Path: "/", MaxAge: int(lifetime.Seconds()), HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteStrictMode,
	})
}

func (c *Console) logIn(w http.ResponseWriter, r *http.Request) {
	c.bounded(w, r, func(r *http.Request) (any, error) {
		var form struct{ User, Password string }
		// A form on another site cannot send this content type.
		if r.Header.Get("Content-Type") != "application/json" || json.NewDecoder(http.MaxBytesReader(w, r.Body, maxLoginBytes)).Decode(&form) != nil {
			return nil, refuse(http.StatusBadRequest, "send the user and the password as JSON")
		}
		login, err := c.checkPassword(r, form.User, form.Password)
		if err != nil {
			return nil, err
		}
		raw, err := json.Marshal(ticket{login, c.Journal.Now().Add(loginLifetime)})
		setCookie(w, r, c.sign(base64.RawURLEncoding.EncodeToString(raw)), loginLifetime)
		return struct{}{}, err
	})
}

func (c *Console) logOut(w http.ResponseWriter, r *http.Request) {
	setCookie(w, r, "", -time.Hour)
	w.WriteHeader(http.StatusNoContent)
}

func whoami(c *call) (any, error) {
	_, noCookie := c.Cookie(cookieName)
	return map[string]any{"user": c.caller.User, "canLogOut": noCookie == nil && c.caller.User != auth.Anonymous}, nil
}

// forAdministrators lets through only those who may alter the cluster.
func (c *Console) forAdministrators(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if caller, err := c.identify(r); err != nil || !c.Guard.Rules().Allows(caller, kmsg.ACLOperationAlter, kmsg.ACLResourceTypeCluster, auth.ClusterName) {
			http.Error(w, "Profiles need a user with ALTER on the cluster.", http.StatusForbidden)
			return
		}
		next(w, r)
	}
}
