package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/format"
)

// features are those by which clients choose a protocol, at the level that is in force.
var features = []kmsg.ApiVersionsResponseFinalizedFeature{
	{Name: "group.version", MinVersionLevel: 1, MaxVersionLevel: 1},
	{Name: "transaction.version", MinVersionLevel: 2, MaxVersionLevel: 2},
}

// shareFeature joins them in format 2.
var shareFeature = kmsg.ApiVersionsResponseFinalizedFeature{Name: "share.version", MinVersionLevel: 1, MaxVersionLevel: 1}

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
	cluster := c.Journal.Format()
	resp.ApiKeys = advertised(c.requests, cluster)
	resp.FinalizedFeaturesEpoch = int64(cluster)
	resp.FinalizedFeatures = append(slices.Clone(features), kmsg.ApiVersionsResponseFinalizedFeature{
		Name: format.Feature, MinVersionLevel: int16(cluster), MaxVersionLevel: int16(cluster),
	})
	offered := features
	if cluster >= format.V2 {
		offered, resp.FinalizedFeatures = append(slices.Clone(features), shareFeature), append(resp.FinalizedFeatures, shareFeature)
	}
	if req.Version >= 4 { // older Java clients never connect if a supported range starts at 0
		for _, f := range offered {
			resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.Name, MaxVersion: f.MaxVersionLevel})
		}
		resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{
			Name: format.Feature, MinVersion: int16(format.Newest - 1), MaxVersion: int16(format.Newest),
		})
	}
	return resp
}

func advertised(requests map[kmsg.Key]API, cluster format.Version) (keys []kmsg.ApiVersionsResponseApiKey) {
	for _, key := range slices.Sorted(maps.Keys(requests)) {
		if api := requests[key]; api.From <= cluster {
			keys = append(keys, versionsOf(key, api))
		}
	}
	return keys
}

func versionsOf(key kmsg.Key, api API) kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: int16(key), MinVersion: api.MinVersion, MaxVersion: api.MaxVersion}
}
