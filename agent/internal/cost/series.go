package cost

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/metadata/state"
)

// maxTopicSeries bounds the topics that one agent reports for traffic, and again for size.
const maxTopicSeries = 500

func byTopic(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("millrace_topic_"+name, help, []string{"topic"}, nil)
}

var (
	producedBytes   = byTopic("produced_bytes_total", "Bytes of record batches that this agent wrote, for its 500 busiest topics.")
	producedRecords = byTopic("produced_records_total", "Records in those.")
	fetchedBytes    = byTopic("fetched_bytes_total", "Bytes of record batches that this agent served, for its 500 busiest topics.")
	fetchedRecords  = byTopic("fetched_records_total", "Records in those, transaction markers included.")
	keptBytes       = byTopic("bytes", "Size of a topic's batches as consumers get them. One agent reports each topic, and each agent its 500 largest.")
	storedBytes     = byTopic("stored_bytes", "What a topic's batches take in the bucket, for the same topics as its size.")
)

// Collect is a prometheus.CollectorFunc for the series that name topics.
func (m *Meter) Collect(out chan<- prometheus.Metric) {
	type size struct {
		name         string
		kept, stored int64
	}
	busiest := heaviestFirst(m.own().Topics, func(u metrics.Usage) float64 { return u.BytesIn + u.BytesOut })
	names, sizes := map[string]uint32{}, map[uint32]size{}
	var held [state.Slots]bool
	for slot := range held {
		held[slot] = m.slots.Holds(slot)
	}
	m.journal.Walk(func(s *state.State, pause func()) {
		for _, number := range busiest {
			if t := s.Topic(number); t != nil && len(names) < maxTopicSeries {
				names[t.Name] = number
			}
			pause()
		}
		for number, t := range s.Topics {
			if pause(); held[state.SlotOf(t.Name)] {
				sizes[number] = size{t.Name, t.Bytes(pause), t.StoredBytes(pause)}
			}
		}
	})
	totals := m.metrics.Read().Topics
	for name, number := range names {
		u := totals[number]
		for series, value := range map[*prometheus.Desc]float64{producedBytes: u.BytesIn, producedRecords: u.RecordsIn, fetchedBytes: u.BytesOut, fetchedRecords: u.RecordsOut} {
			out <- prometheus.MustNewConstMetric(series, prometheus.CounterValue, value, name)
		}
	}
	reported := map[string]bool{} // a topic may have been made again during the walk
	for _, number := range heaviestFirst(sizes, func(s size) float64 { return float64(s.stored) }) {
		if s := sizes[number]; len(reported) < maxTopicSeries && !reported[s.name] {
			reported[s.name] = true
			out <- prometheus.MustNewConstMetric(keptBytes, prometheus.GaugeValue, float64(s.kept), s.name)
			out <- prometheus.MustNewConstMetric(storedBytes, prometheus.GaugeValue, float64(s.stored), s.name)
		}
	}
}
