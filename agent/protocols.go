package agent

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// protocol is a listener's, by the name that clients give it in security.protocol.
type protocol string

const (
	plainText     protocol = "PLAINTEXT"
	ssl           protocol = "SSL"
	saslPlainText protocol = "SASL_PLAINTEXT"
	saslSSL       protocol = "SASL_SSL"
)

func (p protocol) hasTLS() bool { return p == ssl || p == saslSSL }

func (p protocol) hasSASL() bool { return p == saslPlainText || p == saslSSL }

// splitListen takes apart "[PROTOCOL://]HOST:PORT". The protocol is empty if none is named.
func splitListen(entry string) (p protocol, address string) {
	if name, address, named := strings.Cut(entry, "://"); named {
		return protocol(strings.ToUpper(strings.TrimSpace(name))), address
	}
	return "", entry
}

// protocols returns each listener's. One that names none has what the flags for TLS and SASL come to.
func (c *Config) protocols() (all []protocol) {
	for _, entry := range c.Listen {
		p, _ := splitListen(entry)
		switch secure := c.Security.CertFile != ""; {
		case p != "":
		case c.Security.SASL && secure:
			p = saslSSL
		case c.Security.SASL:
			p = saslPlainText
		case secure:
			p = ssl
		default:
			p = plainText
		}
		all = append(all, p)
	}
	return all
}

func (c *Config) checkProtocols() error {
	named := 0
	for _, entry := range c.Listen {
		switch p, _ := splitListen(entry); {
		case p == "":
			continue
		case p != plainText && !p.hasTLS() && !p.hasSASL():
			return fmt.Errorf("--listen has %q: begin it with PLAINTEXT://, SSL://, SASL_PLAINTEXT:// or SASL_SSL://", entry)
		case p.hasTLS() && c.Security.CertFile == "":
			return fmt.Errorf("the listener %s needs a certificate: add --tls-cert and --tls-key", entry)
		}
		named++
	}
	switch protocols := c.protocols(); {
	case named > 0 && named < len(c.Listen):
		return errors.New("--listen names the protocol of only some listeners: name that of each")
	case named > 0 && c.Security.SASL && !slices.ContainsFunc(protocols, protocol.hasSASL):
		return errors.New("--sasl has no effect, as no listener has it: name one SASL_SSL:// or SASL_PLAINTEXT://")
	case named > 0 && c.Security.ClientCAFile != "" && c.Security.CertFile != "" && !slices.ContainsFunc(protocols, protocol.hasTLS):
		return errors.New("--tls-client-ca has no effect, as no listener has TLS: name one SSL:// or SASL_SSL://")
	}
	return nil
}

// httpAddress returns the host:port of HTTP.
func (c *Config) httpAddress() string { return strings.TrimPrefix(c.HTTP, "http://") }

// HTTPS reports whether the HTTP routes are served under TLS.
func (c *Config) HTTPS() bool { return c.Security.CertFile != "" && c.HTTP == c.httpAddress() }
