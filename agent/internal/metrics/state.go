package metrics

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// maxLagSeries bounds the groups that one agent reports: those furthest behind.
	maxLagSeries = 500
	// maxLabelBytes bounds a group's name as a label. Longer ones are cut, and may then share a series.
	maxLabelBytes = 200
)

// StateCollector reports what the state and the roster hold, at each scrape.
type StateCollector struct {
	Journal     *metadata.Journal
	Slots       *metadata.Slots
	Housekeeper *metadata.Housekeeper
	Lag         func(s *state.State, group string, pause func()) int64
}

// Describe implements prometheus.Collector. It is silent, since a label's values come and go.
func (StateCollector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c StateCollector) Collect(out chan<- prometheus.Metric) {
	var found []prometheus.Metric
	labelled := func(name, help string, value float64, labels prometheus.Labels) {
		if m, err := prometheus.NewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, value); err == nil {
			found = append(found, m)
		}
	}
	gauge := func(name, help string, value int64) { labelled(name, help, float64(value), nil) }
	flag := func(name, help string, set bool) {
		if set {
			gauge(name, help, 1)
		} else {
			gauge(name, help, 0)
		}
	}
	j, self := c.Journal, c.Slots.Self()
	labelled("millrace_agent_info", "Always 1; the labels describe this agent.", 1,
		prometheus.Labels{"node": strconv.Itoa(int(self.NodeID)), "zone": self.Zone, "version": self.Version})
	flag("millrace_session_healthy", "Whether etcd has lately renewed this agent's session.", j.Healthy())
	flag("millrace_producers_slowed", "Whether this agent slows producers down, to spare etcd or to let merging catch up.", c.Housekeeper.Pressure() != "")
	gauge("millrace_agents", "Agents in the cluster.", int64(len(c.Slots.Roster().Members)))
	gauge("millrace_format", "The format in which the cluster stores things.", int64(j.Format()))
	flag("millrace_ready_to_finalize", "Whether every agent knows a newer format than the cluster's, which `millrace upgrade finalize` would raise it to.", c.Slots.ReadyToFinalize())
	gauge("millrace_etcd_guards_off", "How many of the two guards on etcd's size are off, because etcd does not let this agent read its size or compact its history.", int64(len(c.Housekeeper.GuardsOff())))
	var held [state.Slots]bool
	var leases int64
	for slot := range held {
		if held[slot] = c.Slots.Holds(slot); held[slot] {
			leases++
		}
	}
	gauge("millrace_leases", "Slots that this agent holds, of 120.", leases)

	lags := map[string]int64{}
	j.Walk(func(s *state.State, pause func()) {
		gauge("millrace_topics", "Topics in the cluster.", int64(len(s.Topics)))
		gauge("millrace_partitions", "Partitions in the cluster.", int64(s.PartitionCount()))
		gauge("millrace_groups", "Consumer groups in the cluster.", int64(len(s.Groups)))
		gauge("millrace_dead_letters_waiting", "Records of share groups, in the whole cluster, that wait to be written to a dead-letter topic.", s.UndeliverableCount())
		gauge("millrace_producer_states", "Pairs of producer and partition whose sequences are remembered.", int64(s.ProducerCount()))
		gauge("millrace_transactional_ids", "Transactional ids that are remembered.", int64(len(s.Transactions)))
		gauge("millrace_objects", "Intake objects, packs and segments that hold the cluster's records.", s.ObjectCount())
		gauge("millrace_stored_bytes", "Bytes of those objects, and of garbage that waits to be deleted.", s.StoredBytes())
		_, _, resting := s.RestingTotals()
		gauge("millrace_quick_resting_bytes", "Bytes of quick flushes, in the whole cluster, that etcd holds until the backup has stored them.", resting)
		var open, oldestMs int64
		for _, t := range s.OpenTransactions() {
			open, oldestMs = open+1, max(oldestMs, j.Now().UnixMilli()-t.Open.StartedMs)
			pause()
		}
		gauge("millrace_open_transactions", "Transactions in the cluster that have begun and not ended.", open)
		labelled("millrace_oldest_open_transaction_seconds", "Age of the oldest of them. Consumers with read_committed wait for it.", float64(oldestMs)/1000, nil)
		for name, g := range s.Groups {
			if pause(); !held[state.SlotOf(name)] {
				continue
			}
			label := strings.ToValidUTF8(name[:min(len(name), maxLabelBytes)], "?")
			if len(g.Offsets)+len(g.Members)+s.QueueCount(name) > 0 {
				lags[label] += c.Lag(s, name, pause)
			}
		}
	})
	names := make([]string, 0, len(lags))
	for name := range lags {
		names = append(names, name)
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(lags[b], lags[a]), cmp.Compare(a, b)) })
	for _, name := range names[:min(len(names), maxLagSeries)] {
		labelled("millrace_group_lag", "Offsets that a group has yet to commit, over all partitions that it has committed on or is assigned; for a share group, to settle. Each agent reports the 500 of its own groups that are furthest behind.",
			float64(lags[name]), prometheus.Labels{"group": name})
	}
	for _, m := range found {
		out <- m
	}
}
