package sdk

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// security holds security.protocol, sasl.* and ssl.*, under Java's and librdkafka's names.
type security struct {
	useTLS, useSASL bool

	mechanism      Mechanism
	user, password string
	oauth          oauthSettings

	baseTLS                                   *tls.Config
	authorities, certificate, key             store
	trustPassword, storePassword, keyPassword string
	skipHostname                              bool
	minVersion, maxVersion                    uint16
}

func (s *security) parsers() map[string]parser {
	storeType := oneOf(new(string), "PEM", "JKS", "PKCS12")
	return map[string]parser{
		"security.protocol": s.parseProtocol,
		"sasl.mechanism":    oneOf(&s.mechanism, Plain, ScramSHA256, ScramSHA512, OAuthBearer),
		"sasl.username":     text(&s.user),
		"sasl.password":     text(&s.password),
		"sasl.jaas.config":  s.parseJAAS,

		"ssl.truststore.type":                   storeType,
		"ssl.truststore.location":               storeFile(&s.authorities),
		"ssl.truststore.certificates":           pemText(&s.authorities),
		"ssl.truststore.password":               text(&s.trustPassword),
		"ssl.keystore.type":                     storeType,
		"ssl.keystore.location":                 storeFile(&s.certificate, &s.key),
		"ssl.keystore.certificate.chain":        pemText(&s.certificate),
		"ssl.keystore.key":                      pemText(&s.key),
		"ssl.keystore.password":                 text(&s.storePassword),
		"ssl.key.password":                      text(&s.keyPassword),
		"ssl.ca.location":                       storeFile(&s.authorities),
		"ssl.certificate.location":              storeFile(&s.certificate),
		"ssl.key.location":                      storeFile(&s.key),
		"ssl.protocol":                          s.parseHighestVersion,
		"ssl.enabled.protocols":                 s.parseVersions,
		"ssl.endpoint.identification.algorithm": s.parseIdentification,
	}
}

func (s *security) hasIdentity() bool {
	return s.certificate.format != noStore || s.key.format != noStore
}

func (s *security) parseProtocol(value string) error {
	var protocol string
	err := oneOf(&protocol, "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")(value)
	s.useSASL, s.useTLS = strings.HasPrefix(protocol, "SASL"), strings.HasSuffix(protocol, "SSL")
	return err
}

func (s *security) parseIdentification(value string) error {
	s.skipHostname = value == "" || strings.EqualFold(value, "none")
	if !s.skipHostname && !strings.EqualFold(value, "https") {
		return errors.New("must be https, or empty to accept any host name")
	}
	return nil
}

var tlsVersions = map[string]uint16{"TLSv1.2": tls.VersionTLS12, "TLSv1.3": tls.VersionTLS13}

func (s *security) parseHighestVersion(value string) error {
	if s.maxVersion = tlsVersions[value]; s.maxVersion == 0 && value != "TLS" {
		return errors.New("must be TLS, TLSv1.2 or TLSv1.3")
	}
	return nil
}

func (s *security) parseVersions(value string) error {
	s.minVersion, s.maxVersion = tls.VersionTLS13, 0
	for name := range strings.SplitSeq(value, ",") {
		if version, ok := tlsVersions[strings.TrimSpace(name)]; ok { // older ones are never offered
			s.minVersion, s.maxVersion = min(s.minVersion, version), max(s.maxVersion, version)
		}
	}
	if s.maxVersion == 0 {
		return errors.New("must list TLSv1.2 or TLSv1.3")
	}
	return nil
}

const jaasOption = `\s+(\w+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s;"']+)`

var (
	jaasEntry   = regexp.MustCompile(`^[\w.]*(?:Plain|Scram|OAuthBearer)LoginModule\s+(?i:required|requisite|sufficient|optional)((?:` + jaasOption + `)*)\s*;$`)
	jaasOptions = regexp.MustCompile(jaasOption)
	jaasEscape  = regexp.MustCompile(`\\(.)`)
)

func (s *security) parseJAAS(value string) error {
	entry := jaasEntry.FindStringSubmatch(value)
	if entry == nil {
		return errors.New(`must name PlainLoginModule or ScramLoginModule, followed by: required username="..." password="..."; or OAuthBearerLoginModule, with clientId and clientSecret`)
	}
	for _, option := range jaasOptions.FindAllStringSubmatch(entry[1], -1) {
		word := option[2]
		if word[0] == '"' || word[0] == '\'' {
			word = jaasEscape.ReplaceAllString(word[1:len(word)-1], "$1")
		}
		switch option[1] {
		case "username":
			s.user = word
		case "password":
			s.password = word
		case "serviceName": // only Kerberos reads it
		default:
			if !s.oauth.takeJAASOption(option[1], word) {
				return errors.New("supports only the options username, password, clientId, clientSecret, scope and extension_NAME")
			}
		}
	}
	return nil
}

// options refuses credentials that the protocol would leave unused: Java ignores
// them, and the user then believes a connection to be safer than it is.
func (s *security) options() ([]kgo.Opt, error) {
	var options []kgo.Opt
	if s.useSASL {
		mechanism, err := s.saslMechanism()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.SASL(mechanism))
	} else if s.user != "" || s.password != "" || s.mechanism == OAuthBearer && s.oauth.secret != "" {
		return nil, errors.New("SASL credentials need security.protocol=SASL_SSL or SASL_PLAINTEXT")
	}
	if s.useTLS {
		cfg, err := s.tlsConfig()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(cfg))
	} else if s.authorities.format != noStore || s.hasIdentity() {
		return nil, errors.New("certificates and keys need security.protocol=SSL or SASL_SSL")
	}
	return options, nil
}

func (s *security) saslMechanism() (sasl.Mechanism, error) {
	if s.mechanism == OAuthBearer {
		return s.oauth.mechanism()
	}
	if s.user == "" || s.password == "" {
		return nil, errors.New("SASL needs a user name and a password: set sasl.jaas.config, or sasl.username and sasl.password")
	}
	switch s.mechanism {
	case Plain:
		return plain.Auth{User: s.user, Pass: s.password}.AsMechanism(), nil
	case ScramSHA256:
		return scram.Auth{User: s.user, Pass: s.password}.AsSha256Mechanism(), nil
	case ScramSHA512:
		return scram.Auth{User: s.user, Pass: s.password}.AsSha512Mechanism(), nil
	}
	return nil, errors.New("SASL needs sasl.mechanism: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
}

func (s *security) tlsConfig() (*tls.Config, error) {
	cfg := &tls.Config{}
	if s.baseTLS != nil {
		cfg = s.baseTLS.Clone()
	}
	cfg.MinVersion = max(cfg.MinVersion, s.minVersion)
	if s.maxVersion != 0 {
		cfg.MaxVersion = s.maxVersion
	}
	var err error
	if s.authorities.format != noStore {
		if cfg.RootCAs, err = s.authorities.authorities(s.trustPassword); err != nil {
			return nil, err
		}
	}
	if s.hasIdentity() {
		if cfg.Certificates, err = identities(s.certificate, s.key, s.storePassword, s.keyPassword); err != nil {
			return nil, err
		}
	}
	if s.skipHostname {
		// Go can skip only all checks at once, so the chain is verified here.
		cfg.InsecureSkipVerify = true
		cfg.VerifyConnection = func(state tls.ConnectionState) error {
			chain := x509.VerifyOptions{Roots: cfg.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				chain.Intermediates.AddCert(certificate)
			}
			if _, err := state.PeerCertificates[0].Verify(chain); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		}
	}
	return cfg, nil
}
