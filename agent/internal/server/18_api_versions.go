package server

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// features are those by which clients choose a protocol, at the level that is in force.
var features = []kmsg.ApiVersionsResponseFinalizedFeature{
	{Name: "group.version", MinVersionLevel: 1, MaxVersionLevel: 1},
	{Name: "transaction.version", MinVersionLevel: 2, MaxVersionLevel: 2},
}

func (c *conn) apiVersions(_ context.Context, req *kmsg.ApiVersionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ApiVersionsResponse)
	for _, key := range slices.Sorted(maps.Keys(c.requests)) {
		resp.ApiKeys = append(resp.ApiKeys, c.versionsOf(key))
	}
	resp.FinalizedFeaturesEpoch, resp.FinalizedFeatures = 1, features
	if req.Version >= 4 { // older Java clients never connect if a supported range starts at 0
		for _, f := range features {
			resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.Name, MaxVersion: f.MaxVersionLevel})
		}
	}
	return resp
}

// unsupportedAPIVersions answers a version that is too new, in the form that every client reads.
func (c *conn) unsupportedAPIVersions() kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode, resp.ApiKeys = kerr.UnsupportedVersion.Code, []kmsg.ApiVersionsResponseApiKey{c.versionsOf(kmsg.ApiVersions)}
	return resp
}

func (c *conn) versionsOf(key kmsg.Key) kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: int16(key), MinVersion: c.requests[key].min, MaxVersion: c.requests[key].max}
}
