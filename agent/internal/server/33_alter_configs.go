package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// AlterConfigs replaces all of a resource's settings: one that it leaves out goes back to its default.

func (c *conn) alterConfigs(ctx context.Context, req *kmsg.AlterConfigsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterConfigsResponse)
	edits := make([]configEdit, len(req.Resources))
	for i, r := range req.Resources {
		edits[i] = configEdit{kind: r.ResourceType, name: r.ResourceName, reset: true}
		for _, config := range r.Configs {
			edits[i].changes = append(edits[i].changes, configChange{name: config.Name, value: config.Value})
		}
	}
	for i, why := range c.editConfigs(ctx, edits, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
			ResourceType: edits[i].kind, ResourceName: edits[i].name, ErrorCode: why.code, ErrorMessage: why.message,
		})
	}
	return resp
}
