package sdk_test

import (
	"context"
	"strings"
	"testing"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func TestLoggingInWithTokens(t *testing.T) {
	t.Parallel()
	ctx, issuer := rig.Patiently(t), rig.StartIssuer(t)
	cfg := agent.DevConfig(t.TempDir())
	cfg.Listen, cfg.HTTP = []string{"127.0.0.1:0"}, ""
	cfg.Security = agent.SecurityConfig{SASL: true, AllowPlainWithoutTLS: true, Superusers: []string{"app"}, OIDC: agent.OIDCConfig{Issuer: issuer.URL, Audience: rig.Audience}}
	secured, err := agent.Start(ctx, cfg)
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, secured.Close()) })
	sender := func(login sdk.Option) func() error {
		p, err := sdk.NewProducer(sdk.String(), sdk.String(), sdk.Brokers(secured.Addr()), login)
		rig.Must(t, err)
		t.Cleanup(func() { _ = p.Close() })
		return func() error {
			_, err := p.Send(ctx, message{Topic: "orders"})
			return err
		}
	}

	rig.Must(t, sender(sdk.Settings(map[string]string{
		"security.protocol": "SASL_PLAINTEXT", "sasl.mechanisms": "OAUTHBEARER", "sasl.oauthbearer.method": "oidc", "sasl.oauthbearer.extensions": "a=b,c=d",
		"sasl.oauthbearer.client.id": "app", "sasl.oauthbearer.client.secret": rig.ClientSecret, "sasl.oauthbearer.token.endpoint.url": issuer.TokenURL(),
	}))())
	rig.Same(t, 1, issuer.Issued.Load()) // for all of its connections
	rig.Must(t, sender(sdk.BearerToken(func(context.Context) (string, error) { return issuer.Token("app", nil), nil }))())
	err = sender(sdk.ClientCredentials(issuer.TokenURL(), "app", "hunter2"))()
	is(t, err, sdk.ErrNotAuthorized)
	rig.Same(t, false, strings.Contains(err.Error(), "hunter2"))
	_, err = sdk.NewAdmin(sdk.ClientCredentials("http://issuer.invalid/token", "app", "hunter2"))
	is(t, err, sdk.ErrConfig)

	issuer.Hiccup.Store(true)
	rig.Must(t, sender(sdk.ClientCredentials(issuer.TokenURL(), "app", rig.ClientSecret))())
	issuer.Issued.Store(1)

	// A producer waits out the issuer's trouble, and then outlives its tokens.
	issuer.Lifetime.Store(6)
	issuer.Down.Store(true)
	send, first := sender(sdk.ClientCredentials(issuer.TokenURL(), "app", rig.ClientSecret, "kafka")), make(chan error)
	go func() { first <- send() }()
	rig.Eventually(t, "a request for a token", func() error { return rig.Differs(true, issuer.Failed.Load() > 2) })
	issuer.Down.Store(false)
	rig.Must(t, <-first)
	rig.Eventually(t, "two more tokens", func() error {
		rig.Must(t, send())
		return rig.Differs(true, issuer.Issued.Load() >= 4)
	})
}
