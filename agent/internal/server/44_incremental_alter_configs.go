package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

func (c *conn) incrementalAlterConfigs(ctx context.Context, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
	edits := make([]configEdit, len(req.Resources))
	for i, r := range req.Resources {
		edits[i] = configEdit{kind: r.ResourceType, name: r.ResourceName}
		for _, config := range r.Configs {
			edits[i].changes = append(edits[i].changes, configChange{op: state.ConfigOp(config.Op), name: config.Name, value: config.Value})
		}
	}
	for i, why := range c.editConfigs(ctx, edits, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: edits[i].kind, ResourceName: edits[i].name, ErrorCode: why.code, ErrorMessage: why.message,
		})
	}
	return resp
}
