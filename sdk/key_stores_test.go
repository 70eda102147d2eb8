package sdk

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/millrace/millrace/test/rig"
)

// sealedStores returns one key with its certificate in each format, under the password hunter2.
// The suite in test/sdk reads what keytool and openssl write.
func sealedStores(t testing.TB) (stores map[string]string, certificate []byte) {
	certificatePEM, keyPEM := selfSigned(t, "client.test")
	pair, err := tls.X509KeyPair([]byte(certificatePEM), []byte(keyPEM))
	rig.Must(t, err)
	password := []byte("hunter2")

	p12, err := pkcs12.Modern.Encode(pair.PrivateKey, pair.Leaf, nil, string(password))
	rig.Must(t, err)
	plain, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	rig.Must(t, err)
	entries, jks := keystore.New(), new(bytes.Buffer)
	chain := []keystore.Certificate{{Type: "X509", Content: pair.Leaf.Raw}}
	rig.Must(t, entries.SetPrivateKeyEntry("client", keystore.PrivateKeyEntry{PrivateKey: plain, CertificateChain: chain}, password))
	rig.Must(t, entries.Store(jks, password))
	encrypted, err := pkcs8.MarshalPrivateKey(pair.PrivateKey, password, nil)
	rig.Must(t, err)
	return map[string]string{
		"PKCS12": string(p12), "JKS": jks.String(),
		"PEM": string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: encrypted})) + certificatePEM,
	}, pair.Leaf.Raw
}

func openStore(t *testing.T, content, password string) (*tls.Config, error) {
	path := writeFile(t, content)
	c, err := newConfig([]Option{Settings(map[string]string{
		"security.protocol": "SSL", "ssl.keystore.location": path, "ssl.keystore.password": password,
		"ssl.truststore.location": path, "ssl.truststore.password": password, "ssl.keystore.type": "JKS",
	})})
	if err != nil {
		return nil, err
	}
	return c.security.tlsConfig()
}

func TestStoresOpenWithTheirPasswordAlone(t *testing.T) {
	stores, certificate := sealedStores(t)
	for format, content := range stores {
		cfg, err := openStore(t, content, "hunter2")
		rig.Must(t, err)
		rig.Same(t, [][]byte{certificate}, cfg.Certificates[0].Certificate)
		leaf, err := x509.ParseCertificate(certificate)
		rig.Must(t, err)
		_, err = leaf.Verify(x509.VerifyOptions{Roots: cfg.RootCAs})
		rig.Must(t, err)

		for _, password := range []string{"hunter3", ""} {
			if _, err := openStore(t, content, password); err == nil || !strings.Contains(err.Error(), ".password") || strings.Contains(err.Error(), "hunter") {
				t.Errorf("%s with the password %q: %v", format, password, err)
			}
		}
	}
}

func FuzzStores(f *testing.F) {
	stores, _ := sealedStores(f)
	for _, content := range stores {
		f.Add(content)
		f.Add(content[:len(content)/2])
	}
	f.Fuzz(func(t *testing.T, content string) {
		if cfg, err := openStore(t, content, "hunter2"); err == nil && len(cfg.Certificates) == 0 {
			t.Error("a store without a key was taken")
		}
	})
}
