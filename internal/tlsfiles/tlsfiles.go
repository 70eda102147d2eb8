// Package tlsfiles makes TLS settings from PEM files, and picks up renewed files without a restart.
package tlsfiles

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
)

// Files names a certificate with its key, and the authorities that the other side's must come from.
type Files struct {
	Cert, Key, CA string
}

// material is what the files held.
type material struct {
	pair *tls.Certificate
	pool *x509.CertPool
}

// Read drops a byte order mark, behind which the first block would not be found.
func Read(file string) ([]byte, error) {
	text, err := os.ReadFile(file)
	return bytes.TrimPrefix(text, []byte("\ufeff")), err
}

// Pair loads the certificate with its key.
func (f Files) Pair() (tls.Certificate, error) {
	cert, certErr := Read(f.Cert)
	key, keyErr := Read(f.Key)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

func (f Files) load() (m material, err error) {
	if (f.Cert == "") != (f.Key == "") {
		return m, errors.New("a certificate needs its key: give both files, or neither")
	}
	if f.Cert != "" {
		pair, err := f.Pair()
		if err != nil {
			return m, fmt.Errorf("cannot use certificate %s with key %s (%w): both must be PEM, and the key not encrypted", f.Cert, f.Key, err)
		}
		m.pair = &pair
	}
	if f.CA != "" {
		pem, err := Read(f.CA)
		if err != nil {
			return m, fmt.Errorf("cannot read the CA file (%w): check its path and permissions", err)
		}
		if m.pool = x509.NewCertPool(); !m.pool.AppendCertsFromPEM(pem) {
			return m, fmt.Errorf("%s holds no certificate: give the CA's, as PEM", f.CA)
		}
	}
	return m, nil
}

// stamp changes when any of the files does.
func (f Files) stamp() (stamp string) {
	for _, name := range []string{f.Cert, f.Key, f.CA} {
		if info, err := os.Stat(name); err == nil {
			stamp += fmt.Sprint(info.ModTime().UnixNano(), info.Size(), ";")
		}
	}
	return stamp
}

// follow returns a function that gives the files' newest sound contents.
func (f Files) follow(log *slog.Logger) (func() material, error) {
	var mu sync.Mutex
	stamp := f.stamp()
	current, err := f.load()
	return func() material {
		mu.Lock()
		defer mu.Unlock()
		if now := f.stamp(); now != stamp {
			stamp = now
			if renewed, err := f.load(); err != nil { // as when only one of the two has been replaced yet
				log.Warn("keeping the old certificate", "cause", err)
			} else {
				current = renewed
				log.Info("loaded a new certificate", "file", f.Cert)
			}
		}
		return current
	}, err
}

// Server returns a listener's settings. With a CA, a client's certificate is checked, and demanded if mustShow is set.
func (f Files) Server(mustShow bool, log *slog.Logger) (*tls.Config, error) {
	current, err := f.follow(log)
	if err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		m := current()
		config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{*m.pair}, ClientCAs: m.pool}
		if m.pool != nil && mustShow {
			config.ClientAuth = tls.RequireAndVerifyClientCert
		} else if m.pool != nil {
			config.ClientAuth = tls.VerifyClientCertIfGiven
		}
		return config, nil
	}}, nil
}

// Client returns a client's settings, or nil if no file is named. Its certificate is renewed; its CA is read once.
func (f Files) Client(log *slog.Logger) (*tls.Config, error) {
	if f == (Files{}) {
		return nil, nil
	}
	current, err := f.follow(log)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: current().pool}
	if f.Cert != "" {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return current().pair, nil }
	}
	return config, nil
}
