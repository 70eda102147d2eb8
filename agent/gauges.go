package agent

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/agent/internal/cost"
	"github.com/millrace/millrace/agent/internal/metrics"
)

func (a *Agent) startMeter(context.Context) error {
	a.meter = cost.NewMeter(a.journal, a.slots, a.metrics)
	a.metrics.Registry.MustRegister(prometheus.CollectorFunc(a.meter.Collect))
	a.onClose(inBackground(a.meter.Answer, a.meter.Turn))
	return nil
}

// registerMetrics adds the figures that other parts keep, and that are read at each scrape.
func (a *Agent) registerMetrics() {
	gauge := func(name, help string, value func() int64) {
		a.metrics.Gauge(name, help, func() float64 { return float64(value()) })
	}
	counter := func(name, help string, value func() int64) {
		a.metrics.Counter(name, help, func() float64 { return float64(value()) })
	}
	gauge("millrace_buffer_bytes", "Bytes of Produce requests that wait to be stored.", a.server.Buffer.Used)
	gauge("millrace_cache_bytes", "Bytes in the cache.", a.reader.CachedBytes)

	a.metrics.Registry.MustRegister(metrics.StateCollector{Journal: a.journal, Slots: a.slots, Housekeeper: a.housekeeper, Lag: admin.GroupLag})

	journal := a.journal.Stats
	counter("millrace_journal_appends_total", "Entries that this agent wrote to etcd.", func() int64 { return journal().Appends })
	counter("millrace_journal_appended_bytes_total", "Bytes of those entries.", func() int64 { return journal().AppendedBytes })
	counter("millrace_journal_reloads_total", "Times that this agent dropped its watch and read the journal afresh.", func() int64 { return journal().Reloads })
	counter("millrace_state_divergences_total", "Times that this agent's digest of the journal was not another's, and it reloaded its state.", func() int64 { return journal().Divergences })
	a.metrics.Gauge("millrace_state_lock_longest_seconds", "The longest that a reader of this agent's state has kept an entry waiting, or an entry its readers, since it started.",
		func() float64 { return journal().LongestHold.Seconds() })
	gauge("millrace_journal_bytes", "About what the journal takes in etcd since the last checkpoint.", func() int64 { return journal().JournalBytes })
	gauge("millrace_checkpoint_bytes", "Size of the last checkpoint of the state, compressed.", func() int64 { return journal().CheckpointBytes })
	gauge("millrace_etcd_used_bytes", "Bytes in use in etcd's database.", func() int64 { used, _ := a.housekeeper.Space(); return used })
	gauge("millrace_etcd_quota_bytes", "The size at which etcd refuses writes.", func() int64 { _, quota := a.housekeeper.Space(); return quota })
}
