package sdk

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ClusterSetting is a setting that holds for the whole cluster.
type ClusterSetting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Source is "cluster" for a value that was altered, "brokers" for one from their flags or files, or "default".
	Source string `json:"source"`
}

// ClusterConfig returns the settings that AlterClusterConfig can change, by name, with the values in force.
func (a *Admin) ClusterConfig(ctx context.Context) ([]ClusterSetting, error) {
	const op = "describe the cluster's settings"
	cluster, err := a.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	if len(cluster.Brokers) == 0 {
		return nil, wrap(op, kerr.BrokerNotAvailable)
	}
	// The cluster's own resource lists only what was altered.
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(cluster.Brokers[0].ID))}}
	resp, err := req.RequestWith(ctx, a.client)
	if err != nil {
		return nil, wrap(op, err)
	}
	sources := map[kmsg.ConfigSource]string{kmsg.ConfigSourceDynamicDefaultBrokerConfig: "cluster", kmsg.ConfigSourceDefaultConfig: "default"}
	settings := []ClusterSetting{}
	for _, resource := range resp.Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
			return nil, brokerError(op, err, deref(resource.ErrorMessage))
		}
		for _, c := range resource.Configs {
			if !c.ReadOnly {
				settings = append(settings, ClusterSetting{c.Name, deref(c.Value), cmp.Or(sources[c.Source], "brokers")})
			}
		}
	}
	slices.SortFunc(settings, func(a, b ClusterSetting) int { return cmp.Compare(a.Name, b.Name) })
	return settings, nil
}

// AlterClusterConfig sets some of the cluster's settings and unsets others, all or none. It leaves the rest alone.
func (a *Admin) AlterClusterConfig(ctx context.Context, set map[string]string, unset ...string) error {
	altered, err := a.kadm.AlterBrokerConfigs(ctx, configChanges(set, unset))
	return alterError("alter the cluster's settings", altered, err)
}
