package tlsfiles

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"time"
)

// expiresSoon is when a certificate is worth a warning, unless that is more than a quarter of its life.
const expiresSoon = 21 * 24 * time.Hour

// Expiry is the certificate at whose end a file stops working.
type Expiry struct {
	File string
	*x509.Certificate
}

// Soon reports whether it should have been renewed by now.
func (e Expiry) Soon(now time.Time) bool {
	return e.NotAfter.Sub(now) < min(expiresSoon, e.NotAfter.Sub(e.NotBefore)/4)
}

// Expiries returns that of the certificate's chain, which is its first, and that of the authorities, which is their last.
func (f Files) Expiries() (all []Expiry, err error) {
	byEnd := func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
	for i, file := range []string{f.Cert, f.CA} {
		if file == "" {
			continue
		}
		certificates, err := readCertificates(file)
		if err != nil {
			return nil, err
		}
		decisive := slices.MaxFunc(certificates, byEnd)
		if i == 0 {
			decisive = slices.MinFunc(certificates, byEnd)
		}
		all = append(all, Expiry{file, decisive})
	}
	return all, nil
}

func readCertificates(file string) (certificates []*x509.Certificate, err error) {
	text, err := Read(file)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil { // the file may hold the key too
			certificates = append(certificates, certificate)
		}
	}
	if len(certificates) == 0 {
		return nil, fmt.Errorf("%s holds no certificate: give it as PEM", file)
	}
	return certificates, nil
}
