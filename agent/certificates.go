package agent

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/tlsfiles"
	"github.com/millrace/millrace/internal/wait"
)

const (
	// certificateInterval is how often the files are read for their expiry, and expiryWarningInterval how often one is warned of.
	certificateInterval, expiryWarningInterval = time.Minute, time.Hour
	// expiryWarning is what the alarm in infra/modules/agents looks for.
	expiryWarning = "a certificate is about to expire"
)

// TLSFiles returns those of the listeners, of etcd, of the bucket and of the issuer.
func (c *Config) TLSFiles() []tlsfiles.Files {
	s, e := c.Security, c.Etcd
	return []tlsfiles.Files{{Cert: s.CertFile, Key: s.KeyFile, CA: s.ClientCAFile}, {Cert: e.CertFile, Key: e.KeyFile, CA: e.CAFile}, {CA: c.StoreOptions.CAFile}, {CA: s.OIDC.CAFile}}
}

// firstExpiry returns nil if the agent has no certificate. It passes over a file that is being replaced.
func (c *Config) firstExpiry() *tlsfiles.Expiry {
	var all []tlsfiles.Expiry
	for _, files := range c.TLSFiles() {
		some, _ := files.Expiries()
		all = append(all, some...)
	}
	if len(all) == 0 {
		return nil
	}
	return new(slices.MinFunc(all, func(a, b tlsfiles.Expiry) int { return a.NotAfter.Compare(b.NotAfter) }))
}

func (a *Agent) watchCertificates(context.Context) error {
	var warned time.Time
	look := func() {
		e := a.config.firstExpiry()
		if e == nil {
			return
		}
		if a.firstExpiry.Store(e); e.Soon(time.Now()) && time.Since(warned) >= expiryWarningInterval {
			warned = time.Now()
			a.log.Warn(expiryWarning, "file", e.File, "subject", e.Subject.String(), "expires", e.NotAfter)
		}
	}
	look()
	a.metrics.Gauge("millrace_certificate_seconds_left", "Time until the first of this agent's certificates and authorities expires; infinite if it has none.", func() float64 {
		if e := a.firstExpiry.Load(); e != nil {
			return time.Until(e.NotAfter).Seconds()
		}
		return math.Inf(1)
	})
	a.onClose(inBackground(func(ctx context.Context) {
		for wait.For(ctx, certificateInterval) {
			look()
		}
	}))
	return nil
}
