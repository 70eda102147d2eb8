package sdk

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

const (
	// tokenTimeout bounds one request for a token.
	tokenTimeout = 10 * time.Second
	// tokenUse is the part of a token's life after which the next is fetched, as in Java and librdkafka.
	tokenUse = 0.8
)

// ClientCredentials logs in with SASL/OAUTHBEARER. It gets tokens from an issuer's token endpoint, and renews them in time.
func ClientCredentials(tokenURL, clientID, clientSecret string, scopes ...string) Option {
	return direct(func(c *config) {
		c.security.useSASL, c.security.mechanism = true, OAuthBearer
		o := &c.security.oauth
		o.tokenURL, o.clientID, o.secret, o.scope, o.token = tokenURL, clientID, clientSecret, strings.Join(scopes, " "), nil
	})
}

// BearerToken logs in with SASL/OAUTHBEARER, and a token from elsewhere. It asks for one at each login, from any goroutine.
func BearerToken(token func(context.Context) (string, error)) Option {
	return direct(func(c *config) {
		c.security.useSASL, c.security.mechanism, c.security.oauth.token = true, OAuthBearer, token
	})
}

// oauthSettings holds sasl.oauthbearer.*.
type oauthSettings struct {
	tokenURL, clientID, secret, scope string
	extensions                        map[string]string
	authorities                       store
	token                             func(context.Context) (string, error)
}

func (o *oauthSettings) parsers() map[string]parser {
	return map[string]parser{
		"sasl.oauthbearer.token.endpoint.url":               text(&o.tokenURL),
		"sasl.oauthbearer.client.credentials.client.id":     text(&o.clientID),
		"sasl.oauthbearer.client.credentials.client.secret": text(&o.secret),
		"sasl.oauthbearer.scope":                            text(&o.scope),
		"sasl.oauthbearer.extensions":                       o.parseExtensions,
		"https.ca.location":                                 storeFile(&o.authorities),
	}
}

func (o *oauthSettings) parseExtensions(value string) error {
	for _, pair := range strings.FieldsFunc(value, func(r rune) bool { return r == ',' }) {
		name, value, ok := strings.Cut(strings.TrimSpace(pair), "=")
		if !ok {
			return errors.New("must be a list of name=value, separated by commas")
		}
		o.extend(name, value)
	}
	return nil
}

func (o *oauthSettings) extend(name, value string) {
	if o.extensions == nil {
		o.extensions = map[string]string{}
	}
	o.extensions[name] = value
}

// takeJAASOption reports whether the option is one of OAuthBearerLoginModule's.
func (o *oauthSettings) takeJAASOption(name, value string) bool {
	if field := map[string]*string{"clientId": &o.clientID, "clientSecret": &o.secret, "scope": &o.scope}[name]; field != nil {
		*field = value
		return true
	}
	extension, isExtension := strings.CutPrefix(name, "extension_")
	if isExtension {
		o.extend(extension, value)
	}
	return isExtension
}

func (o *oauthSettings) mechanism() (_ sasl.Mechanism, err error) {
	token := o.token
	if token == nil {
		if token, err = o.tokenSource(); err != nil {
			return nil, err
		}
	}
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		text, err := token(ctx)
		return oauth.Auth{Token: text, Extensions: o.extensions}, err
	}), nil
}

func (o *oauthSettings) tokenSource() (func(context.Context) (string, error), error) {
	endpoint, err := url.Parse(o.tokenURL)
	if err != nil || endpoint.Host == "" || o.clientID == "" || o.secret == "" {
		return nil, errors.New("OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url, sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret")
	}
	if ip, _ := netip.ParseAddr(endpoint.Hostname()); endpoint.Scheme != "https" && !ip.IsLoopback() && endpoint.Hostname() != "localhost" {
		return nil, errors.New("sasl.oauthbearer.token.endpoint.url must be https, or the secret would cross the network in the clear")
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{}, DisableKeepAlives: true}
	if o.authorities.format != noStore {
		if transport.TLSClientConfig.RootCAs, err = o.authorities.authorities(""); err != nil {
			return nil, err
		}
	}
	source := &tokenSource{
		issuer: &clientcredentials.Config{TokenURL: o.tokenURL, ClientID: o.clientID, ClientSecret: o.secret, Scopes: strings.Fields(o.scope)},
		client: &http.Client{Transport: transport, Timeout: tokenTimeout},
	}
	return source.token, nil
}

// tokenSource shares one token among a client's connections.
type tokenSource struct {
	issuer *clientcredentials.Config
	client *http.Client

	mu      sync.Mutex
	current *oauth2.Token
	renewAt time.Time
}

func (s *tokenSource) ask(ctx context.Context, style oauth2.AuthStyle) (*oauth2.Token, *oauth2.RetrieveError, error) {
	s.issuer.AuthStyle = style
	token, err := s.issuer.Token(context.WithValue(ctx, oauth2.HTTPClient, s.client))
	refusal, _ := errors.AsType[*oauth2.RetrieveError](err)
	return token, refusal, err
}

func isPassing(refusal *oauth2.RetrieveError) bool {
	return refusal.Response.StatusCode >= http.StatusInternalServerError || refusal.Response.StatusCode == http.StatusTooManyRequests
}

func (s *tokenSource) token(ctx context.Context) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.renewAt) {
		return s.current.AccessToken, nil
	}
	next, refusal, err := s.ask(ctx, oauth2.AuthStyleInHeader)
	if refusal != nil && !isPassing(refusal) { // the library would also try this after an outage, and report only its refusal
		next, refusal, err = s.ask(ctx, oauth2.AuthStyleInParams)
	}
	switch {
	case err == nil: // one that does not say how long it lasts is used once
		s.current, s.renewAt = next, time.Now().Add(time.Duration(tokenUse*float64(max(time.Until(next.Expiry), 0))))
	case s.current != nil && time.Now().Before(s.current.Expiry): // the old one outlasts the issuer's trouble
	case refusal == nil:
		return "", fmt.Errorf("cannot get a token: %w", err)
	case isPassing(refusal):
		return "", explained{kerr.NetworkException, "cannot get a token: the issuer answers " + refusal.Response.Status}
	default: // its body is not shown, as that may repeat the request
		return "", explained{kerr.SaslAuthenticationFailed, "the issuer refuses to give a token: " + cmp.Or(refusal.ErrorCode, refusal.Response.Status)}
	}
	return s.current.AccessToken, nil
}
