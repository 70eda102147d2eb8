package metrics

import (
	"math"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
)

// publicLabels are those whose values no user chooses. Any other may name a group, a topic or a user.
var publicLabels = []string{"api", "operation", "stage", "node", "zone", "version"}

// publicBytes are our only counts of bytes that do not follow how well records compress.
var publicBytes = []string{"millrace_etcd_quota_bytes", etcdUsed}

// etcdUsed does follow it, for quick topics, but an alert needs it. So it is shown in steps of etcdUsedStep.
const etcdUsed, etcdUsedStep = "millrace_etcd_used_bytes", 8 << 20

// GatherPublic is a prometheus.GathererFunc for what anybody may see of a cluster with authentication.
// Records of different topics are compressed together, so a producer who could watch the bytes that
// result could test guesses about others' records.
func (m *Metrics) GatherPublic() ([]*dto.MetricFamily, error) {
	families, err := m.Registry.Gather()
	for _, family := range families {
		if family.GetName() == etcdUsed {
			gauge := family.GetMetric()[0].GetGauge()
			gauge.Value = new(math.Ceil(gauge.GetValue()/etcdUsedStep) * etcdUsedStep)
		}
	}
	return slices.DeleteFunc(families, isPrivate), err
}

func isPrivate(family *dto.MetricFamily) bool {
	name := family.GetName()
	if strings.HasPrefix(name, "process_network_") ||
		strings.HasPrefix(name, "millrace_") && strings.Contains(name, "bytes") && !slices.Contains(publicBytes, name) {
		return true
	}
	for _, series := range family.GetMetric() {
		for _, label := range series.GetLabel() {
			if !slices.Contains(publicLabels, label.GetName()) {
				return true
			}
		}
	}
	return false
}
