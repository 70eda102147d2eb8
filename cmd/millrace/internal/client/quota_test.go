package client

import (
	"fmt"
	"testing"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/test/rig"
)

// The user logs in with client credentials, from a file that was written for Java.
func TestQuotasAreSetListedAndDeleted(t *testing.T) {
	s, issuer := newShell(t), rig.StartIssuer(t)
	cfg := agent.DevConfig(t.TempDir())
	cfg.Listen, cfg.HTTP = []string{"127.0.0.1:0"}, ""
	cfg.Security = agent.SecurityConfig{SASL: true, AllowPlainWithoutTLS: true, Superusers: []string{"root"}, OIDC: agent.OIDCConfig{Issuer: issuer.URL, Audience: rig.Audience}}
	secured, err := agent.Start(s.ctx, cfg)
	rig.Same(t, nil, err)
	defer func() { rig.Same(t, nil, secured.Close()) }()
	as := func(user, secret string) string {
		return " --brokers " + secured.Addr() + " --client-config " + s.file(fmt.Sprintf(`security.protocol=SASL_PLAINTEXT
sasl.mechanism=OAUTHBEARER
sasl.oauthbearer.token.endpoint.url=%s
sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required clientId=%q clientSecret=%q extension_pool="a";`, issuer.TokenURL(), user, secret))
	}
	root := as("root", rig.ClientSecret)
	s.fails(1, "quota list"+as("root", "guess"), "invalid_client", "check the login")
	s.fails(1, "quota list"+as("ada", rig.ClientSecret), "AUTHORIZATION")

	s.ok("quota set --default-user producer_byte_rate=1.5MiB consumer_byte_rate=2048" + root)
	s.ok("quota set --user ada --default-client-id request_percentage=12.5" + root)
	s.ok("quota set --ip ::ffff:10.0.0.1 connection_creation_rate=5" + root)
	const heading = "USER CLIENT-ID IP QUOTA PER-AGENT"
	s.prints("quota list"+root, heading, "<default> - - consumer_byte_rate 2048", "<default> - - producer_byte_rate 1572864",
		"ada <default> - request_percentage 12.5", "- - 10.0.0.1 connection_creation_rate 5")
	contains(t, squeeze(s.ok("quota list --user ada --json"+root)), `"client_id": "<default>"`, `"request_percentage": 12.5`)

	s.fails(2, "quota set producer_byte_rate=1"+root, "--user")
	s.fails(2, "quota set --user= --client-id a producer_byte_rate=1"+root, "--user is empty")
	s.fails(2, "quota set --user ada --default-user producer_byte_rate=1"+root, "either")
	s.fails(2, "quota set --user ada producer_bytes=1"+root, "producer_byte_rate")
	s.fails(2, "quota set --user ada producer_byte_rate=0"+root, "above 0")
	s.fails(1, "quota set --user ada connection_creation_rate=1"+root, "no quota of a user")
	s.fails(1, "quota set --ip somewhere connection_creation_rate=1"+root, "not an IP address")

	s.fails(1, "quota delete --user ada"+root, "no such quota")
	s.onTerminal().typing("n\n").fails(1, "quota delete --default-user"+root, "consumer_byte_rate, producer_byte_rate?")
	s.prints("quota delete --default-user producer_byte_rate"+root, "Deleted 1 quota.")
	s.ok("quota delete --ip ::ffff:10.0.0.1" + root)
	s.ok("quota delete --user ada --default-client-id" + root)
	s.prints("quota list"+root, heading, "<default> - - consumer_byte_rate 2048")
}
