package kafka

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

func serveAPIVersions(_ context.Context, c *Call, req *kmsg.ApiVersionsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ApiVersionsResponse)
	if own := c.requests[kmsg.ApiVersions]; req.Version > own.MaxVersion { // in the form that every client reads
		resp.Version, resp.ErrorCode = 0, kerr.UnsupportedVersion.Code
		resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{versionsOf(kmsg.ApiVersions, own)}
		return resp
	}
	if req.ClientSoftwareName != "" {
		c.Client.routes.spreads = true
	}
	for _, key := range slices.Sorted(maps.Keys(c.requests)) {
		resp.ApiKeys = append(resp.ApiKeys, versionsOf(key, c.requests[key]))
	}
	resp.FinalizedFeaturesEpoch, resp.FinalizedFeatures = 1, features
	if req.Version >= 4 { // older Java clients never connect if a supported range starts at 0
		for _, f := range features {
			resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.Name, MaxVersion: f.MaxVersionLevel})
		}
	}
	return resp
}

func versionsOf(key kmsg.Key, api API) kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: int16(key), MaxVersion: api.MaxVersion}
}
