package sdk

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"golang.org/x/text/encoding/charmap"
	"software.sslmate.com/src/go-pkcs12"
)

// store is certificates or keys, still sealed: a password may come later in the settings.
type store struct {
	format storeFormat
	data   []byte
}

type storeFormat int

const (
	noStore storeFormat = iota
	pemStore
	jksStore
	pkcs12Store
)

// storeFile goes by the content and not by ssl.*.type, as Java does: keytool writes PKCS12 into files called .jks.
func storeFile(fields ...*store) parser {
	return func(path string) error {
		data, err := readConfigFile(path)
		if err != nil {
			return fmt.Errorf("cannot be read: %w", err)
		}
		found := store{data: data}
		switch {
		case bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}):
			found.format = jksStore
		case len(data) > 1 && data[0] == 0x30 && data[1] >= 0x80: // a long ASN.1 sequence, with which no text begins
			found.format = pkcs12Store
		default:
			content, err := decodeText(data)
			if found = restorePEM(content); err != nil || found.format == noStore {
				return errors.New("is not a PEM, PKCS12 or JKS file")
			}
		}
		for _, field := range fields {
			*field = found
		}
		return nil
	}
}

func pemText(field *store) parser {
	return func(value string) error {
		if *field = restorePEM(value); field.format == noStore {
			return errors.New("holds no PEM block")
		}
		return nil
	}
}

var pemBlock = regexp.MustCompile(`(?s)(-----BEGIN [A-Z0-9 ]+-----)\s*(?:Proc-Type: 4,ENCRYPTED\s*DEK-Info: (\S+))?(.*?)(-----END [A-Z0-9 ]+-----)`)

// restorePEM puts back the line breaks that a .properties file takes out.
func restorePEM(content string) (restored store) {
	for _, block := range pemBlock.FindAllStringSubmatch(content, -1) {
		headers := ""
		if block[2] != "" {
			headers = "Proc-Type: 4,ENCRYPTED\nDEK-Info: " + block[2] + "\n\n"
		}
		restored = store{pemStore, fmt.Appendf(restored.data, "%s\n%s%s\n%s\n", block[1], headers, strings.Join(strings.Fields(block[3]), "\n"), block[4])}
	}
	return restored
}

// authorities opens a trust store.
func (s store) authorities(password string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	var certificates []*x509.Certificate
	var err error
	switch s.format {
	case pemStore:
		pool.AppendCertsFromPEM(s.data)
	case jksStore:
		certificates, err = jksAuthorities(s.data, password)
	case pkcs12Store:
		certificates, err = pkcs12.DecodeTrustStore(s.data, password)
		if err != nil { // one file often serves as both stores
			if _, first, others, chainErr := pkcs12.DecodeChain(s.data, password); chainErr == nil {
				certificates, err = append(others, first), nil
			}
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the trust store does not open: %w; check the file and ssl.truststore.password", err)
	}
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	if pool.Equal(x509.NewCertPool()) {
		return nil, errors.New("the trust store holds no valid certificate")
	}
	return pool, nil
}

// jksPassword suits the library, which takes each byte for one of Java's characters.
func jksPassword(password string) ([]byte, error) {
	encoded, err := charmap.ISO8859_1.NewEncoder().Bytes([]byte(password))
	if err != nil {
		return nil, errors.New("a JKS password must be in Latin-1: convert the store to PKCS12")
	}
	return encoded, nil
}

func openJKS(data []byte, password string) (keystore.KeyStore, error) {
	entries := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases())
	secret, err := jksPassword(password)
	if err == nil {
		err = entries.Load(bytes.NewReader(data), secret)
	}
	// The password only signs the file. Without one Java reads it unchecked, and the library has read it all by now.
	if err != nil && password == "" && err.Error() == "got invalid digest" {
		err = nil
	}
	return entries, err
}

func jksAuthorities(data []byte, password string) ([]*x509.Certificate, error) {
	entries, err := openJKS(data, password)
	if err != nil {
		return nil, err
	}
	var certificates []*x509.Certificate
	for _, alias := range entries.Aliases() {
		var der []byte
		if entry, err := entries.GetTrustedCertificateEntry(alias); err == nil {
			der = entry.Certificate.Content
		} else if chain, err := entries.GetPrivateKeyEntryCertificateChain(alias); err == nil && len(chain) > 0 {
			der = chain[0].Content // Java trusts a key's own certificate
		}
		// As with PEM, one certificate that Go does not read must not spoil a bundle.
		if certificate, err := x509.ParseCertificate(der); err == nil {
			certificates = append(certificates, certificate)
		}
	}
	return certificates, nil
}

// identities opens the client's certificates with their keys.
func identities(chain, key store, storePassword, keyPassword string) (all []tls.Certificate, err error) {
	if keyPassword == "" {
		keyPassword = storePassword
	}
	switch key.format {
	case jksStore:
		all, err = jksIdentities(key.data, storePassword, keyPassword)
	case pkcs12Store:
		all, err = pkcs12Identity(key.data, storePassword)
	default:
		return pemIdentity(chain.data, key.data, keyPassword)
	}
	if err != nil {
		return nil, fmt.Errorf("the key store does not open: %w; check the file, ssl.keystore.password and ssl.key.password", err)
	}
	return all, nil
}

func jksIdentities(data []byte, storePassword, keyPassword string) (all []tls.Certificate, err error) {
	entries, err := openJKS(data, storePassword)
	secret, secretErr := jksPassword(keyPassword)
	if err := errors.Join(err, secretErr); err != nil {
		return nil, err
	}
	for _, alias := range entries.Aliases() {
		if !entries.IsPrivateKeyEntry(alias) {
			continue
		}
		entry, err := entries.GetPrivateKeyEntry(alias, secret)
		if err != nil {
			return nil, err
		}
		var identity tls.Certificate
		if identity.PrivateKey, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey); err != nil {
			return nil, err
		}
		for _, certificate := range entry.CertificateChain {
			identity.Certificate = append(identity.Certificate, certificate.Content)
		}
		all = append(all, identity)
	}
	if len(all) == 0 {
		return nil, errors.New("it holds no private key")
	}
	return all, nil
}

// pkcs12Identity sorts out the key's chain: the store may list it in any order, among trusted certificates.
func pkcs12Identity(data []byte, password string) ([]tls.Certificate, error) {
	key, first, others, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return nil, err
	}
	identity, left := tls.Certificate{PrivateKey: key}, append([]*x509.Certificate{first}, others...)
	next := slices.IndexFunc(left, func(c *x509.Certificate) bool {
		signer, signs := key.(crypto.Signer)
		public, compares := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return signs && compares && public.Equal(signer.Public())
	})
	if next < 0 {
		return nil, errors.New("it holds no certificate for its key")
	}
	for next >= 0 {
		link := left[next]
		identity.Certificate = append(identity.Certificate, link.Raw)
		left = slices.DeleteFunc(left, link.Equal)
		next = slices.IndexFunc(left, func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, link.RawIssuer) })
	}
	return []tls.Certificate{identity}, nil
}

func pemIdentity(chain, key []byte, password string) ([]tls.Certificate, error) {
	for block, rest := pem.Decode(key); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "ENCRYPTED PRIVATE KEY" && block.Headers["DEK-Info"] == "" {
			continue
		}
		der, err := decryptKey(block, password)
		if err != nil {
			return nil, fmt.Errorf("the encrypted key does not open: %w; check ssl.key.password, "+
				"or encrypt it anew with `openssl pkcs8 -topk8 -v2 aes-256-cbc`", err)
		}
		key = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
		break
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("a client certificate needs its chain and the matching key: %w", err)
	}
	return []tls.Certificate{pair}, nil
}

func decryptKey(block *pem.Block, password string) (der []byte, err error) {
	if password == "" {
		return nil, errors.New("there is no password")
	}
	if block.Headers["DEK-Info"] != "" {
		return x509.DecryptPEMBlock(block, []byte(password)) //nolint:staticcheck // OpenSSL's old format is weak, but users have such files
	}
	defer func() {
		if recover() != nil { // the library panics on a cipher text or IV of the wrong length
			err = errors.New("it is damaged")
		}
	}()
	key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(password))
	if err != nil {
		return nil, err
	}
	return x509.MarshalPKCS8PrivateKey(key)
}
