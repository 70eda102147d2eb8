package auth

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/internal/wait"
)

const (
	// keyInterval is how often the keys are read again, so that one that was withdrawn stops counting.
	// A token signed with an unknown key has them read at once.
	keyInterval = 5 * time.Minute
	// troubleInterval takes its place while the issuer cannot be reached.
	troubleInterval = 10 * time.Second
	// requestInterval, after a burst, keeps strangers' tokens from becoming a flood of requests to the issuer.
	requestInterval, requestBurst = time.Second, 5
	// issuerTimeout and maxIssuerBytes bound one request to it.
	issuerTimeout, maxIssuerBytes = 5 * time.Second, 1 << 20
)

// ErrIssuerUnreachable means that a token could not be judged. The client should try again.
var ErrIssuerUnreachable = errors.New("the agent cannot get the issuer's keys: try again")

// IssuerConfig says whose tokens are taken.
type IssuerConfig struct {
	URL, Audience string
	// UserClaim is the claim that names the user.
	UserClaim string
	// TLS is nil for the system's authorities.
	TLS    *tls.Config
	Logger *slog.Logger
}

// Issuer is an OIDC issuer, with the keys that it was last seen to have.
type Issuer struct {
	IssuerConfig
	client      *http.Client
	discovering singleflight.Group
	keys        atomic.Pointer[oidc.RemoteKeySet]
	trouble     atomic.Pointer[error]
}

// NewIssuer reads the issuer's keys. If it cannot be reached, that is only logged: an agent must start without it.
func NewIssuer(ctx context.Context, config IssuerConfig) (*Issuer, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.DisableKeepAlives = config.TLS, true
	i := &Issuer{IssuerConfig: config, client: &http.Client{
		Timeout: issuerTimeout, Transport: issuerTransport{transport, rate.NewLimiter(rate.Every(requestInterval), requestBurst)},
	}}
	if other, ok := errors.AsType[*oidc.IssuerMismatchError](i.refresh(ctx)); ok {
		return nil, fmt.Errorf("the issuer at %s calls itself %q: give --oidc-issuer exactly that", config.URL, other.Discovered)
	}
	return i, nil
}

// CheckIssuerURL refuses an address from which somebody on the way could hand out keys of their own.
func CheckIssuerURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.User != nil {
		return errors.New("write it as https://HOST/PATH")
	}
	if ip, _ := netip.ParseAddr(u.Hostname()); u.Scheme != "https" && (u.Scheme != "http" || !ip.IsLoopback() && u.Hostname() != "localhost") {
		return errors.New("keys are read only over https, or from loopback")
	}
	return nil
}

type issuerTransport struct {
	http.RoundTripper
	pace *rate.Limiter
}

func (t issuerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := CheckIssuerURL(r.URL.String()); err != nil {
		return nil, err
	}
	if err := t.pace.Wait(r.Context()); err != nil {
		return nil, err
	}
	response, err := t.RoundTripper.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxIssuerBytes)
	}
	return response, err
}

// Run keeps the keys fresh until ctx ends.
func (i *Issuer) Run(ctx context.Context) {
	for {
		interval := keyInterval
		if i.Trouble() != nil {
			interval = troubleInterval
		}
		if !wait.For(ctx, interval) {
			return
		}
		_ = i.refresh(ctx)
	}
}

// Trouble says why the keys could not be read the last time that they were due, or is nil.
func (i *Issuer) Trouble() error {
	if err := i.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

// unknownKey is a token that no key fits, which is what makes the library read the keys again.
var unknownKey = base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"RS256","kid":"none"}`)) + ".e30.AA"

func (i *Issuer) refresh(ctx context.Context) error {
	_, _, err := i.verifySignature(ctx, unknownKey)
	if err != nil && i.Trouble() == nil && ctx.Err() == nil {
		i.Logger.Warn("cannot read the issuer's keys, so only tokens signed with those read before are taken: check --oidc-issuer and --oidc-ca", "cause", err)
	}
	i.trouble.Store(&err)
	return err
}

// verifySignature returns an error only if the keys were needed and could not be read.
func (i *Issuer) verifySignature(ctx context.Context, token string) (payload []byte, signed bool, err error) {
	if i.keys.Load() == nil {
		if _, err, _ := i.discovering.Do("", func() (any, error) { return nil, i.discover(ctx) }); err != nil {
			return nil, false, err
		}
	}
	payload, err = i.keys.Load().VerifySignature(ctx, token)
	return payload, err == nil, errors.Unwrap(err) // the library wraps no other error
}

func (i *Issuer) discover(ctx context.Context) error {
	ctx = oidc.ClientContext(ctx, i.client)
	provider, err := oidc.NewProvider(ctx, i.URL)
	var found oidc.ProviderConfig
	if err == nil {
		err = provider.Claims(&found)
	}
	if err == nil {
		i.keys.Store(oidc.NewRemoteKeySet(ctx, found.JWKSURL))
	}
	return err
}
