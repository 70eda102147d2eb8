package console

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
)

// maxConcurrentScrapes bounds /metrics, the checking of passwords included. Past it the answer is 503.
const maxConcurrentScrapes = 8

// Scrapes serves the metrics, under any host name, and after Close too. With authentication, only a
// caller who may describe the cluster gets them all.
func (c *Console) Scrapes() http.HandlerFunc {
	all := promhttp.HandlerFor(c.Metrics.Registry, promhttp.HandlerOpts{})
	public := promhttp.HandlerFor(prometheus.GathererFunc(c.Metrics.GatherPublic), promhttp.HandlerOpts{})
	scrapes := make(chan struct{}, maxConcurrentScrapes)
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case scrapes <- struct{}{}:
			defer func() { <-scrapes }()
		default:
			http.Error(w, "Too many scrapes at once: try again.", http.StatusServiceUnavailable)
			return
		}
		switch caller, err := c.identify(r); {
		case err != nil && r.Header.Get("Authorization") != "": // or a wrong password would silence alerts unnoticed
			http.Error(w, err.Error(), statusOf(err))
		case err == nil && c.Guard.Permit(caller, r.Pattern, kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeCluster, auth.ClusterName):
			all.ServeHTTP(w, r)
		default:
			public.ServeHTTP(w, r)
		}
	}
}
