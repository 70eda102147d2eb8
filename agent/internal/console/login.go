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

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/metadata/state"
)

const (
	cookieName = "millrace_login"
	// loginLifetime is a working day.
	loginLifetime = 12 * time.Hour
	// maxLoginBytes bounds the body of a login.
	maxLoginBytes = 16 << 10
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

func (c *Console) sign(payload string) string {
	mac := hmac.New(sha256.New, []byte(c.cookieKey))
	mac.Write([]byte(payload))
	return payload + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// identify finds the user by a login cookie, or else as every route does.
func (c *Console) identify(r *http.Request) (auth.Caller, error) {
	if login, loggedIn := c.loginOf(r); loggedIn {
		return auth.Caller{User: login.User, Host: auth.HostOf(r)}, nil
	}
	return c.Guard.Identify(r)
}

func (c *Console) loginOf(r *http.Request) (login auth.Login, ok bool) {
	cookie, err := r.Cookie(cookieName)
	if err != nil {
		return login, false
	}
	payload, _, _ := strings.Cut(cookie.Value, ".")
	raw, _ := base64.RawURLEncoding.DecodeString(payload)
	if !hmac.Equal([]byte(cookie.Value), []byte(c.sign(payload))) || json.Unmarshal(raw, &login) != nil || c.Journal.Now().After(login.Expires) {
		return login, false
	}
	c.Journal.View(func(s *state.State) { ok = login.Stands(s) })
	return login, ok
}

func setCookie(w http.ResponseWriter, r *http.Request, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: value, Path: "/", MaxAge: int(lifetime.Seconds()), HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteStrictMode,
	})
}

func (c *Console) logIn(w http.ResponseWriter, r *http.Request) {
	c.bounded(w, r, func(r *http.Request) (any, error) {
		var form struct{ User, Password, Token string }
		// A form on another site cannot send this content type.
		if r.Header.Get("Content-Type") != "application/json" || json.NewDecoder(http.MaxBytesReader(w, r.Body, maxLoginBytes)).Decode(&form) != nil {
			return nil, refuse(http.StatusBadRequest, "send the user and the password, or a token, as JSON")
		}
		var login auth.Login
		var err error
		if form.Token != "" {
			login, err = c.Guard.LogInWithToken(r, strings.TrimSpace(form.Token))
		} else {
			login, err = c.Guard.LogInWithPassword(r, form.User, form.Password)
		}
		if err != nil {
			return nil, err
		}
		c.Guard.Audit.Record(audit.Event{User: login.User, Host: auth.HostOf(r), Action: audit.Login, Detail: "console", Outcome: audit.Done})
		if latest := c.Journal.Now().Add(loginLifetime); login.Expires.IsZero() || login.Expires.After(latest) {
			login.Expires = latest
		}
		raw, err := json.Marshal(login)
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

// ways tells the login form what to ask for.
func (c *Console) ways(w http.ResponseWriter, r *http.Request) {
	c.bounded(w, r, func(*http.Request) (any, error) {
		return map[string]bool{"password": c.Guard.TakesPasswords(), "token": c.Guard.Issuer != nil}, nil
	})
}

// forAdministrators lets through only those who may alter the cluster.
func (c *Console) forAdministrators(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if caller, err := c.identify(r); err != nil || !c.Guard.Permit(caller, r.Pattern, kmsg.ACLOperationAlter, kmsg.ACLResourceTypeCluster, auth.ClusterName) {
			http.Error(w, "Profiles need a user with ALTER on the cluster.", http.StatusForbidden)
			return
		}
		next(w, r)
	}
}
