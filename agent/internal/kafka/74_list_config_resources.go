package kafka

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// Version 0 lists subscriptions to client metrics, of which there are none. In version 1 no types means all.
// A group is listed if it has settings of its own.

var configResourceTypes = []kmsg.ConfigResourceType{
	kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger,
	kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig,
}

func serveListConfigResources(ctx context.Context, c *Call, req *kmsg.ListConfigResourcesRequest) kmsg.Response {
	type resource = kmsg.ListConfigResourcesResponseConfigResource
	resp := req.ResponseKind().(*kmsg.ListConfigResourcesResponse)
	if resp.ErrorCode = c.mayManage(ctx, opDescribeConfigs).code; resp.ErrorCode != 0 || req.Version == 0 {
		return resp
	}
	if slices.ContainsFunc(req.ResourceTypes, func(kind int8) bool { return !slices.Contains(configResourceTypes, kmsg.ConfigResourceType(kind)) }) {
		resp.ErrorCode = kerr.UnsupportedVersion.Code
		return resp
	}
	add := func(kind kmsg.ConfigResourceType, name string) {
		resp.ConfigResources = append(resp.ConfigResources, resource{Name: name, Type: int8(kind)})
	}
	for _, m := range c.route().brokers() {
		add(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(m.NodeID)))
	}
	c.walk(func(s *state.State) {
		resp.ConfigResources = slices.Grow(resp.ConfigResources, len(s.Topics)+len(s.GroupConfigs))
		for _, t := range s.Topics {
			add(kmsg.ConfigResourceTypeTopic, t.Name)
			c.pause()
		}
		for group := range s.GroupConfigs {
			add(kmsg.ConfigResourceTypeGroupConfig, group)
			c.pause()
		}
	})
	asked := slices.Compact(slices.Sorted(slices.Values(req.ResourceTypes)))
	resp.ConfigResources = slices.DeleteFunc(resp.ConfigResources, func(r resource) bool { return len(asked) > 0 && !slices.Contains(asked, r.Type) })
	slices.SortFunc(resp.ConfigResources, func(a, b resource) int { return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name)) })
	return resp
}

func configResourcesCost(c *Call, s *state.State) int64 {
	cost := allTopicsCost(c, s)
	for group := range s.GroupConfigs {
		cost += rowBytes + len(group)
		c.pause()
	}
	return int64(cost)
}
