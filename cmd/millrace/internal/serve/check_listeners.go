package serve

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/internal/inspect"
	"github.com/millrace/millrace/internal/tlsfiles"
)

// lookupTimeout bounds the search for one advertised name.
const lookupTimeout = 5 * time.Second

func checkCertificates(f *inspect.Findings, c agent.Config) {
	const check = "certificate"
	before := len(*f)
	for _, files := range c.TLSFiles() {
		_, err := files.Client(slog.New(slog.DiscardHandler)) // which sees whether the key fits
		var expiries []tlsfiles.Expiry
		if err == nil {
			expiries, err = files.Expiries()
		}
		if err != nil {
			f.Judge(check, err, "")
		}
		for _, e := range expiries {
			switch now, end := time.Now(), e.NotAfter.UTC().Format(time.RFC3339); {
			case now.After(e.NotAfter):
				f.Add(check, inspect.Failure, "%s (%s) expired at %s: renew it", e.File, e.Subject, end)
			case now.Before(e.NotBefore):
				f.Add(check, inspect.Failure, "%s (%s) is not valid yet: check the clocks of this machine and of its issuer", e.File, e.Subject)
			case e.Soon(now):
				f.Add(check, inspect.Warning, "%s (%s) expires at %s: renew it", e.File, e.Subject, end)
			default:
				f.Add(check, inspect.OK, "%s (%s) is good until %s", e.File, e.Subject, end)
			}
		}
	}
	if len(*f) == before {
		f.Add(check, inspect.OK, "none is given")
	}
}

func checkAddresses(ctx context.Context, f *inspect.Findings, c agent.Config) {
	const check = "advertised address"
	hosts, err := c.AdvertisedHosts()
	if err != nil {
		f.Judge(check, err, "")
	}
	served, noTLS := tlsfiles.Files{Cert: c.Security.CertFile, Key: c.Security.KeyFile}.Pair()
	for _, host := range hosts {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		ips, err := net.DefaultResolver.LookupHost(ctx, host)
		cancel()
		switch {
		case err != nil:
			f.Add(check, inspect.Failure, "%s does not resolve (%v): add it to DNS, or correct --advertise; if only clients know it, check without that flag", host, err)
		case noTLS == nil && served.Leaf.VerifyHostname(host) != nil:
			f.Add(check, inspect.Warning, "--tls-cert is not for %s, so clients that check host names will refuse it: add that name to the certificate", host)
		case net.ParseIP(host) != nil:
			f.Add(check, inspect.OK, "%s needs no resolving", host)
		default:
			f.Add(check, inspect.OK, "%s is %s", host, strings.Join(ips, ", "))
		}
	}
}
