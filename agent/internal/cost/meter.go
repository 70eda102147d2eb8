// Package cost says which topics make the bill. Each agent meters its own requests, and the one that is asked
// gathers the others' figures. It counts; prices are the reader's.
package cost

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// Rates are those of the last one to two periods, or since the agent started.
	period = 30 * time.Minute
	// maxToldTopics keeps an agent's answer to a census under 500 KiB. It tells of its costliest.
	maxToldTopics = 2000
)

// Meter is one agent's.
type Meter struct {
	journal *metadata.Journal
	slots   *metadata.Slots
	census  *metadata.Census
	metrics *metrics.Metrics

	mu sync.Mutex
	// Rates count from older. newer takes its place after a period.
	older, newer metrics.Reading
}

// NewMeter returns a meter that counts from now, since the requests of starting up would make a poor estimate.
func NewMeter(journal *metadata.Journal, slots *metadata.Slots, m *metrics.Metrics) *Meter {
	now := m.Read()
	return &Meter{journal: journal, slots: slots, metrics: m, older: now, newer: now, census: slots.NewCensus(metadata.CostCensus)}
}

// Answer tells the agents that ask, until ctx ends.
func (m *Meter) Answer(ctx context.Context) {
	m.census.Answer(ctx, func() []byte {
		answer, _ := json.Marshal(m.own().costliest()) // its numbers are finite
		return answer
	})
}

// Turn moves the periods on, until ctx ends.
func (m *Meter) Turn(ctx context.Context) {
	for tick := time.Tick(period); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		var gone []uint32
		now := m.metrics.Read()
		m.journal.Walk(func(s *state.State, pause func()) {
			for topic, usage := range now.Topics {
				if pause(); s.Topic(topic) == nil && usage == m.newer.Topics[topic] {
					gone = append(gone, topic)
				}
			}
		})
		m.metrics.Topics.Forget(gone)
		m.mu.Lock()
		m.older, m.newer = m.newer, now
		m.mu.Unlock()
	}
}

// rates is what an agent, or all of them, did a second.
type rates struct {
	Seconds, Puts, Gets float64
	// Topics has under 0, which is no topic's number, those that an agent left out.
	Topics map[uint32]metrics.Usage
}

func (m *Meter) own() rates {
	m.mu.Lock()
	now, then := m.metrics.Read(), m.older
	m.mu.Unlock()
	seconds := max(now.At.Sub(then.At).Seconds(), 1)
	r := rates{Seconds: seconds, Puts: (now.Puts - then.Puts) / seconds, Gets: (now.Gets - then.Gets) / seconds, Topics: map[uint32]metrics.Usage{}}
	for topic, usage := range now.Topics {
		if since := usage.Plus(then.Topics[topic], -1); since != (metrics.Usage{}) {
			r.Topics[topic] = metrics.Usage{}.Plus(since, 1/seconds)
		}
	}
	return r
}

func (r rates) costliest() rates {
	ranked := heaviestFirst(r.Topics, func(u metrics.Usage) float64 {
		return Use{Puts: objects(u), Gets: u.Gets, EtcdBytes: u.EtcdBytes * zoneCrossings}.weight()
	})
	var rest metrics.Usage
	for _, topic := range ranked[min(len(ranked), maxToldTopics):] {
		rest = rest.Plus(r.Topics[topic], 1)
		delete(r.Topics, topic)
	}
	r.Topics[0] = rest
	return r
}

func heaviestFirst[K cmp.Ordered, V any](all map[K]V, weight func(V) float64) []K {
	return slices.SortedFunc(maps.Keys(all), func(a, b K) int { return cmp.Or(cmp.Compare(weight(all[b]), weight(all[a])), cmp.Compare(a, b)) })
}

// all adds up every agent's rates, and returns the node ids of those that did not tell.
func (m *Meter) all(ctx context.Context) (sum rates, missing []int32, err error) {
	answers, err := m.census.Take(ctx)
	if err != nil {
		return sum, nil, err
	}
	sum, missing = m.own(), []int32{}
	for _, node := range slices.Sorted(maps.Keys(answers)) {
		var other rates
		if json.Unmarshal(answers[node], &other) != nil {
			missing = append(missing, node)
			continue
		}
		sum.Seconds, sum.Puts, sum.Gets = min(sum.Seconds, other.Seconds), sum.Puts+other.Puts, sum.Gets+other.Gets
		for topic, usage := range other.Topics {
			sum.Topics[topic] = sum.Topics[topic].Plus(usage, 1)
		}
	}
	return sum, missing, nil
}
