package metrics

import (
	"maps"
	"sync"
	"time"

	"github.com/millrace/millrace/objectstore"
)

// Usage is what one topic has taken of an agent.
type Usage struct {
	BytesIn, RecordsIn, BytesOut, RecordsOut float64
	// Flushes adds up its parts, by bytes, of the flushes that it was in, and EtcdBytes of the quick ones.
	Flushes, EtcdBytes float64
	// Gets counts those that its consumers caused.
	Gets float64
}

// Plus returns u with factor times other added to it.
func (u Usage) Plus(other Usage, factor float64) Usage {
	return Usage{
		u.BytesIn + factor*other.BytesIn, u.RecordsIn + factor*other.RecordsIn, u.BytesOut + factor*other.BytesOut, u.RecordsOut + factor*other.RecordsOut,
		u.Flushes + factor*other.Flushes, u.EtcdBytes + factor*other.EtcdBytes, u.Gets + factor*other.Gets,
	}
}

// Topics counts by topic number, so it is bounded as topics are, if the deleted are forgotten.
type Topics struct {
	mu    sync.Mutex
	usage map[uint32]Usage
}

// Add counts more of a topic's usage.
func (t *Topics) Add(topic uint32, more Usage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.usage[topic] = t.usage[topic].Plus(more, 1)
}

// Forget drops topics that are gone.
func (t *Topics) Forget(topics []uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, topic := range topics {
		delete(t.usage, topic)
	}
}

// Reading is an agent's counters at one time.
type Reading struct {
	At time.Time
	// Puts counts lists too, which S3 bills alike.
	Puts, Gets float64
	Topics     map[uint32]Usage
}

// Read returns the counters as they stand.
func (m *Metrics) Read() Reading {
	r := Reading{At: time.Now()}
	r.Puts, r.Gets = m.billedRequests()
	m.Topics.mu.Lock()
	defer m.Topics.mu.Unlock()
	r.Topics = maps.Clone(m.Topics.usage)
	return r
}

func (m *Metrics) billedRequests() (puts, gets float64) {
	requests := func(op objectstore.Operation) float64 { return Value(m.bucketRequests.WithLabelValues(string(op))) }
	return requests(objectstore.OpPut) + requests(objectstore.OpList), requests(objectstore.OpGet)
}

// CountFetched counts records that a client is sent.
func (m *Metrics) CountFetched(topic uint32, bytes int, records int64) {
	if bytes > 0 {
		m.fetchedBytes.Add(float64(bytes))
		m.Topics.Add(topic, Usage{BytesOut: float64(bytes), RecordsOut: float64(records)})
	}
}

// CountProduced counts what a flush held of a topic.
func (m *Metrics) CountProduced(topic uint32, part Usage) {
	m.producedBytes.Add(part.BytesIn)
	m.producedRecords.Add(part.RecordsIn)
	m.Topics.Add(topic, part)
}
