package console

import (
	"encoding/json"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/agent/internal/health"
	"github.com/millrace/millrace/agent/internal/metrics"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// sampleInterval is also how often a busy agent tells the others its load, through etcd.
	sampleInterval = 2 * time.Second
	// maxSamples covers five minutes.
	maxSamples = 150
)

// point is the whole cluster's load at one moment, per second.
type point struct {
	Ms   int64   `json:"ms"`
	In   float64 `json:"in"`
	Out  float64 `json:"out"`
	Puts float64 `json:"puts"`
	Gets float64 `json:"gets"`
	P50  float64 `json:"p50"`
	P99  float64 `json:"p99"`
	// Quick is as in metrics.Load.
	Quick map[string]float64 `json:"quick,omitempty"`
}

type history struct {
	mu     sync.Mutex
	points []point
	// byAgent is the last sample's parts, and is replaced, never changed.
	byAgent map[int32]metrics.Load
}

// sample keeps the history. An idle agent reports nothing, so an idle cluster writes nothing to etcd.
func (c *Console) sample() {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	var last metrics.Load
	var lastAt time.Time
	var reportedBusy bool
	for {
		select {
		case <-ticker.C:
		case <-c.ctx.Done():
			return
		}
		counters, now := c.Metrics.Load(), time.Now()
		var own metrics.Load
		if !lastAt.IsZero() { // the requests of starting up would make a poor estimate of the bill
			own = own.Plus(counters.Plus(last, -1), 1/now.Sub(lastAt).Seconds())
		}
		last, lastAt = counters, now
		loads := map[int32]metrics.Load{}
		if len(c.Slots.Roster().Members) > 1 {
			loads = c.othersLoads()
			busy, report := own.BytesIn+own.BytesOut+own.Puts > 0, []byte("{}")
			if busy {
				report, _ = json.Marshal(own)
			}
			if (busy || reportedBusy) && c.Slots.Report(c.ctx, report) == nil {
				reportedBusy = busy
			}
		}
		loads[c.Slots.Self().NodeID] = own
		c.history.add(now, loads)
	}
}

func (c *Console) othersLoads() map[int32]metrics.Load {
	loads := map[int32]metrics.Load{}
	reports, _ := c.Slots.Reports(c.ctx) // without etcd the charts show this agent alone
	for node, report := range reports {
		var load metrics.Load
		if json.Unmarshal(report, &load) == nil {
			loads[node] = load
		}
	}
	return loads
}

func (h *history) add(now time.Time, loads map[int32]metrics.Load) {
	var total metrics.Load
	for _, load := range loads {
		total = total.Plus(load, 1)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byAgent = loads
	h.points = append(h.points[max(len(h.points)-maxSamples+1, 0):], point{
		Ms: now.UnixMilli(), In: total.BytesIn, Out: total.BytesOut, Puts: total.Puts, Gets: total.Gets, P50: total.Latency(0.5), P99: total.Latency(0.99),
		Quick: total.Quick,
	})
}

type agentRow struct {
	Node     int32   `json:"node"`
	Address  string  `json:"address"`
	Zone     string  `json:"zone"`
	Version  string  `json:"version"`
	Leases   int     `json:"leases"`
	Draining bool    `json:"draining"`
	Self     bool    `json:"self"`
	In       float64 `json:"in"`
	Out      float64 `json:"out"`
}

// figures is the part of the overview that needs DESCRIBE on the cluster.
type figures struct {
	Topics       int     `json:"topics"`
	Partitions   int     `json:"partitions"`
	Groups       int     `json:"groups"`
	StoredBytes  int64   `json:"storedBytes"`
	EtcdBytes    int64   `json:"etcdBytes"`
	EtcdQuota    int64   `json:"etcdQuota"`
	RestingBytes int64   `json:"restingBytes"`
	History      []point `json:"history"`
}

func (c *Console) overview(call *call) (any, error) {
	answer := struct {
		Cluster string     `json:"cluster"`
		Agents  []agentRow `json:"agents"`
		Figures *figures   `json:"figures"`
	}{Cluster: c.Journal.Nameplate().ClusterID, Agents: []agentRow{}}
	var loads map[int32]metrics.Load
	if call.seesCluster() {
		f := &figures{}
		f.EtcdBytes, f.EtcdQuota = c.Housekeeper.Space()
		c.history.mu.Lock()
		f.History, loads = append([]point{}, c.history.points...), c.history.byAgent
		c.history.mu.Unlock()
		c.Journal.View(func(s *state.State) {
			f.Topics, f.Partitions, f.Groups, f.StoredBytes = len(s.Topics), s.PartitionCount(), len(s.Groups), s.StoredBytes()
			_, _, f.RestingBytes = s.RestingTotals()
		})
		answer.Figures = f
	}
	roster := c.Slots.Roster()
	for _, m := range roster.Members {
		answer.Agents = append(answer.Agents, agentRow{
			Node: m.NodeID, Address: m.Addresses[0], Zone: m.Zone, Version: m.Version, Leases: roster.Leases(m), Draining: m.Draining,
			Self: m.NodeID == c.Slots.Self().NodeID, In: loads[m.NodeID].BytesIn, Out: loads[m.NodeID].BytesOut,
		})
	}
	return answer, nil
}

func (c *call) seesCluster() bool {
	return c.may(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeCluster, auth.ClusterName)
}

func (c *Console) health(call *call) (any, error) {
	return c.Health.Check(call.Context(), health.Viewer{Cluster: call.seesCluster(), Topic: call.seesTopic, Group: call.seesGroup}), nil
}
