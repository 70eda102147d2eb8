package agent

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/millrace/millrace/agent/internal/console"
	"github.com/millrace/millrace/agent/internal/registryapi"
	"github.com/millrace/millrace/metadata/state"
)

func (a *Agent) serveRegistry(mux *http.ServeMux, pages *console.Console) {
	requests := promauto.With(a.metrics.Registry).NewCounterVec(
		prometheus.CounterOpts{Name: "millrace_registry_requests_total", Help: "Requests to the schema registry, by the HTTP status of the answer."}, []string{"status"})
	count := func(status int) prometheus.Counter { return requests.WithLabelValues(strconv.Itoa(status)) }
	count(http.StatusOK)
	a.metrics.Gauge("millrace_schema_ids", "Ids that the schema registry has given out.", func() (ids float64) {
		a.journal.View(func(s *state.State) { ids = float64(len(s.Schemas)) })
		return ids
	})
	registryapi.Mount(mux, registryapi.Config{
		Registry: a.schemas, AnswersBrowserAt: pages.AnswersTo, Count: func(status int) { count(status).Inc() },
	})
}
