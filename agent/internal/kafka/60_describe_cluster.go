package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Version 1 can ask for controllers instead of brokers. There are none: any agent takes admin requests.
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func serveDescribeCluster(_ context.Context, c *Call, req *kmsg.DescribeClusterRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeClusterResponse)
	routes := c.route()
	switch {
	case req.EndpointType == controllerEndpoints:
		resp.ErrorCode, resp.ErrorMessage = fail(kerr.MismatchedEndpointType, "Millrace has no controllers: connect as to a broker").fields()
		return resp
	case req.EndpointType != brokerEndpoints:
		resp.ErrorCode = kerr.UnsupportedEndpointType.Code
		return resp
	case !c.Journal.Healthy() || len(routes.roster.Members) == 0:
		return c.hangUp() // as for Metadata
	}
	resp.ClusterID, resp.ControllerID = c.Journal.Nameplate().ClusterID, routes.leader(0).NodeID
	resp.ClusterAuthorizedOperations = c.clusterOperations(req.IncludeClusterAuthorizedOperations)
	for _, m := range routes.brokers() {
		broker := kmsg.DescribeClusterResponseBroker{NodeID: m.NodeID}
		broker.Host, broker.Port, broker.Rack = c.endpoint(m)
		resp.Brokers = append(resp.Brokers, broker)
	}
	return resp
}
