package console

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/agent/internal/auth"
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
	return c.sessions.find(r.Context(), cookie.Value)
}

func setCookie(w http.ResponseWriter, r *http.Request, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: value, Path: "/", MaxAge: int(lifetime.Seconds()), HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteStrictMode,
	})
}

func (c *Console) logIn(w http.ResponseWriter, r *http.Request) {
	c.bounded(w, r, func(r *http.Request) (any, error) {
		var form struct{ User, Password, Token string }
		r.Body = http.MaxBytesReader(w, r.Body, maxLoginBytes)
		if readForm(r, &form) != nil {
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
		setCookie(w, r, c.sessions.begin(r.Context(), login), loginLifetime)
		return struct{}{}, nil
	})
}

func (c *Console) logOut(w http.ResponseWriter, r *http.Request) {
	c.bounded(w, r, func(r *http.Request) (any, error) {
		setCookie(w, r, "", -time.Hour)
		cookie, err := r.Cookie(cookieName)
		if err != nil {
			return struct{}{}, nil
		}
		c.sessions.find(r.Context(), cookie.Value) // so that one which began elsewhere just now is known
		if c.sessions.end(r.Context(), cookie.Value) != nil {
			return nil, errors.New("you are logged out here, but etcd cannot tell the other agents: if the cookie may have been copied, change your password")
		}
		return struct{}{}, nil
	})
}

// whoami is asked every few seconds by every page, so it also says why what they show may be stale.
func (c *Console) whoami(call *call) (any, error) {
	_, noCookie := call.Cookie(cookieName)
	return map[string]any{
		"user": call.caller.User, "canLogOut": noCookie == nil && call.caller.User != auth.Anonymous, "writes": c.Writes, "onDisk": c.OnDisk,
		"restricted": c.Guard.ACLs && !c.Guard.LogOnly && !slices.Contains(c.Guard.Superusers, call.caller.User), "outages": c.Health.Outages(),
	}, nil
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
