package metrics

import (
	"cmp"
	"maps"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Load is the few counters that the console draws, or their rates.
type Load struct {
	BytesIn  float64 `json:"in"`
	BytesOut float64 `json:"out"`
	// Puts counts lists too, which S3 bills alike.
	Puts float64 `json:"puts"`
	Gets float64 `json:"gets"`
	// Acknowledged counts the writes that took up to each of the latency bounds, and last all of them.
	Acknowledged [len(latencyBounds) + 1]float64 `json:"acknowledged"`
	// Quick holds the bytes for quick topics: under "etcd" those that went there, and the others by their reason. It has no zeros.
	Quick map[string]float64 `json:"quick,omitempty"`
}

func read(metric any) *dto.Metric {
	var out dto.Metric
	_ = metric.(prometheus.Metric).Write(&out) // counters and histograms cannot fail
	return &out
}

// Value reads a counter.
func Value(c prometheus.Counter) float64 { return read(c).GetCounter().GetValue() }

// Load returns the counters as they stand.
func (m *Metrics) Load() Load {
	l := Load{BytesIn: Value(m.producedBytes), BytesOut: Value(m.fetchedBytes)}
	l.Puts, l.Gets = m.billedRequests()
	histogram := read(m.Acknowledge).GetHistogram()
	for i, bucket := range histogram.GetBucket() {
		l.Acknowledged[i] = float64(bucket.GetCumulativeCount())
	}
	l.Acknowledged[len(latencyBounds)] = float64(histogram.GetSampleCount())
	return l.Plus(Load{Quick: m.quickBytes()}, 1)
}

func (m *Metrics) quickBytes() map[string]float64 {
	series, bytes := make(chan prometheus.Metric), map[string]float64{}
	go func() {
		m.QuickBytes.Collect(series)
		close(series)
	}()
	for one := range series {
		counter, labels := read(one), map[string]string{}
		for _, label := range counter.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		bytes[cmp.Or(labels["reason"], labels["way"])] = counter.GetCounter().GetValue()
	}
	return bytes
}

// Plus returns l with factor times other added to it.
func (l Load) Plus(other Load, factor float64) Load {
	l.BytesIn, l.BytesOut = l.BytesIn+factor*other.BytesIn, l.BytesOut+factor*other.BytesOut
	l.Puts, l.Gets = l.Puts+factor*other.Puts, l.Gets+factor*other.Gets
	for i := range l.Acknowledged {
		l.Acknowledged[i] += factor * other.Acknowledged[i]
	}
	quick := map[string]float64{}
	maps.Copy(quick, l.Quick)
	for way, bytes := range other.Quick {
		if quick[way] += factor * bytes; quick[way] == 0 {
			delete(quick, way)
		}
	}
	l.Quick = quick
	return l
}

// Latency estimates the seconds within which this share of the writes was acknowledged. It is 0 if there were none.
func (l Load) Latency(share float64) float64 {
	wanted := share * l.Acknowledged[len(latencyBounds)]
	if wanted <= 0 {
		return 0
	}
	var lower, below float64
	for i, upper := range latencyBounds {
		if upTo := l.Acknowledged[i]; upTo >= wanted {
			return lower + (upper-lower)*(wanted-below)/(upTo-below)
		}
		lower, below = upper, l.Acknowledged[i]
	}
	return lower
}
