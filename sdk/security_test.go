package sdk

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"strings"
	"testing"
	"time"
)

// selfSigned returns a certificate for a host name, and its key, as PEM.
func selfSigned(t testing.TB, host string) (certificate, key string) {
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, DNSNames: []string{host}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour),
	}
	der, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	pkcs8, err := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(keyErr, certErr, err); err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: pkcs8}))
}

func TestTLSSettingsInAHandshake(t *testing.T) {
	serverCert, serverKey := selfSigned(t, "broker.test")
	clientCert, clientKey := selfSigned(t, "client.test")
	pair, err := tls.X509KeyPair([]byte(serverCert), []byte(serverKey))
	if err != nil {
		t.Fatal(err)
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	inline := func(text string) string { return strings.ReplaceAll(strings.TrimSpace(text), "\n", " \\\n  ") }
	trust := "ssl.truststore.location=" + writeFile(t, serverCert) + "\n"
	const anyHost = "ssl.endpoint.identification.algorithm=\n"

	for name, tc := range map[string]struct{ file, host, want string }{
		"trusted":                         {trust, "broker.test", "TLS 1.3"},
		"older version":                   {trust + "ssl.enabled.protocols=TLSv1.2,TLSv1.1", "broker.test", "TLS 1.2"},
		"unknown authority":               {"", "broker.test", "refused"},
		"wrong host":                      {trust, "other.test", "refused"},
		"any host":                        {trust + anyHost, "other.test", "TLS 1.3"},
		"any host still checks the chain": {anyHost, "other.test", "refused"},
		"key store":                       {trust + "ssl.keystore.location=" + writeFile(t, clientKey+clientCert), "broker.test", "TLS 1.3 client.test"},
		"librdkafka's names": {
			"ssl.ca.location=" + writeFile(t, serverCert) + "\nssl.certificate.location=" + writeFile(t, clientCert) + "\nssl.key.location=" + writeFile(t, clientKey),
			"broker.test", "TLS 1.3 client.test",
		},
		"inline": {
			"ssl.truststore.certificates=" + inline(serverCert) + "\nssl.keystore.key=" + inline(clientKey) + "\nssl.keystore.certificate.chain=" + inline(clientCert),
			"broker.test", "TLS 1.3 client.test",
		},
	} {
		c, err := newConfig([]Option{PropertiesFile(writeFile(t, "security.protocol=SSL\n"+tc.file))})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		cfg, _ := c.security.tlsConfig()
		cfg.ServerName = tc.host
		seen := make(chan string, 1)
		go func() { seen <- acceptHandshake(listener) }()
		conn, err := tls.Dial("tcp", listener.Addr().String(), cfg)
		got := <-seen
		if err == nil {
			_ = conn.Close()
		} else if errors.Is(wrap("dial", err), ErrNotAuthorized) {
			got = "refused"
		}
		if got != tc.want {
			t.Errorf("%s: got %q (%v), want %q", name, got, err, tc.want)
		}
	}
}

func acceptHandshake(listener net.Listener) string {
	conn, err := listener.Accept()
	if err != nil {
		return err.Error()
	}
	defer func() { _ = conn.Close() }()
	if err := conn.(*tls.Conn).Handshake(); err != nil {
		return err.Error()
	}
	state := conn.(*tls.Conn).ConnectionState()
	seen := tls.VersionName(state.Version)
	for _, certificate := range state.PeerCertificates {
		seen += " " + certificate.DNSNames[0]
	}
	return seen
}
