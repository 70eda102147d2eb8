package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/metadata/state"
)

func serveIncrementalAlterConfigs(ctx context.Context, c *Call, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	if tagged.Copy.In(&req.UnknownTags) {
		return finishCopies(ctx, c, req)
	}
	resp := req.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
	edits := make([]configEdit, len(req.Resources))
	for i, r := range req.Resources {
		edits[i] = configEdit{kind: r.ResourceType, name: r.ResourceName}
		for _, config := range r.Configs {
			edits[i].Changes = append(edits[i].Changes, admin.Change{Op: state.ConfigOp(config.Op), Name: config.Name, Value: config.Value})
		}
	}
	for i, why := range editConfigs(ctx, c, edits, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: edits[i].kind, ResourceName: edits[i].name, ErrorCode: why.code, ErrorMessage: why.message,
		})
	}
	return resp
}
