package rig

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Authority is a certificate authority made for one test. File is its certificate, as PEM.
type Authority struct {
	File string
	// Left is how long the certificates that it issues have to run. Zero means a day.
	Left time.Duration

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// Certificate is a pair of PEM files, good for a server on loopback and for a client.
type Certificate struct {
	CertFile, KeyFile string
}

// NewAuthority makes an authority.
func NewAuthority(t T) *Authority {
	t.Helper()
	a := &Authority{}
	files := a.issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	a.File = files.CertFile
	return a
}

// Issue makes a certificate whose subject is CN=name.
func (a *Authority) Issue(t T, name string) Certificate {
	t.Helper()
	return a.issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
}

func (a *Authority) issue(t T, template *x509.Certificate) Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(cmp.Or(a.Left, 24*time.Hour))
	first := a.key == nil
	if first {
		a.certificate, a.key = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, &key.PublicKey, a.key)
	Must(t, err)
	if first {
		a.certificate, err = x509.ParseCertificate(der)
		Must(t, err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)
	dir := t.TempDir()
	files := Certificate{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	Must(t, os.WriteFile(files.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	Must(t, os.WriteFile(files.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	return files
}

// ClientTLS returns settings that trust the authority, and that show the certificate if one is given.
func (a *Authority) ClientTLS(t T, show ...Certificate) *tls.Config {
	t.Helper()
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(a.certificate)
	for _, files := range show {
		pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
		Must(t, err)
		config.Certificates = append(config.Certificates, pair)
	}
	return config
}
