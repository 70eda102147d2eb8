package sdk_test

import (
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/sdk"
	"github.com/millrace/millrace/test/rig"
)

func TestAgainstASecuredAgent(t *testing.T) {
	t.Parallel()
	ctx := rig.Patiently(t)
	serverCert, serverKey := sdk.SelfSigned(t, "broker.test")
	clientCert, clientKey := sdk.SelfSigned(t, "operator")
	cfg := agent.DevConfig(t.TempDir())
	cfg.Listen, cfg.HTTP = []string{"127.0.0.1:0"}, ""
	cfg.Security = agent.SecurityConfig{
		CertFile: sdk.WriteFile(t, serverCert), KeyFile: sdk.WriteFile(t, serverKey), ClientCAFile: sdk.WriteFile(t, clientCert),
		SASL: true, Superusers: []string{"root", "CN=operator"}, SuperuserPassword: "root's password",
	}
	secured, err := agent.Start(ctx, cfg)
	rig.Must(t, err)
	defer func() { rig.Must(t, secured.Close()) }()

	brokers, authorities := sdk.Brokers(secured.Addr()), x509.NewCertPool()
	authorities.AppendCertsFromPEM([]byte(serverCert))
	trust := sdk.TLS(&tls.Config{RootCAs: authorities})
	admin, err := sdk.NewAdmin(brokers, sdk.Settings(map[string]string{
		"security.protocol": "SSL", "ssl.truststore.certificates": serverCert, "ssl.keystore.certificate.chain": clientCert, "ssl.keystore.key": clientKey,
	}))
	rig.Must(t, err)
	defer admin.Close()
	rig.Must(t, admin.CreateTopic(ctx, "open", 1, nil))
	rig.Must(t, admin.CreateTopic(ctx, "read-only", 1, nil))
	rig.Must(t, admin.SetPassword(ctx, "ada", "hunter2"))
	rig.Must(t, admin.CreateACLs(ctx,
		sdk.ACL{Principal: "User:ada", Resource: "topic", Name: "open", Operation: "write"},
		sdk.ACL{Principal: "User:ada", Resource: "topic", Name: "read-only", Operation: "read"}))

	send := func(topic string, options ...sdk.Option) error {
		p, err := sdk.NewProducer(sdk.String(), sdk.String(), append(options, brokers)...)
		rig.Must(t, err)
		defer func() { rig.Must(t, p.Close()) }()
		_, err = p.Send(ctx, message{Topic: topic})
		return err
	}
	for _, mechanism := range []sdk.Mechanism{sdk.Plain, sdk.ScramSHA256, sdk.ScramSHA512} {
		rig.Must(t, send("open", trust, sdk.SASL(mechanism, "ada", "hunter2")))
		err := send("open", trust, sdk.SASL(mechanism, "ada", "hunter3"))
		is(t, err, sdk.ErrNotAuthorized)
		rig.Same(t, false, strings.Contains(err.Error(), "hunter"))
	}
	ada := sdk.SASL(sdk.ScramSHA256, "ada", "hunter2")
	is(t, send("read-only", trust, ada), sdk.ErrNotAuthorized)
	is(t, send("open", sdk.TLS(nil), ada), sdk.ErrNotAuthorized)

	for _, group := range []string{"", "forbidden"} {
		c, err := sdk.NewConsumer(sdk.String(), sdk.String(), brokers, trust, ada, sdk.Topics("open"), sdk.Group(group), sdk.StartAt(sdk.Earliest()))
		rig.Must(t, err)
		_, err = c.Poll(ctx)
		is(t, err, sdk.ErrNotAuthorized)
		rig.Must(t, c.Close())
	}

	// A consumer whose user is deleted hears of it, instead of waiting for ever.
	c, err := sdk.NewConsumer(sdk.String(), sdk.String(), brokers, trust, ada, sdk.Topics("read-only"))
	rig.Must(t, err)
	defer func() { rig.Must(t, c.Close()) }()
	_, err = c.Lag(ctx)
	rig.Must(t, err)
	rig.Must(t, admin.DeleteUser(ctx, "ada"))
	_, err = c.Poll(ctx)
	is(t, err, sdk.ErrNotAuthorized)

	_, err = admin.DeleteACLs(ctx, sdk.ACL{})
	is(t, err, sdk.ErrConfig)
}
