package sdk

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
)

const (
	// registryPort is that of an agent's --http, unless it is given another.
	registryPort = "8080"
	// registryTimeout outlasts the 30 s in which an agent answers.
	registryTimeout = 40 * time.Second
	inheritLogin    = "SASL_INHERIT"
)

// registry holds the settings of Confluent's serializers that say where their registry is, and who asks it.
type registry struct {
	urls              []*url.URL
	loginSource, user string
}

func (r *registry) parsers() map[string]parser {
	return map[string]parser{
		"schema.registry.url":           r.parseURLs,
		"basic.auth.credentials.source": oneOf(&r.loginSource, "USER_INFO", "URL", inheritLogin),
		"basic.auth.user.info":          text(&r.user),
	}
}

func (r *registry) parseURLs(value string) error {
	r.urls = nil
	for text := range strings.SplitSeq(value, ",") {
		u, err := url.Parse(strings.TrimSuffix(strings.TrimSpace(text), "/"))
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return errors.New("must be URLs like http://127.0.0.1:8080, separated by commas")
		}
		r.urls = append(r.urls, u)
	}
	return nil
}

// RegistryURL sets schema.registry.url.
func RegistryURL(urls ...string) Option {
	return func(c *config) error { return c.set("schema.registry.url", strings.Join(urls, ",")) }
}

// NewRegistry returns franz-go's client for a schema registry, from the options that the other clients take.
// Without schema.registry.url it asks the first broker's host on port 8080.
func NewRegistry(options ...Option) (*sr.Client, error) {
	c, err := newConfig(options)
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if transport.TLSClientConfig, err = c.security.tlsConfig(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrConfig, err)
	}
	if len(c.registry.urls) == 0 {
		host, _, _ := net.SplitHostPort(c.brokers[0])
		c.registry.urls = []*url.URL{{Scheme: map[bool]string{false: "http", true: "https"}[c.security.useTLS], Host: net.JoinHostPort(host, registryPort)}}
	}
	login, err := c.registryLogin()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrConfig, err)
	}
	var urls []string
	for _, u := range c.registry.urls {
		u.User = nil // or errors would show it
		urls = append(urls, u.String())
	}
	return sr.NewClient(sr.URLs(urls...), sr.HTTPClient(&http.Client{Transport: transport, Timeout: registryTimeout}), sr.UserAgent(c.clientID), sr.PreReq(login))
}

// registryLogin lends the cluster's password or token unasked only to a broker's own host, and only where nobody can listen in.
func (c *config) registryLogin() (func(*http.Request) error, error) {
	r := &c.registry
	foreign := slices.ContainsFunc(r.urls, func(u *url.URL) bool {
		host := u.Hostname()
		private := u.Scheme == "https" || host == "localhost" || net.ParseIP(host).IsLoopback()
		return !private || !slices.ContainsFunc(c.brokers, func(broker string) bool { return strings.HasPrefix(broker, net.JoinHostPort(host, "")) })
	})
	user, password, _ := strings.Cut(r.user, ":")
	switch inURL := r.urls[0].User; {
	case r.loginSource == inheritLogin, r.user == "" && inURL == nil && !foreign:
		if c.security.mechanism == OAuthBearer {
			return c.security.oauth.bearer()
		}
		user, password = c.security.user, c.security.password
	case inURL != nil && (r.user == "" || r.loginSource == "URL"):
		user = inURL.Username()
		password, _ = inURL.Password()
	}
	return func(request *http.Request) error {
		if user != "" {
			request.SetBasicAuth(user, password)
		}
		return nil
	}, nil
}

func (o *oauthSettings) bearer() (_ func(*http.Request) error, err error) {
	token := o.token
	if token == nil {
		token, err = o.tokenSource()
	}
	return func(request *http.Request) error {
		text, err := token(request.Context())
		request.Header.Set("Authorization", "Bearer "+text)
		return err
	}, err
}
