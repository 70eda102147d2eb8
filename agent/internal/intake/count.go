package intake

import "github.com/millrace/millrace/agent/internal/metrics"

// count gives each topic of an answered flush what it stored, and its part by bytes of what the flush cost.
func (in *Intake) count(f *flush) {
	cost := metrics.Usage{Flushes: 1}
	if f.luggageBytes > 0 {
		cost = metrics.Usage{EtcdBytes: float64(f.luggageBytes)}
	}
	parts := map[uint32]metrics.Usage{}
	for _, w := range f.writes {
		part := parts[w.Partition.Topic].Plus(cost, float64(len(w.Batch))/float64(f.bytes))
		if o := w.Outcome; o.Err == nil && o.Refusal == "" && !o.Duplicate {
			part.BytesIn, part.RecordsIn = part.BytesIn+float64(len(w.Batch)), part.RecordsIn+float64(w.records())
		}
		parts[w.Partition.Topic] = part
	}
	for topic, part := range parts {
		in.Metrics.CountProduced(topic, part)
	}
}
